use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use numapool::{Cause, NodePool, WhenFull};

use super::start_waiter;
use crate::support::{Block, HANG, KIB, MIB, PATIENT, blocks, open, steady, wait_until};

/// A request is counted as waiting a moment before it has its place in the queue.
fn wait_for_queue(pool: NodePool, probe_size: usize) {
    wait_until(|| Block::new(pool, probe_size).is_err_and(|error| error.cause() == Cause::Queued));
}

#[test]
fn a_large_waiter_is_not_starved_by_small_requests() {
    let (_state, pool) = open(steady().limit(4 * MIB).when_full(PATIENT));
    let mut window = VecDeque::from(blocks(pool, 48, 64 * KIB));
    let large = start_waiter(pool, 3 * MIB);
    let large = thread::spawn(move || drop(large.join().unwrap().unwrap()));
    // Left alone, these would keep three quarters of the pool for good.
    wait_until(|| {
        window.pop_front();
        window.extend(Block::new(pool.when_full(WhenFull::Fail), 64 * KIB));
        large.is_finished()
    });
    large.join().unwrap();
    assert!(pool.stats().wait_time() < HANG);
}

#[test]
fn a_large_waiter_is_not_starved_by_the_last_tries_of_short_waits() {
    let (_state, pool) = open(steady().limit(4 * MIB).when_full(PATIENT));
    let hasty = pool.when_full(WhenFull::Wait(Duration::from_millis(1)));
    let mut window = VecDeque::from(blocks(pool, 48, 64 * KIB));
    let large = start_waiter(pool, 3 * MIB);
    let large = thread::spawn(move || drop(large.join().unwrap().unwrap()));
    wait_until(|| {
        window.pop_front();
        window.extend(Block::new(hasty, 64 * KIB));
        large.is_finished()
    });
    large.join().unwrap();
    assert!(pool.stats().wait_time() < HANG);
}

#[test]
fn waiters_are_served_in_order_even_if_a_later_one_would_fit() {
    let (_state, pool) = open(steady().limit(8 * MIB));
    let kept = Block::new(pool, 5 * MIB).unwrap();
    let first = start_waiter(pool, 8 * MIB);
    wait_for_queue(pool, 4 * MIB);
    let second = start_waiter(pool, 2 * MIB);
    drop(kept);
    let whole = first.join().unwrap().unwrap();
    assert_eq!((pool.stats().waiters(), pool.stats().allocations()), (1, 2));
    drop(whole);
    second.join().unwrap().unwrap();
}

#[test]
fn a_request_that_can_never_fit_fails_at_once_even_behind_waiters() {
    let (_state, pool) = open(steady().limit(4 * MIB));
    let assert_hopeless = || {
        let error = Block::new(pool.when_full(PATIENT), 4 * MIB + 1).unwrap_err();
        assert_eq!((error.cause(), error.waited()), (Cause::TooLarge, Duration::ZERO));
    };
    assert_hopeless();
    let all = Block::new(pool, 4 * MIB).unwrap();
    let waiter = start_waiter(pool, 2 * MIB);
    wait_for_queue(pool, 2 * MIB);
    assert_hopeless();
    assert_eq!(pool.stats().waits(), 1);
    drop(all);
    waiter.join().unwrap().unwrap();
}

#[test]
fn growth_in_place_does_not_jump_the_queue() {
    let (_state, pool) = open(steady().limit(8 * MIB));
    let mut kept = Block::new(pool, 2 * MIB).unwrap();
    let waiter = start_waiter(pool, 7 * MIB);
    wait_for_queue(pool, 7 * MIB);
    assert_eq!(kept.resize(4 * MIB).unwrap_err().cause(), Cause::Queued);
    drop(kept);
    waiter.join().unwrap().unwrap();
}

#[test]
fn many_threads_share_a_small_pool_without_a_failure() {
    let (_state, pool) = open(steady().limit(2 * MIB).when_full(PATIENT));
    thread::scope(|scope| {
        for size in [64, 20 * KIB, 500 * KIB, MIB, MIB, 2 * MIB] {
            scope.spawn(move || {
                for _ in 0..25 {
                    let _held = Block::new(pool, size).unwrap();
                    thread::yield_now();
                }
            });
        }
    });
    let stats = pool.stats();
    assert_eq!((stats.allocations(), stats.live_bytes(), stats.waiters()), (150, 0, 0));
    assert!(stats.held_peak_bytes() <= 2 * MIB && stats.wait_time() < HANG);
}

#[test]
fn the_last_try_takes_free_memory_even_behind_a_waiter() {
    let (_state, pool) = open(steady().limit(8 * MIB));
    let kept = Block::new(pool, 2 * MIB).unwrap();
    let waiter = start_waiter(pool, 7 * MIB);
    wait_for_queue(pool, 7 * MIB);
    Block::new(pool.when_full(WhenFull::Wait(Duration::from_millis(20))), 2 * MIB).unwrap();
    drop(kept);
    waiter.join().unwrap().unwrap();
}
