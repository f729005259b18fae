//! Forks at awkward moments. These need a process in which no other test runs.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, Once, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use numapool::{Buffer, NodePool, ProcessState};

const MIB: usize = 1 << 20;

thread_local! {
    static WHILE_FORKING: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// Also registers a fork handler before the allocator's, so that it runs under all their locks.
fn alone() -> MutexGuard<'static, ()> {
    extern "C" fn prepare() {
        if let Some(work) = WHILE_FORKING.take() {
            work();
        }
    }
    static TURN: Mutex<()> = Mutex::new(());
    static REGISTER: Once = Once::new();
    // SAFETY: the handler takes no arguments and lives as long as the process.
    REGISTER
        .call_once(|| assert_eq!(unsafe { libc::pthread_atfork(Some(prepare), None, None) }, 0));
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
