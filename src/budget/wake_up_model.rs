//! The real wait queue under loom. These waiters have no deadline and never poll, so a lost
//! wake-up shows as a deadlock.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use loom::thread::{self, JoinHandle};

#[path = "wait_queue.rs"]
#[allow(clippy::duplicate_mod, dead_code)]
mod wait_queue;

mod sync {
    pub(super) use loom::sync::atomic::{AtomicUsize, fence, fence as fence_after_update};

    pub(super) struct LeafLock<T>(loom::sync::Mutex<T>);

    impl<T> LeafLock<T> {
        pub(super) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(super) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}

use wait_queue::{Ticket, WaitQueue};

/// The clock stands still, so that nobody loses a place by absence.
const NOW: u64 = 0;

struct FullPool {
    free_bytes: sync::LeafLock<usize>,
    queue: WaitQueue,
}

impl FullPool {
    fn free(&self, bytes: usize) {
        *self.free_bytes.lock() += bytes;
        self.queue.wake_after_free();
    }

    fn take(&self, bytes: usize) -> bool {
        let mut free_bytes = self.free_bytes.lock();
        free_bytes.checked_sub(bytes).map(|rest| *free_bytes = rest).is_some()
    }

    fn wait(&self, ticket: Ticket, bytes: usize) {
        loom::future::block_on(poll_fn(|context| {
            let is_first = self.queue.check_in(ticket, bytes, context.waker(), NOW);
            if is_first && self.take(bytes) { Poll::Ready(()) } else { Poll::Pending }
        }));
        self.queue.leave(ticket);
    }

    fn spawn_waiter(self: &Arc<Self>, bytes: usize) -> JoinHandle<()> {
        let pool = Arc::clone(self);
        thread::spawn(move || pool.wait(pool.queue.issue_ticket(), bytes))
    }
}

/// Each scenario frees exactly what its waiters ask for.
fn explore(preemptions: Option<usize>, scenario: fn(&Arc<FullPool>) -> Vec<JoinHandle<()>>) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = model.preemption_bound.or(preemptions);
    model.check(move || {
        let pool =
            Arc::new(FullPool { free_bytes: sync::LeafLock::new(0), queue: WaitQueue::new() });
        scenario(&pool).into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(*pool.free_bytes.lock(), 0);
        assert!(!pool.queue.has_waiters());
    });
}

#[test]
fn a_free_wakes_a_waiter() {
    explore(None, |pool| {
        let waiter = pool.spawn_waiter(1);
        pool.free(1);
        vec![waiter]
    });
}

/// As when a big buffer is dropped: the budget's charge falls, and no lock orders that.
#[test]
fn a_free_that_takes_no_lock_wakes_a_waiter() {
    loom::model(|| {
        let shared = Arc::new((sync::AtomicUsize::new(1), WaitQueue::new()));
        let freer = Arc::clone(&shared);
        let free = thread::spawn(move || {
            freer.0.fetch_sub(1, Relaxed);
            freer.1.wake_after_free();
        });
        let (charged, queue) = &*shared;
        let ticket = queue.issue_ticket();
        loom::future::block_on(poll_fn(|context| {
            let is_first = queue.check_in(ticket, 1, context.waker(), NOW);
            if is_first && charged.load(Relaxed) == 0 { Poll::Ready(()) } else { Poll::Pending }
        }));
        free.join().unwrap();
    });
}

#[test]
fn a_waiter_woken_too_early_is_woken_again() {
    explore(Some(4), |pool| {
        let waiter = pool.spawn_waiter(2);
        pool.free(1);
        pool.free(1);
        vec![waiter]
    });
}

#[test]
fn one_free_serves_two_waiters() {
    explore(Some(2), |pool| {
        let waiters = vec![pool.spawn_waiter(2), pool.spawn_waiter(1)];
        pool.free(3);
        waiters
    });
}

#[test]
fn a_cancelled_first_waiter_passes_its_wake_up_on() {
    explore(Some(2), |pool| {
        let first = pool.queue.issue_ticket();
        assert!(pool.queue.check_in(first, 1, Waker::noop(), NOW));
        let (second, cancelling) = (pool.spawn_waiter(1), Arc::clone(pool));
        let cancel = thread::spawn(move || cancelling.queue.leave(first));
        pool.free(1);
        vec![second, cancel]
    });
}
