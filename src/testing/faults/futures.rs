//! Waiting as a future, with no runtime.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::{fs, thread};

use super::*;
use crate::types::AllocError;

type Outcome = Result<Stamped, AllocError>;

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// A request that waits, and is polled again only once it has been woken.
struct Task {
    future: Pin<Box<dyn Future<Output = Outcome> + Send>>,
    woken: Arc<Flag>,
}

impl Task {
    fn waiting(pool: NodePool, size: usize) -> Self {
        let future = Box::pin(Stamped::new_async(pool, size));
        let mut task = Self { future, woken: Arc::default() };
        assert!(task.poll().is_pending());
        task
    }

    fn poll(&mut self) -> Poll<Outcome> {
        self.future.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::clone(&self.woken))))
    }

    fn is_woken(&self) -> bool {
        self.woken.0.load(SeqCst)
    }

    fn finish(mut self) -> Outcome {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            eventually("the task is woken", || self.woken.0.swap(false, SeqCst));
            if let Poll::Ready(outcome) = self.poll() {
                return outcome;
            }
        }
        panic!("the task is stranded");
    }
}

/// A pool that waits for ever, and the block that fills it.
fn full() -> (Rig, NodePool, Stamped) {
    let rig = one_node(config().limit(2 * MIB).when_full(WhenFull::Wait(Duration::MAX)));
    let pool = rig.pool(0);
    (rig, pool, take(pool, 2 * MIB))
}

#[test]
fn a_free_wakes_a_future_that_then_finishes_on_another_thread() {
    let (rig, pool, filler) = full();
    let task = Task::waiting(pool, MIB);
    drop(filler);
    assert!(task.is_woken());
    thread::spawn(|| task.finish()).join().unwrap().unwrap();
    assert_eq!((pool.stats().waits(), pool.stats().waiters()), (1, 0));
    rig.finish();
}

#[test]
fn a_future_fails_at_its_deadline() {
    let (rig, pool, filler) = full();
    let patience = Duration::from_millis(120);
    let future = Box::pin(Stamped::new_async(pool.when_full(WhenFull::Wait(patience)), MIB));
    let woken = Arc::new(Flag(AtomicBool::new(true)));
    let error = Task { future, woken }.finish().unwrap_err();
    assert_eq!((error.cause(), pool.stats().failures()), (Cause::Limit, 1));
    assert!(error.waited() >= patience, "{error}");
    rig.audit([&filler]);
}

#[test]
fn a_cancelled_future_passes_its_turn_on_and_leaks_nothing() {
    for is_cancelled_after_its_wake_up in [false, true] {
        let (rig, pool, filler) = full();
        let [first, middle, last] = [(); 3].map(|()| Task::waiting(pool, 2 * MIB));
        drop(middle);
        if is_cancelled_after_its_wake_up {
            drop((filler, first));
        } else {
            drop((first, filler));
        }
        assert!(last.is_woken());
        last.finish().unwrap();
        let stats = pool.stats();
        assert_eq!((stats.waiters(), stats.failures(), stats.allocations()), (0, 0, 2));
        rig.finish();
    }
}

#[test]
fn a_future_that_is_no_longer_polled_loses_its_place() {
    let (rig, pool, filler) = full();
    let (neglected, behind) = (Task::waiting(pool, 2 * MIB), Task::waiting(pool, 2 * MIB));
    drop(filler);
    behind.finish().unwrap();
    neglected.finish().unwrap();
    rig.finish();
}

#[test]
fn a_forgotten_future_does_not_hold_up_new_requests_for_long() {
    let (rig, pool, filler) = full();
    std::mem::forget(Task::waiting(pool, 2 * MIB));
    drop(filler);
    let impatient = pool.when_full(WhenFull::Fail);
    eventually("its place is given up", || match Stamped::new(impatient, 2 * MIB) {
        Ok(_) => true,
        Err(error) if error.cause() == Cause::Queued => false,
        Err(error) => panic!("{error}"),
    });
    rig.finish();
}

#[test]
fn a_waker_that_panics_does_not_unwind_a_free() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("in a waker");
        }
    }
    let (rig, pool, filler) = full();
    let mut task = Task::waiting(pool, MIB);
    let waker = Waker::from(Arc::new(Panics));
    assert!(task.future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    drop(filler);
    assert!(matches!(task.poll(), Poll::Ready(Ok(_))));
    rig.finish();
}

#[test]
fn the_timer_thread_ends_with_the_last_wait_and_comes_back() {
    let timer_runs = || {
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        let mut names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
        names.any(|name| name.trim() == "numapool-timer")
    };
    let (_rig, pool, _filler) = full();
    for _ in 0..2 {
        let mut task = Task::waiting(pool, MIB);
        eventually("the timer wakes it", || task.is_woken());
        eventually("the timer is seen", || task.poll().is_pending() && timer_runs());
        drop(task);
        eventually("the timer ends", || !timer_runs());
    }
}
