//! What decides a block's node: the thread's CPUs, a choice of its own, and the block's size.

use numa_tests::Machine::{ManyNodes, OddNodes};
use numa_tests::pages::Census;
use numa_tests::{MIB, nodes, sys};

use crate::heap::{Heap, written};
use crate::launch::Plan;
use crate::plan;

pub fn plans() -> Vec<Plan> {
    vec![
        plan!(a_pin_through_numapool_counts_at_once),
        plan!(a_pin_from_outside_counts_soon),
        plan!(a_block_grows_on_its_new_owners_node),
        plan!(a_chosen_node_overrides_the_threads),
        plan!(a_roaming_threads_very_large_blocks_go_by_first_touch),
        plan!(scratch_is_reused_and_arrays_still_land_beside_their_workers),
        plan!(a_memoryless_node_uses_its_nearest).on(&[OddNodes]),
        plan!(any_node_with_memory_can_be_chosen).on(&[OddNodes, ManyNodes]),
    ]
}

fn a_pin_through_numapool_counts_at_once(heap: Heap) {
    for node in [0, 1, 0, 1] {
        heap.pin(node);
        // The first of these would come from a cache that the last round filled.
        written(&mut heap.mixture(MIB)).assert_all_on(node);
    }
}

fn a_pin_from_outside_counts_soon(heap: Heap) {
    let cpus = [nodes::cpus_of(0), nodes::cpus_of(1)];
    for node in [0, 1, 0, 1] {
        sys::set_affinity(&cpus[node as usize]);
        // 128 KiB that never need more than the thread's cache.
        (0..=128 * 1024 / 400).for_each(|_| drop(heap.block(400)));
        written(&mut heap.mixture(MIB)).assert_all_on(node);
    }
}

fn a_block_grows_on_its_new_owners_node(heap: Heap) {
    for size in [100, 100_000, 2 * MIB] {
        let mut block = [heap.run_pinned(0, || heap.block(size))];
        heap.run_pinned(1, || block[0].resize(3 * size));
        written(&mut block).assert_all_on(1);
    }
}

fn a_chosen_node_overrides_the_threads(heap: Heap) {
    for (own, other) in [(0, 1), (1, 0)] {
        heap.pin(own);
        for size in [100, 100, 100_000, 20 * MIB] {
            let mut chosen = [heap.block_on(other, size)];
            if heap == Heap::Preload {
                assert_eq!(chosen[0].reported_node(), Some(other));
            }
            written(&mut chosen).assert_all_on(other);
            written(&mut [heap.block(size)]).assert_all_on(own);
        }
    }
}

fn a_roaming_threads_very_large_blocks_go_by_first_touch(heap: Heap) {
    // The second time round, reused pages would be on the wrong sides.
    for fillers in [[0, 1], [1, 0]] {
        let mut array = heap.block(40 * MIB);
        assert_eq!(heap.live_bytes(None), 40 * MIB);
        assert!(heap.live_bytes(Some(0)) + heap.live_bytes(Some(1)) < MIB);
        let all = array.addresses();
        let middle = all.start.midpoint(all.end).next_multiple_of(2 * MIB);
        for (node, half) in fillers.into_iter().zip([all.start..middle, middle..all.end]) {
            sys::run_on_node(node, || array.touch(half.clone()));
            Census::of([half]).assert_all_on(node);
        }
        if heap == Heap::Preload {
            assert_eq!(array.reported_node(), Some(fillers[0]));
        }
    }
    let _small = heap.mixture(8 * MIB);
    assert_eq!(heap.live_bytes(None), 0);
}

fn scratch_is_reused_and_arrays_still_land_beside_their_workers(heap: Heap) {
    let fill_on = |node, size| {
        let mut array = [heap.block(size)];
        sys::run_on_node(node, || written(&mut array)).assert_all_on(node);
    };
    // Pages on the asking thread's node are no proof that it has filled them.
    [0, 0, 0, 1, 1, 1, 0].into_iter().for_each(|node| fill_on(node, 32 * MIB));
    // The scheduler may move the thread to the other node, which starts the proof again.
    let is_reused = (0..30).any(|_| {
        let mut scratch = [heap.block(32 * MIB)];
        let before = Census::of([scratch[0].addresses()]);
        written(&mut scratch);
        before.on(0) + before.on(1) == before.total()
    });
    assert!(is_reused);
    [0, 1].into_iter().for_each(|node| fill_on(node, 20 * MIB));
}

fn a_memoryless_node_uses_its_nearest(heap: Heap) {
    let mut blocks = heap.run_pinned(1, || heap.mixture(8 * MIB));
    sys::run_on_node(0, || written(&mut blocks)).assert_all_on(2);
}

fn any_node_with_memory_can_be_chosen(heap: Heap) {
    for node in nodes::with_memory().into_iter().rev().take(3) {
        written(&mut [heap.block_on(node, 100), heap.block_on(node, MIB)]).assert_all_on(node);
    }
}
