//! A sleeping waiter also looks every 50 ms, which would hide a lost wake-up. So these wait in a
//! future that is polled by hand, and see which thread wakes it.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use nix::unistd::{Pid, gettid};
use numapool::{AllocError, Buffer, NodePool};

use crate::support::{Block, HANG, KIB, MIB, PATIENT, Sleeper, blocks, open, steady};

#[derive(Default)]
struct WokenBy(Mutex<Vec<Pid>>);

impl Wake for WokenBy {
    fn wake(self: Arc<Self>) {
        self.0.lock().unwrap().push(gettid());
    }
}

type Outcome = Result<Buffer<u8>, AllocError>;

struct Waiter {
    request: Pin<Box<dyn Future<Output = Outcome>>>,
    woken_by: Arc<WokenBy>,
}

impl Waiter {
    fn start(pool: NodePool, size: usize) -> Self {
        let request = Box::pin(Buffer::filled_async(pool.when_full(PATIENT), size, 0));
        let mut waiter = Self { request, woken_by: Arc::default() };
        assert!(waiter.poll().is_pending());
        waiter
    }

    fn poll(&mut self) -> Poll<Outcome> {
        let waker = Waker::from(Arc::clone(&self.woken_by));
        self.request.as_mut().poll(&mut Context::from_waker(&waker))
    }

    fn wakes_by(&self, thread: Pid) -> usize {
        self.woken_by.0.lock().unwrap().iter().filter(|&&waker| waker == thread).count()
    }

    #[track_caller]
    fn assert_served_by(mut self, thread: Pid) {
        assert_eq!(self.wakes_by(thread), 1);
        assert!(matches!(self.poll(), Poll::Ready(Ok(_))));
    }
}

#[test]
fn by_a_free_of_any_size() {
    for size in [64, 8 * KIB, 64 * KIB, 2 * MIB] {
        let (_state, pool) = open(steady().limit(2 * MIB));
        drop(blocks(pool, 2 * MIB / size, size));
        let mut all = blocks(pool, 2 * MIB / size, size);
        let waiter = Waiter::start(pool, size);
        all.pop();
        waiter.assert_served_by(gettid());
    }
}

#[test]
fn once_by_a_run_of_small_frees() {
    let (_state, pool) = open(steady().limit(2 * MIB));
    let all = blocks(pool, 2 * MIB / 64, 64);
    let waiter = Waiter::start(pool, MIB);
    drop(all);
    waiter.assert_served_by(gettid());
}

#[test]
fn by_a_free_through_another_pools_handle() {
    let ((_first, pool), (_second, other)) = (open(steady().limit(MIB)), open(steady()));
    let mut all = Block::new(pool, MIB).unwrap();
    let waiter = Waiter::start(pool, MIB);
    all.hand_to(other);
    drop(all);
    waiter.assert_served_by(gettid());
}

#[test]
fn by_a_shrink() {
    let (_state, pool) = open(steady().limit(4 * MIB));
    let mut all = Block::new(pool, 4 * MIB).unwrap();
    let waiter = Waiter::start(pool, 2 * MIB);
    all.resize(2 * MIB).unwrap();
    waiter.assert_served_by(gettid());
}

/// A waiter that lacks only the slab under a block which the thread has freed into its cache.
fn behind_a_cached_block(pool: NodePool, thread: &Sleeper) -> Waiter {
    let block = thread.run(move || Block::new(pool, 64).unwrap());
    let waiter = Waiter::start(pool, MIB);
    thread.run(move || drop(block));
    assert_eq!(waiter.wakes_by(thread.run(gettid)), 0);
    waiter
}

#[test]
fn by_the_end_of_a_thread_with_a_cache() {
    let (_state, pool) = open(steady().limit(MIB));
    let thread = Sleeper::new();
    let (waiter, id) = (behind_a_cached_block(pool, &thread), thread.run(gettid));
    thread.exit();
    waiter.assert_served_by(id);
}

#[test]
fn by_a_trim() {
    let (_state, pool) = open(steady().limit(MIB));
    let thread = Sleeper::new();
    let waiter = behind_a_cached_block(pool, &thread);
    pool.trim();
    waiter.assert_served_by(gettid());
}

#[test]
fn by_the_waiter_in_front_when_it_is_served() {
    let (_state, pool) = open(steady().limit(4 * MIB));
    let all = Block::new(pool, 4 * MIB).unwrap();
    let [mut first, second] = [(); 2].map(|()| Waiter::start(pool, 2 * MIB));
    drop(all);
    let served = first.poll();
    assert!(matches!(served, Poll::Ready(Ok(_))));
    second.assert_served_by(gettid());
}

#[test]
fn a_sleeping_waiter_finds_what_stopped_in_a_cache() {
    let (_state, pool) = open(steady().limit(MIB));
    let block = Block::new(pool, 64).unwrap();
    let waiter = super::start_waiter(pool, MIB);
    drop(block);
    waiter.join().unwrap().unwrap();
    assert!(pool.stats().wait_time() < HANG);
}

/// A waiter that is not polled leaves caches alone, which a sleeping one would keep emptying.
#[test]
fn cache_hits_do_not_queue() {
    let (_state, pool) = open(steady().limit(8 * MIB).when_full(PATIENT));
    let _kept = Block::new(pool, 4 * MIB).unwrap();
    let _waiter = Waiter::start(pool, 6 * MIB);
    // Far more bytes than later requests may take from the node ahead of the waiter.
    for size in [64, 4 * KIB, 64 * KIB] {
        (0..10_000).for_each(|_| drop(Block::new(pool, size).unwrap()));
    }
    assert_eq!(pool.stats().waits(), 1);
}
