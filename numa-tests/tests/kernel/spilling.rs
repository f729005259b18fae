//! A full node can hand requests to its nearest neighbour, or make them wait.

use std::thread;
use std::time::Duration;

use numa_tests::Machine::{OddNodes, TwoNodes};
use numa_tests::guest::Cgroup;
use numa_tests::{Child, Exit, MIB, Test, nodes, sys};
use numapool::{Cause, PoolConfig, ProcessState, WhenFull};

use crate::block::{Block, census, mixture, until_refused};

pub fn tests() -> Vec<Test> {
    vec![
        Test::harmless(small_and_large_blocks_spill_at_the_limit, &[TwoNodes]),
        Test::guest_only(a_full_node_spills_to_the_nearest_with_room, &[OddNodes]),
        Test::guest_only(spills_stay_inside_the_cpuset, &[OddNodes]),
        Test::guest_only(a_waiter_gets_what_another_process_frees, &[TwoNodes]),
    ]
}

fn spilling() -> PoolConfig {
    PoolConfig::new().when_full(WhenFull::Spill)
}

/// The node that a block is wholly on.
fn node_of(block: &Block) -> u32 {
    let census = block.census();
    let node = *census.on_node.keys().next().unwrap();
    census.assert_all_on(node);
    node
}

fn small_and_large_blocks_spill_at_the_limit() {
    let (_, node) = nodes::two_with_cpus_and_memory();
    let state = ProcessState::new().unwrap();
    state.configure(node, spilling().limit(4 * MIB)).unwrap();
    let pool = state.pool(node).unwrap();

    let mut blocks = mixture(pool);
    blocks.extend((0..5000).map(|_| Block::written(pool, 1000).unwrap()));
    let elsewhere = blocks.iter().filter(|block| node_of(block) != node).count() as u64;
    assert!(elsewhere > 1000, "{elsewhere}");
    assert_eq!(pool.stats().spills_out(), elsewhere);
    assert_eq!(state.stats().iter().map(|stats| stats.spills_in()).sum::<u64>(), elsewhere);
    assert!(pool.stats().held_peak_bytes() <= 4 * MIB);

    // Spilled blocks go home when freed, so the node's next ones are its own again.
    drop(blocks);
    assert!(state.stats().iter().all(|stats| stats.live_bytes() == 0));
    census(&[1000, MIB].map(|bytes| Block::written(pool, bytes).unwrap())).assert_all_on(node);
}

/// A full node can regain room as the kernel drains its per-CPU lists, so each block is judged by
/// what was free when it was asked for.
fn a_full_node_spills_to_the_nearest_with_room() {
    const PIECE: usize = 16 * MIB;
    const NEAREST_FIRST: [u32; 3] = [2, 3, 0];
    /// A piece, and 32 MiB for the reserves of the kernel and the pool.
    const ROOM: usize = PIECE + 32 * MIB;
    let boost = nodes::watermark_boost();
    let free = || NEAREST_FIRST.map(|node| nodes::meminfo(node, "MemFree"));
    let state = ProcessState::with_config(spilling()).unwrap();
    let pool = state.pool(2).unwrap();
    let (mut blocks, mut places) = (Vec::new(), Vec::new());
    for _ in 0..512 * MIB / PIECE {
        let (before, block, after) = (free(), Block::written(pool, PIECE).unwrap(), free());
        let place = node_of(&block);
        places.push(place);
        blocks.push(block);
        for (rank, &node) in NEAREST_FIRST.iter().enumerate().take_while(|&(_, &it)| it != place) {
            let free = before[rank].min(after[rank]);
            assert!(
                free < ROOM + boost,
                "passed over node {node} with {free} bytes free: {places:?}"
            );
        }
    }

    let count = |node| places.iter().filter(|&&place| place == node).count();
    assert!(count(2).min(count(3)) * PIECE >= 160 * MIB - boost, "spilled early: {places:?}");
    assert_eq!(pool.stats().spills_out(), (count(3) + count(0)) as u64);
    assert_eq!(pool.stats().failures(), 0);
    for node in NEAREST_FIRST {
        let stats = state.pool(node).unwrap().stats();
        assert_eq!(stats.spills_in(), if node == 2 { 0 } else { count(node) as u64 });
        assert_eq!(stats.live_bytes(), count(node) * PIECE);
    }
}

fn spills_stay_inside_the_cpuset() {
    Cgroup::new("without-node-3").set("cpuset.mems", "0,2").enter();
    let state = ProcessState::with_config(spilling().limit(8 * MIB)).unwrap();
    let (blocks, error) = until_refused(state.pool(2).unwrap(), 4 * MIB, 64 * MIB);
    assert_eq!(blocks.iter().map(node_of).collect::<Vec<_>>(), [2, 2, 0, 0]);
    assert_eq!((error.cause(), error.node()), (Cause::Limit, Some(2.into())));
}

/// Nothing signals such a free, so the waiter has to look again by itself.
fn a_waiter_gets_what_another_process_frees() {
    let neighbour = Child::start(|parent| {
        sys::bind_memory_to(1);
        let _held = std::hint::black_box(vec![1_u8; 120 * MIB]);
        parent.send(0);
        parent.receive();
    });
    neighbour.link.receive().unwrap();

    let state = ProcessState::new().unwrap();
    let pool = state.pool(1).unwrap().when_full(WhenFull::Wait(Duration::MAX));
    let waiter = thread::spawn(move || Block::written(pool, 120 * MIB));
    while pool.stats().waiters() == 0 {
        assert!(!waiter.is_finished(), "it did not wait: {:?}", waiter.join());
        thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(neighbour.wait(), Exit::Success);
    waiter.join().unwrap().unwrap().census().assert_all_on(1);
}
