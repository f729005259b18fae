//! The kernel allows a process only about 65,000 mappings, so blocks must not cost one each.
#![allow(unsafe_code)]

use std::alloc::Layout;

use numapool::{Allocator, Policy, PoolConfig, ProcessState};

fn mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

#[test]
fn a_hundred_thousand_large_blocks_need_few_mappings() {
    // Strict pools touch all that they grant, so they get fewer and smaller blocks at a time.
    for (policy, slots, scale) in [(Policy::Strict, 2500, 1), (Policy::Preferred, 5000, 8)] {
        let state = ProcessState::with_config(PoolConfig::new().policy(policy)).unwrap();
        let pool = state.local_pool().unwrap();
        let mut live = vec![None; slots];
        let (mut seed, mut most) = (1u64, 0);
        let mut random = |below: usize| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize % below
        };
        for count in 1..=100_000 {
            let extra = if random(200) == 0 { 3 << 20 } else { 32 << 10 };
            let align = if random(8) == 0 { 4096 << random(11) } else { 8 };
            let layout =
                Layout::from_size_align((33 << 10) + random(extra * scale), align).unwrap();
            if let Some(old) = live[random(slots)].replace(pool.allocate(layout).unwrap()) {
                // SAFETY: the block is live, and has just left the list.
                unsafe { pool.free(old.cast()) };
            }
            if count % 10_000 == 0 {
                most = most.max(mappings());
                pool.trim();
                most = most.max(mappings());
            }
        }
        println!("{policy}: at most {most} mappings");
        assert!(most < 1000, "{most} mappings under the {policy} policy");
        for block in live.into_iter().flatten() {
            // SAFETY: the block is live, and the list is gone.
            unsafe { pool.free(block.cast()) };
        }
    }
}
