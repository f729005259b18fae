//! Forks at awkward moments. These need a process in which no other test runs.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::cell::Cell;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, Once, PoisonError, mpsc};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use numapool::{Buffer, NodePool, PoolConfig, ProcessState, Snapshot, WhenFull};

const MIB: usize = 1 << 20;

thread_local! {
    static WHILE_FORKING: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
    static IN_CHILD: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// Also registers a fork handler before the allocator's, so that it runs under all their locks.
fn alone() -> MutexGuard<'static, ()> {
    extern "C" fn prepare() {
        if let Some(work) = WHILE_FORKING.take() {
            work();
        }
    }
    extern "C" fn in_child() {
        if let Some(work) = IN_CHILD.take() {
            work();
        }
    }
    static TURN: Mutex<()> = Mutex::new(());
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        // SAFETY: the handlers take no arguments and live as long as the process.
        assert_eq!(unsafe { libc::pthread_atfork(Some(prepare), None, Some(in_child)) }, 0);
    });
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The wait status of a child that runs `work`, which is 0 if that returned `true` in time.
fn status_of_child(work: impl FnOnce() -> bool) -> i32 {
    let mut status = 0;
    // SAFETY: the child leaves through `_exit`, and the parent waits for that one child.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            libc::_exit((!work()).into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    status
}

#[test]
fn a_pool_that_a_fork_handler_makes_is_locked_like_the_others() {
    let _alone = alone();
    let earlier = ProcessState::new().unwrap();
    earlier.local_pool().unwrap();
    let state: &'static ProcessState = Box::leak(Box::new(ProcessState::new().unwrap()));

    let (send_pool, pools) = mpsc::channel::<NodePool>();
    let (send_stats, stats) = mpsc::channel();
    let other = thread::spawn(move || send_stats.send(pools.recv().unwrap().stats()).ok());
    let (send_verdict, verdict) = mpsc::channel();
    WHILE_FORKING.set(Some(Box::new(move || {
        send_pool.send(state.local_pool().unwrap()).unwrap();
        send_verdict.send(stats.recv_timeout(Duration::from_millis(500)).is_ok()).unwrap();
    })));

    let status = status_of_child(|| Buffer::<u8>::zeroed(state.local_pool().unwrap(), MIB).is_ok());
    other.join().unwrap();
    // The forking thread passes through every lock, so nobody else may have one.
    assert!(!verdict.recv().unwrap(), "another thread took the new pool's lock during the fork");
    assert_eq!(status, 0);
}

#[test]
fn a_child_can_wait_though_the_timer_was_asleep_in_the_parent() {
    let _alone = alone();
    let config = PoolConfig::new().limit(2 * MIB).when_full(WhenFull::Wait(Duration::MAX));
    let state = ProcessState::with_config(config).unwrap();
    let pool = state.local_pool().unwrap();
    let _filler = Buffer::<u8>::zeroed(pool, 2 * MIB).unwrap();
    let keep_the_timer_busy = || {
        let mut future = pin!(pool.allocate_async(Layout::new::<[u8; MIB]>()));
        (0..10).all(|_| {
            let is_pending = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            thread::sleep(Duration::from_millis(10));
            is_pending.is_pending()
        })
    };

    assert!(keep_the_timer_busy());
    // The timer's thread is now asleep, and the child's first thread will get its stack.
    thread::sleep(Duration::from_millis(20));
    assert_eq!(status_of_child(keep_the_timer_busy), 0);
}

#[test]
fn a_childs_handler_that_frees_leaves_the_parents_figures_alone() {
    let _alone = alone();
    let state = ProcessState::new().unwrap();
    let pool = state.local_pool().unwrap();
    let buffer = Buffer::filled(pool, 8 * MIB, 1u8).unwrap();
    IN_CHILD.set(Some(Box::new(move || drop(buffer))));
    assert_eq!(status_of_child(|| pool.stats().live_bytes() == 0), 0);

    let outside = Snapshot::of_process(std::process::id()).unwrap();
    assert!(outside.pools().iter().any(|pool| pool.stats().live_bytes() >= 8 * MIB), "{outside:?}");
    drop(IN_CHILD.take());
}
