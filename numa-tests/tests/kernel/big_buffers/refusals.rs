//! Buffers on nodes that are short of room. The harness fails any test in which a process dies.

use nix::sys::mman::{MlockAllFlags, mlockall};
use numa_tests::Machine::TwoNodes;
use numa_tests::guest::{self, Cgroup, PageCache};
use numa_tests::pages::assert_on;
use numa_tests::{MIB, Test, nodes, sys};
use numapool::{
    BigBufferBuilder, Buffer, Cause, Error, Policy, PoolConfig, ProcessState, WhenFull,
};

use super::{
    KINDS, SPREAD_KINDS, assert_nothing_is_charged, interleaved, on_the_last_node, partitioned,
};
use crate::block::Block;

pub fn tests() -> Vec<Test> {
    vec![
        Test::guest_only(a_full_node_refuses_every_kind_and_every_move, &[TwoNodes]),
        Test::guest_only(shares_that_fit_a_cgroup_only_singly_are_refused, &[TwoNodes]),
        Test::guest_only(page_cache_makes_way_for_huge_pages_stripes_and_moves, &[TwoNodes]),
        Test::guest_only(after_mlockall_a_buffer_may_take_most_of_a_node, &[TwoNodes]),
        Test::guest_only(after_mlockall_a_bound_thread_is_not_killed, &[TwoNodes]),
    ]
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Error>, cause: Cause) {
    let error = outcome.err().expect("it was granted");
    let found = error.alloc_error().map(|error| (error.cause(), error.node().unwrap().get()));
    assert_eq!(found, Some((cause, 1)), "{error}");
}

/// The pools are lazy and would spill, which big buffers and moves must not.
fn a_full_node_refuses_every_kind_and_every_move() {
    let config = PoolConfig::new().policy(Policy::Preferred).when_full(WhenFull::Spill);
    let state = ProcessState::with_config(config).unwrap();
    let builder = BigBufferBuilder::new(&state).threads(2);
    let neighbour = PoolConfig::new().release_idle_after(std::time::Duration::MAX);
    let neighbour = ProcessState::with_config(neighbour).unwrap();
    let ballast = Block::unwritten(neighbour.pool(1).unwrap(), 160 * MIB).unwrap();
    for make in KINDS {
        assert_refused(make(builder.clone(), &[0, 1], 300 * MIB), Cause::TooLarge);
        assert_refused(make(builder.clone(), &[0, 1], 80 * MIB), Cause::NodeFull);
    }
    assert_nothing_is_charged(&state);

    let mut big = builder.node(0).zeroed::<u8>(80 * MIB).unwrap();
    let mut block = Buffer::<u8>::zeroed(state.pool(0).unwrap(), 80 * MIB).unwrap();
    (big[5], block[5]) = (1, 2);
    assert_refused(big.move_to(state.pool(1).unwrap()), Cause::NodeFull);
    assert_refused(block.move_to(state.pool(1).unwrap()), Cause::NodeFull);
    assert_on(0, &big);
    assert_eq!((big[5], block[5], state.pool(1).unwrap().stats().live_bytes()), (1, 2, 0));

    // Now it idles in another state's pool.
    drop(ballast);
    big.move_to(state.pool(1).unwrap()).unwrap();
    assert_on(1, &big);
}

fn shares_that_fit_a_cgroup_only_singly_are_refused() {
    Cgroup::new("tight").set("memory.max", "64M").enter();
    guest::set_huge_pages(false);
    let state = ProcessState::new().unwrap();
    for make in SPREAD_KINDS {
        assert_refused(make(BigBufferBuilder::new(&state), &[0, 1], 40 * MIB), Cause::Cgroup);
    }
    assert_nothing_is_charged(&state);
    interleaved(BigBufferBuilder::new(&state), &[0, 1], 16 * MIB).unwrap().assert_placed();
}

/// The kernel splits huge pages to move them, and drops the parts that are all zero.
fn page_cache_makes_way_for_huge_pages_stripes_and_moves() {
    guest::set_huge_pages(true);
    let state = ProcessState::with_config(PoolConfig::new().policy(Policy::Preferred)).unwrap();
    let builder = BigBufferBuilder::new(&state).threads(2);
    let mut block = Buffer::filled(state.pool(0).unwrap(), 16 * MIB, 1u8).unwrap();
    let _cache = PageCache::fill(1);
    let (cached, free) = (nodes::meminfo(1, "FilePages"), nodes::meminfo(1, "MemFree"));

    // It takes all that is free, so the others find only page cache too.
    let plain = on_the_last_node(builder.clone(), &[1], free.next_multiple_of(MIB) + 16 * MIB);
    let (plain, stripes) = (plain.unwrap(), interleaved(builder, &[0, 1], 16 * MIB).unwrap());
    block.move_to(state.pool(1).unwrap()).unwrap();
    plain.assert_placed();
    stripes.assert_placed();
    assert_on(1, &block);
    assert!(nodes::meminfo(1, "FilePages") < cached - 16 * MIB, "no page cache was in the way");
}

/// Fits the small node once, but not twice.
fn most_of_a_node() -> usize {
    (nodes::meminfo(1, "MemFree") / 3 * 2).next_multiple_of(2 * MIB)
}

/// The kernel fills a locked mapping as it becomes writable, which must not count twice.
fn after_mlockall_a_buffer_may_take_most_of_a_node() {
    guest::set_huge_pages(true);
    let (state, share) = (ProcessState::new().unwrap(), most_of_a_node());
    mlockall(MlockAllFlags::MCL_FUTURE).unwrap();
    on_the_last_node(BigBufferBuilder::new(&state), &[1], share).unwrap().assert_placed();
}

/// A part that was not bound by then would be filled under the thread's own policy.
fn after_mlockall_a_bound_thread_is_not_killed() {
    guest::set_huge_pages(true);
    let (state, share) = (ProcessState::new().unwrap(), most_of_a_node());
    // Leaves the large node too little for both parts, faster than filling it would.
    let surplus = nodes::meminfo(0, "MemFree") - (2 * share - 16 * MIB);
    guest::set_hugetlb_pages(0, surplus / (2 * MIB));
    sys::bind_memory_to(0);
    mlockall(MlockAllFlags::MCL_FUTURE).unwrap();
    match partitioned(BigBufferBuilder::new(&state), &[0, 1], share) {
        Ok(made) => made.assert_placed(),
        // Pages that were just given back may wait in the CPUs' lists, and not count as free.
        Err(error) => assert_eq!(error.alloc_error().unwrap().cause(), Cause::NodeFull),
    }
    assert_nothing_is_charged(&state);
}
