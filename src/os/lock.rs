//! A futex lock that never allocates, never poisons, and can be held across `fork`; and a signal.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use nix::sys::time::TimeSpec;

const FREE: u32 = 0;
const HELD: u32 = 1;
const HELD_WITH_SLEEPERS: u32 = 2;
const SPINS: u32 = 200;

/// The thread that holds every lock for a `fork`, or 0. Relaxed: a thread only looks for itself.
static FORKING_THREAD: AtomicUsize = AtomicUsize::new(0);

fn this_thread() -> usize {
    // SAFETY: always succeeds, and keeps its value in a forked child.
    unsafe { libc::pthread_self() as usize }
}

/// Lets this thread pass through locks, because other libraries' fork handlers may allocate
/// between ours.
///
/// # Safety
///
/// From `true` until `false`, this thread must hold through [`ForkLock`] every lock that any
/// thread can hold, and must never lock one that it already has a guard for.
pub(crate) unsafe fn set_forking(forking: bool) {
    FORKING_THREAD.store(if forking { this_thread() } else { 0 }, Relaxed);
}

pub(crate) fn is_forking() -> bool {
    FORKING_THREAD.load(Relaxed) == this_thread()
}

pub(crate) struct Lock<T> {
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    unlocks: bool,
    shares_like: PhantomData<&'a mut T>,
}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        let unlocks = try_acquire(&self.state) || acquire_contended(&self.state);
        Guard { lock: self, unlocks, shares_like: PhantomData }
    }
}

/// Acquire, here and in `acquire_contended`, pairs with the Release in `release`.
#[inline]
fn try_acquire(state: &AtomicU32) -> bool {
    state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
}

/// Returns `false` if this thread already holds the lock for a `fork`.
#[cold]
fn acquire_contended(state: &AtomicU32) -> bool {
    if is_forking() {
        return false;
    }
    for _ in 0..SPINS {
        if state.load(Relaxed) == FREE && try_acquire(state) {
            return true;
        }
        std::hint::spin_loop();
    }
    while state.swap(HELD_WITH_SLEEPERS, Acquire) != FREE {
        futex(state, libc::FUTEX_WAIT, HELD_WITH_SLEEPERS, None);
    }
    true
}

/// Release pairs with the next holder's Acquire.
#[inline]
fn release(state: &AtomicU32) {
    if state.swap(FREE, Release) == HELD_WITH_SLEEPERS {
        futex(state, libc::FUTEX_WAKE, 1, None);
    }
}

#[cold]
fn futex(state: &AtomicU32, operation: i32, value: u32, timeout: Option<&TimeSpec>) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    let timeout = timeout
        .map_or(std::ptr::null(), |time| std::ptr::from_ref::<libc::timespec>(time.as_ref()));
    // SAFETY: the word and the timeout, if there is one, outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, state.as_ptr(), operation, value, timeout) };
}

/// Wakes one sleeping thread, or keeps it from falling asleep.
#[derive(Default)]
pub(crate) struct Signal(AtomicU32);

impl Signal {
    /// Release pairs with the Acquire in `await_for`.
    pub(crate) fn raise(&self) {
        if self.0.swap(1, Release) == 0 {
            futex(&self.0, libc::FUTEX_WAKE, 1, None);
        }
    }

    /// Lowers the signal. May return early, so the caller must check for itself.
    pub(crate) fn await_for(&self, longest: Duration) {
        futex(&self.0, libc::FUTEX_WAIT, 0, Some(&longest.into()));
        self.0.swap(0, Acquire);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard is the only one.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard is the only one, and is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.unlocks {
            release(&self.lock.state);
        }
    }
}

/// Locking without a guard, for the handlers on either side of a `fork`.
pub(crate) trait ForkLock {
    fn hold(&self);

    /// # Safety
    ///
    /// This thread must have called [`hold`](Self::hold), and not released since.
    unsafe fn release(&self);
}

impl<T> ForkLock for Lock<T> {
    fn hold(&self) {
        std::mem::forget(self.lock());
    }

    unsafe fn release(&self) {
        release(&self.state);
    }
}
