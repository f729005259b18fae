//! Failing, waiting and spilling.

use std::thread;

use super::*;

#[test]
fn a_failure_explains_itself_and_never_waits() {
    let rig = one_node(config().limit(4 * MIB));
    let _held = take(rig.pool(0), 3 * MIB);
    let error = Stamped::new(rig.pool(0), 2 * MIB).unwrap_err();
    assert_eq!((error.cause(), error.limit_bytes()), (Cause::Limit, Some(4 * MIB)));
    assert_eq!((error.live_bytes(), error.waited()), (3 * MIB, Duration::ZERO));
    assert_eq!((rig.pool(0).stats().failures(), rig.pool(0).stats().waits()), (1, 0));
}

#[test]
fn a_waiter_notices_memory_that_another_process_frees() {
    let rig = one_node(config().when_full(WhenFull::Wait(Duration::MAX)));
    let pool = rig.pool(0);
    rig.kernel.set_node_memory(0, GIB, 0, 0);
    let waiter = thread::spawn(move || drop(take(pool, 2 * MIB)));
    eventually("it has slept", || pool.stats().wait_time() > Duration::from_millis(10));
    rig.kernel.set_node_memory(0, GIB, GIB, 0);
    eventually("it is served", || waiter.is_finished());
    waiter.join().unwrap();
    rig.finish();
}

#[test]
fn closing_the_pool_ends_a_wait() {
    let rig = one_node(config().limit(2 * MIB).when_full(WhenFull::Wait(Duration::MAX)));
    let (pool, kernel) = (rig.pool(0), rig.kernel);
    let held = take(pool, 2 * MIB);
    let waiter = thread::spawn(move || refusal(pool, MIB));
    eventually("it waits", || pool.stats().waiters() == 1);
    drop(rig);
    eventually("it gives up", || waiter.is_finished());
    assert_eq!(waiter.join().unwrap(), Cause::Closed);
    drop(held);
    assert_eq!((pool.stats().held_bytes(), kernel.reserved_bytes()), (0, 0));
}

#[test]
fn many_waiters_under_a_small_limit_all_finish() {
    const SIZES: [usize; 6] = [3 * MIB, 100, 700 * KIB, 20 * KIB, 1500 * KIB, 4 * MIB];
    for visited in [false, true] {
        let mut rig = one_node(config().limit(4 * MIB).when_full(WhenFull::Wait(PATIENCE)));
        if visited {
            rig.add_audited_visitor();
        }
        let pool = rig.pool(0);
        let everything = take(pool, 4 * MIB);
        let work = move |first| {
            for &size in SIZES.iter().cycle().skip(first).take(12) {
                let _block = take(pool, size);
                thread::yield_now();
            }
        };
        let threads: Vec<_> = (0..24).map(|first| thread::spawn(move || work(first))).collect();
        eventually("they queue", || pool.stats().waiters() == threads.len());
        drop(everything);
        eventually("all finish", || {
            rig.validate();
            threads.iter().all(|thread| thread.is_finished())
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let stats = pool.stats();
        assert_eq!((stats.held_peak_bytes(), stats.failures(), stats.waiters()), (4 * MIB, 0, 0));
        rig.finish();
    }
}

/// From node 4 the others lie in the order 5, 6, 1, 9, and the cpuset leaves out 5.
fn spilling() -> Rig {
    let kernel = machine(4 * KIB, &[1, 4, 5, 6, 9]);
    kernel.set_file("/proc/self/status", "Mems_allowed_list:\t1,4,6,9\n");
    Rig::new(kernel, config().limit(2 * MIB).when_full(WhenFull::Spill))
}

#[test]
fn a_spill_goes_to_the_nearest_allowed_node_with_room() {
    for size in [KIB, 2 * MIB] {
        let rig = spilling();
        rig.kernel.set_node_memory(1, GIB, 0, 0);
        let (blocks, cause) = fill(rig.pool(4), size);
        let mut nodes: Vec<_> = blocks.iter().map(|block| block.node().get()).collect();
        nodes.dedup();
        assert_eq!((nodes, cause), (vec![4, 6, 9], Cause::Limit));
        assert!(blocks.iter().all(|it| rig.kernel.bound_node(it.address()) == Some(it.node())));

        let each = (2 * MIB / size) as u64;
        let figures = [1, 4, 6, 9].map(|node| {
            let stats = rig.pool(node).stats();
            (stats.spills_out(), stats.spills_in(), stats.failures())
        });
        assert_eq!(figures, [(0, 0, 0), (2 * each, 0, 1), (0, each, 0), (0, each, 0)]);
        rig.audit(&blocks);
        // All through the handle of node 4.
        drop(blocks);
        rig.finish();
    }
}

#[test]
fn requests_come_home_once_there_is_room() {
    for size in [KIB, 2 * MIB] {
        let rig = spilling();
        let pool = rig.pool(4);
        let filler = take(pool, 2 * MIB);
        assert_eq!(take(pool, size).node().get(), 6);
        drop(filler);
        assert_eq!(take(pool, size).node().get(), 4);

        pool.trim();
        rig.kernel.set_node_memory(4, GIB, 0, 0);
        assert_eq!(take(pool, size).node().get(), 6);
        rig.kernel.set_node_memory(4, GIB, GIB, 0);
        eventually("the node is asked again", || take(pool, size).node().get() == 4);
        rig.finish();
    }
}

#[test]
fn a_block_too_large_for_its_node_spills_with_its_contents() {
    let rig = spilling();
    rig.state.configure(9, config()).unwrap();
    let mut block = take(rig.pool(4), MIB);
    block.resize(3 * MIB).unwrap();
    assert_eq!(block.node().get(), 9);
    rig.audit([&block]);
}

#[test]
fn spilling_past_a_node_that_has_left_the_cpuset_leaks_nothing() {
    let rig = spilling();
    let pool = rig.pool(4);
    let filler = take(pool, 2 * MIB);
    drop(take(rig.pool(9), 2 * MIB));
    rig.kernel.refuse(Errno::EINVAL, |call| matches!(call, Call::Bind(_)));
    let new_records = || {
        let calls = rig.kernel.calls().into_iter();
        calls.filter(|&call| call == Call::Map(crate::os::Access::ReadWrite)).count()
    };
    let before = new_records();
    for _ in 0..3000 {
        assert_eq!(take(pool, 2 * MIB).node().get(), 9);
    }
    // Records come in chunks that all tests share, so each of the two nodes may find one used up.
    assert!(new_records() - before <= 2);
    rig.audit([&filler]);
}
