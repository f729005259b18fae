//! The program's own placement calls win, for as long as it means them to. Each of these also runs
//! on glibc's `malloc`, as the control.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, thread};

use numa_tests::guest::{Cgroup, PageCache};
use numa_tests::{MIB, sys};

use crate::heap::{Heap, written};
use crate::launch::Plan;
use crate::plan;

pub fn plans() -> Vec<Plan> {
    let without_sysfs = |launcher: &crate::launch::Launcher| {
        launcher.start(&[
            "unshare",
            "-m",
            "sh",
            "-c",
            "mount -t tmpfs none /sys && exec \"$@\"",
            "-",
        ]);
    };
    let plans = [
        plan!(a_policy_set_later_is_followed_and_so_is_its_end),
        plan!(a_bound_thread_evicts_page_cache).under("page_cache", |launcher| {
            let _cache = PageCache::fill(1);
            launcher.start(&[]);
        }),
        plan!(a_freed_block_that_the_program_bound_is_not_reused_as_it_is),
        plan!(a_changed_cpuset_is_followed).under("cgroup", |launcher| {
            Cgroup::new("moving").enter();
            launcher.start(&[]);
        }),
        plan!(the_kernel_places_what_we_cannot).under("no_sysfs", without_sysfs),
        plan!(the_kernel_places_what_we_cannot)
            .under("minimal", |launcher| launcher.start(&["NUMAPOOL_SYSCALLS=minimal"])),
        plan!(no_thread_of_the_program_is_moved).under("mbind_denied", |launcher| {
            sys::deny_calls(&sys::DENIED_BY_DOCKER[..3], libc::EPERM);
            launcher.start(&[]);
            launcher.start(&["NUMAPOOL_POLICY=strict"]);
        }),
    ];
    plans.into_iter().map(Plan::beside_glibc).collect()
}

/// Large enough that glibc maps new pages for each.
fn fresh(heap: Heap, count: usize) -> Vec<crate::heap::Block> {
    (0..count).map(|index| heap.block([200_000, MIB, 5 * MIB][index % 3])).collect()
}

fn a_policy_set_later_is_followed_and_so_is_its_end(heap: Heap) {
    sys::move_to_node(0);
    let mut kept = vec![heap.mixture(MIB)];
    let mut under = |mode, nodes: &[u32]| {
        sys::set_memory_policy(mode, nodes);
        kept.push(fresh(heap, 12));
        written(kept.last_mut().unwrap())
    };
    under(libc::MPOL_BIND, &[1]).assert_share_on(1, 98.0);
    under(libc::MPOL_DEFAULT, &[]).assert_share_on(0, 99.0);
    under(libc::MPOL_PREFERRED, &[1]).assert_share_on(1, 98.0);
    let census = under(libc::MPOL_INTERLEAVE, &[0, 1]);
    [0, 1].into_iter().for_each(|node| census.assert_share_on(node, 35.0));
    under(libc::MPOL_DEFAULT, &[]).assert_share_on(0, 99.0);

    // One thread's policy is not another's.
    sys::bind_memory_to(1);
    let mut others = sys::run_on_node(0, || {
        sys::set_memory_policy(libc::MPOL_DEFAULT, &[]);
        let mut blocks = fresh(heap, 6);
        written(&mut blocks);
        blocks
    });
    written(&mut others).assert_share_on(0, 99.0);
}

fn a_bound_thread_evicts_page_cache(heap: Heap) {
    sys::move_to_node(0);
    drop(heap.block(100));
    sys::bind_memory_to(1);
    written(&mut fresh(heap, 36)).assert_share_on(1, 99.0);
}

fn a_freed_block_that_the_program_bound_is_not_reused_as_it_is(heap: Heap) {
    sys::move_to_node(0);
    let mut bound = [heap.block(40 * MIB)];
    sys::move_range_to(1, bound[0].addresses());
    written(&mut bound).assert_share_on(1, 99.0);
    drop(bound);
    written(&mut [heap.block(40 * MIB)]).assert_share_on(0, 99.0);
}

fn a_changed_cpuset_is_followed(heap: Heap) {
    sys::move_to_node(0);
    let mut kept = Vec::new();
    for (mems, node) in [("1", 1), ("0-1", 0)] {
        drop(written(&mut fresh(heap, 3)));
        fs::write("/sys/fs/cgroup/moving/cpuset.mems", mems).unwrap();
        thread::sleep(Duration::from_millis(50));
        let mut blocks = [(); 2].map(|()| heap.block(40 * MIB));
        written(&mut blocks).assert_share_on(node, 99.0);
        if heap != Heap::Glibc {
            assert!(heap.live_bytes(Some(node)) >= 80 * MIB);
        }
        kept.push(blocks);
    }
}

fn the_kernel_places_what_we_cannot(heap: Heap) {
    // Node 1's CPUs, which there is no file to read from.
    sys::set_affinity(&[2, 3]);
    written(&mut fresh(heap, 12)).assert_share_on(1, 98.0);
}

fn no_thread_of_the_program_is_moved(heap: Heap) {
    let (all, is_over) = (sys::affinity(), AtomicBool::new(false));
    let main_thread = || nix::sched::sched_getaffinity(nix::unistd::getpid()).unwrap();
    let before = main_thread();
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            std::iter::repeat_with(main_thread)
                .take_while(|_| !is_over.load(SeqCst))
                .all(|it| it == before)
        });
        let mut blocks = fresh(heap, 12);
        if heap != Heap::Glibc {
            // Naming a node still places the block, whoever writes to it first.
            for node in [0, 1] {
                let mut named = [heap.block_on(node, 8 * MIB), heap.block_on(node, 100)];
                sys::run_on_node(1 - node, || written(&mut named)).assert_all_on(node);
            }
        }
        written(&mut blocks);
        is_over.store(true, SeqCst);
        assert!(watcher.join().unwrap() && sys::affinity() == all);
    });
}
