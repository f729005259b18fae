//! Reusable buffers of one size.

use std::alloc::{Layout, System};
use std::thread;

use numapool::{BufferPool, Cause, Scope};

use crate::support::{Block, KIB, MIB, PATIENT, Witness, open, steady, wait_until};

#[test]
fn the_last_returned_is_the_first_reused() {
    let (_state, pool) = open(steady());
    let buffers = BufferPool::new(pool, 1000);
    let made = [1, 2, 3].map(|mark| {
        let mut buffer = buffers.get().unwrap();
        buffer.fill(mark);
        buffer
    });
    assert_eq!((buffers.in_use(), buffers.idle()), (3, 0));
    drop(made);
    assert_eq!((buffers.in_use(), buffers.idle()), (0, 3));

    let again = [(); 4].map(|()| buffers.get().unwrap());
    assert_eq!(again.each_ref().map(|buffer| buffer[999]), [3, 2, 1, 0]);
    assert_eq!((pool.stats().allocations(), pool.stats().frees()), (4, 0));
}

#[test]
fn new_buffers_are_zeroed_sized_and_aligned() {
    let (_state, pool) = open(steady());
    let direct_io = Layout::from_size_align(512, 4 * KIB).unwrap();
    for (buffers, len, align) in [
        (BufferPool::new(pool, 0), 0, 64),
        (BufferPool::new(pool, 100), 100, 64),
        (BufferPool::with_layout(pool, direct_io), 512, 4 * KIB),
    ] {
        for _ in 0..2 {
            for mut buffer in [(); 3].map(|()| buffers.get().unwrap()) {
                assert_eq!((&*buffer, buffer.as_ptr().addr() % align), (&*vec![0; len], 0));
                buffer.fill(9);
            }
            assert_eq!(buffers.destroy_idle(), 3);
        }
    }
}

#[test]
fn destroying_the_idle_leaves_those_handed_out() {
    let scope = Scope::new(System);
    let buffers = BufferPool::new(scope.clone(), 100);
    let [mut kept, idle, also_idle] = [(); 3].map(|()| buffers.get().unwrap());
    kept.fill(5);
    drop((idle, also_idle));
    assert_eq!((buffers.destroy_idle(), buffers.destroy_idle()), (2, 0));
    assert_eq!((scope.stats().requested().live_bytes(), &*kept), (100, &[5; 100][..]));

    drop(kept);
    assert_eq!(buffers.idle(), 1);
    drop(buffers);
    assert_eq!(scope.stats().requested().live_bytes(), 0);
}

#[test]
fn a_buffer_outlives_its_pool() {
    let (allocator, is_dropped) = Witness::new();
    let mut buffer = BufferPool::new(allocator, 100).get().unwrap();
    buffer.fill(1);
    assert!(!is_dropped());
    drop(buffer);
    assert!(is_dropped());
}

#[test]
fn the_cap_counts_buffers_that_exist() {
    let buffers = BufferPool::new(System, 100).with_cap(2);
    for _ in 0..2 {
        let [first, _second] = [(); 2].map(|()| buffers.get().unwrap());
        let error = buffers.clone().get().unwrap_err();
        assert_eq!((error.cause(), error.requested_bytes()), (Cause::BufferCap, 100));
        drop(first);
        drop(buffers.get().unwrap());
        buffers.destroy_idle();
    }
    let none = BufferPool::new(System, 100).with_cap(0);
    assert_eq!(none.get().unwrap_err().cause(), Cause::BufferCap);
}

#[test]
fn a_failure_takes_no_place_under_the_cap() {
    let (_state, pool) = open(steady().limit(MIB));
    let buffers = BufferPool::new(pool, MIB).with_cap(1);
    let rival = Block::new(pool, MIB).unwrap();
    assert_eq!((buffers.get().unwrap_err().cause(), buffers.in_use()), (Cause::Limit, 0));
    drop(rival);
    buffers.get().unwrap();
}

#[test]
fn threads_never_share_a_buffer_or_pass_the_cap() {
    let scope = Scope::new(System);
    let buffers = &BufferPool::new(scope.clone(), 256).with_cap(3);
    thread::scope(|threads| {
        for mark in 1..=5 {
            threads.spawn(move || {
                for mut buffer in (0..300).filter_map(|_| buffers.get().ok()) {
                    buffer.fill(mark);
                    thread::yield_now();
                    assert_eq!(*buffer, [mark; 256]);
                }
            });
        }
    });
    assert_eq!(buffers.in_use(), 0);
    assert!((256..=3 * 256).contains(&scope.stats().requested().peak_bytes()));
}

#[test]
fn a_buffer_returned_during_a_fruitless_wait_is_used() {
    let (state, pool) = open(steady().limit(MIB).when_full(PATIENT));
    let buffers = BufferPool::new(pool, MIB);
    let mut only = buffers.get().unwrap();
    only[0] = 7;
    thread::scope(|threads| {
        let waiter = threads.spawn(|| buffers.get());
        wait_until(|| pool.stats().waiters() == 1);
        drop(only);
        // Ends the wait, as its deadline would.
        drop(state);
        assert_eq!(waiter.join().unwrap().unwrap()[0], 7);
    });
    assert_eq!((buffers.in_use(), buffers.idle()), (0, 1));
}
