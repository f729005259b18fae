//! The allocator's one family of locks: futexes that never allocate and never poison.
//!
//! A forked child has only the thread that forked, so a lock that another thread held would stay
//! locked for ever. The `fork` handlers therefore take every lock first, in the order of [`Rank`].
//! A [`Lock`] has a futex word of its own, and must be listed in `pool::fork`. The other kinds
//! borrow a word from a fixed table, so values that come and go need no listing.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::task::{RawWaker, RawWakerVTable, Waker};
use std::time::Duration;

use super::c_runtime::thread_handle as this_thread;
use super::sys::{futex_wait, futex_wake};

/// The lock order: a thread that holds a lock may take only those of a later rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// Every [`Mutex`].
    Outer,
    /// Making a pool, or changing what it will be made with.
    Creation,
    PoolList,
    /// One pool's decommits.
    Purge,
    /// One pool's list of thread caches.
    CacheList,
    /// One pool's central free list of one class.
    Central,
    PageHeap,
    ParkedCaches,
    Metadata,
    Segment,
    Bookings,
    /// Every [`LeafLock`].
    Leaf,
}

const FREE: u32 = 0;
const HELD: u32 = 1;
const HELD_WITH_SLEEPERS: u32 = 2;
const SPINS: u32 = 200;

/// The thread that holds every lock for a `fork`, or 0. Relaxed: a thread only looks for itself.
static FORKING_THREAD: AtomicUsize = AtomicUsize::new(0);

/// Lets this thread pass through locks, because other libraries' fork handlers may allocate
/// between ours.
///
/// # Safety
///
/// From `true` until `false`, this thread must [hold](Word::hold) every lock that any thread can
/// hold, and must never lock one that it already has a guard for.
pub(crate) unsafe fn set_forking(forking: bool) {
    FORKING_THREAD.store(if forking { this_thread() } else { 0 }, Relaxed);
}

pub(crate) fn is_forking() -> bool {
    let forking = FORKING_THREAD.load(Relaxed);
    forking != 0 && forking == this_thread()
}

/// The futex behind a lock.
pub(crate) struct Word {
    state: AtomicU32,
    #[cfg(test)]
    rank: Rank,
}

impl Word {
    const fn new(_rank: Rank) -> Self {
        Self {
            state: AtomicU32::new(FREE),
            #[cfg(test)]
            rank: _rank,
        }
    }

    /// Returns `false` if this thread holds the lock already, for a `fork`.
    #[inline]
    fn acquire(&self) -> bool {
        self.try_acquire() || self.acquire_contended()
    }

    /// Acquire, here and in `acquire_contended`, pairs with the Release in `release`.
    #[inline]
    fn try_acquire(&self) -> bool {
        self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn acquire_contended(&self) -> bool {
        if is_forking() {
            return false;
        }
        for _ in 0..SPINS {
            if self.state.load(Relaxed) == FREE && self.try_acquire() {
                return true;
            }
            std::hint::spin_loop();
        }
        while self.state.swap(HELD_WITH_SLEEPERS, Acquire) != FREE {
            futex_wait(&self.state, HELD_WITH_SLEEPERS, None);
        }
        true
    }

    /// Relaxed: it is meaningful only while the process has one thread.
    pub(crate) fn is_held(&self) -> bool {
        self.state.load(Relaxed) != FREE
    }

    /// Locks without a guard, for the handler that runs before a `fork`.
    pub(crate) fn hold(&self) {
        self.acquire();
    }

    /// Release pairs with the next holder's Acquire.
    ///
    /// # Safety
    ///
    /// This thread must hold the lock, and have no guard for it that lives on.
    #[inline]
    pub(crate) unsafe fn release(&self) {
        if self.state.swap(FREE, Release) == HELD_WITH_SLEEPERS {
            futex_wake(&self.state, 1);
        }
    }
}

pub(crate) struct Guard<'a, T> {
    word: &'a Word,
    value: &'a UnsafeCell<T>,
    unlocks: bool,
    shares_like: PhantomData<&'a mut T>,
}

impl<'a, T> Guard<'a, T> {
    /// `value` must always be paired with the same `word`.
    #[inline]
    fn new(word: &'a Word, value: &'a UnsafeCell<T>) -> Self {
        #[cfg(test)]
        audit::enter(word);
        Self { word, value, unlocks: word.acquire(), shares_like: PhantomData }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard is the only one.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard is the only one, and is borrowed mutably.
        unsafe { &mut *self.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        #[cfg(test)]
        audit::leave(self.word);
        if self.unlocks {
            // SAFETY: this guard took the lock, and ends here.
            unsafe { self.word.release() };
        }
    }
}

/// A lock that lives as long as the process. Nothing may allocate under it.
pub(crate) struct Lock<T> {
    word: Word,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) const fn new(rank: Rank, value: T) -> Self {
        Self { word: Word::new(rank), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        Guard::new(&self.word, &self.value)
    }

    /// For work that can as well be done later.
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.word.try_acquire().then(|| {
            #[cfg(test)]
            audit::enter(&self.word);
            Guard { word: &self.word, value: &self.value, unlocks: true, shares_like: PhantomData }
        })
    }

    pub(crate) fn word(&self) -> &Word {
        &self.word
    }
}

/// A word that unrelated values share, on a cache line of its own.
#[repr(align(64))]
struct Stripe {
    word: Word,
    /// The thread that holds a [`Mutex`] here, or 0. Relaxed: a thread only looks for itself.
    holder: AtomicUsize,
}

impl Stripe {
    const fn new(rank: Rank) -> Self {
        Self { word: Word::new(rank), holder: AtomicUsize::new(0) }
    }

    /// By address, which cannot change while a guard borrows the value.
    fn of<T, const N: usize>(value: &T, table: &'static [Self; N]) -> &'static Self {
        let hash = std::ptr::from_ref(value).addr().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &table[(hash >> 32) % N]
    }
}

static OUTER_STRIPES: [Stripe; 128] = [const { Stripe::new(Rank::Outer) }; _];
static LEAF_STRIPES: [Stripe; 32] = [const { Stripe::new(Rank::Leaf) }; _];

/// The words behind every [`Mutex`].
pub(crate) fn outer_words() -> impl Iterator<Item = &'static Word> {
    OUTER_STRIPES.iter().map(|stripe| &stripe.word)
}

/// The words behind every [`LeafLock`].
pub(crate) fn leaf_words() -> impl Iterator<Item = &'static Word> {
    LEAF_STRIPES.iter().map(|stripe| &stripe.word)
}

/// A lock for short work that takes no other lock, allocates nothing and drops no user's value.
#[derive(Default)]
pub(crate) struct LeafLock<T>(UnsafeCell<T>);

// SAFETY: as for `Lock`.
unsafe impl<T: Send> Sync for LeafLock<T> {}

impl<T> LeafLock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub(crate) fn lock(&self) -> Guard<'_, T> {
        Guard::new(&Stripe::of(self, &LEAF_STRIPES).word, &self.0)
    }
}

/// A lock under which code may use the global allocator. It must not take a second `Mutex` or run
/// a user's code, since the two may share a word.
#[derive(Default)]
pub(crate) struct Mutex<T>(UnsafeCell<T>);

// SAFETY: as for `Lock`.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// Runs `work` with the lock held.
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        struct Holding(&'static Stripe);
        impl Drop for Holding {
            fn drop(&mut self) {
                self.0.holder.store(0, Relaxed);
            }
        }
        let stripe = Stripe::of(self, &OUTER_STRIPES);
        let mut guard = Guard::new(&stripe.word, &self.0);
        stripe.holder.store(this_thread(), Relaxed);
        let _holding = Holding(stripe);
        work(&mut guard)
    }
}

/// Whether this thread is inside a [`Mutex`] or a `fork`, where users' code must not run.
#[cold]
pub(crate) fn holds_a_lock() -> bool {
    let this = this_thread();
    is_forking() || OUTER_STRIPES.iter().any(|stripe| stripe.holder.load(Relaxed) == this)
}

/// A value that is set once, and that a `fork` never leaves half set. Threads that race may each
/// build one; all get the first.
pub(crate) struct Once<T>(OnceLock<T>);

impl<T> Once<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceLock::new())
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&T> {
        self.0.get()
    }

    #[inline]
    pub(crate) fn get_or_init(&self, build: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.set(build()).0)
    }

    /// Returns the value in force, and the one offered if that came too late.
    #[cold]
    pub(crate) fn set(&self, value: T) -> (&T, Option<T>) {
        let (mut offered, nothing) = (Some(value), UnsafeCell::new(()));
        let _no_fork = Guard::new(&Stripe::of(self, &LEAF_STRIPES).word, &nothing);
        let first = || offered.take().unwrap_or_else(|| std::process::abort());
        (self.0.get_or_init(first), offered)
    }
}

impl<T> From<T> for Once<T> {
    fn from(value: T) -> Self {
        Self(value.into())
    }
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: std::fmt::Debug> std::fmt::Debug for Once<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// Wakes sleeping threads. A sleeper notes the [`rings`](Self::rings) before it checks what it is
/// waiting for, so that a ring between the check and the sleep is not lost.
pub(crate) struct Bell(AtomicU32);

impl Bell {
    pub(crate) const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// One of a few bells that all threads share. They are static because a ring may come after
    /// its sleeper has gone, and sharing costs only a needless wake-up.
    pub(crate) fn shared() -> &'static Self {
        static BELLS: [Bell; 64] = [const { Bell::new() }; _];
        // Relaxed: any bell will do.
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        &BELLS[NEXT.fetch_add(1, Relaxed) % BELLS.len()]
    }

    /// Release pairs with the Acquire in `rings`.
    pub(crate) fn ring(&self) {
        self.0.fetch_add(1, Release);
        futex_wake(&self.0, i32::MAX);
    }

    pub(crate) fn rings(&self) -> u32 {
        self.0.load(Acquire)
    }

    /// May return early, so the caller must check for itself.
    pub(crate) fn sleep(&self, rings_seen: u32, longest: Duration) {
        futex_wait(&self.0, rings_seen, Some(longest));
    }

    /// A waker that rings this bell, made without allocating.
    pub(crate) fn waker(&'static self) -> Waker {
        fn ring(bell: *const ()) {
            // SAFETY: the table is only ever paired with a `&'static Bell`.
            unsafe { &*bell.cast::<Bell>() }.ring();
        }
        static TABLE: RawWakerVTable =
            RawWakerVTable::new(|bell| RawWaker::new(bell, &TABLE), ring, ring, |_| {});
        // SAFETY: the bell is static and `Sync`, so copies of the pointer need no counting.
        unsafe { Waker::new(std::ptr::from_ref(self).cast(), &TABLE) }
    }
}

/// In the library's own tests, checks the lock order and notes which locks a thread takes.
#[cfg(test)]
pub(crate) mod audit {
    use std::cell::{Cell, RefCell};
    use std::collections::BTreeMap;

    use super::{Rank, Word};

    thread_local! {
        static HELD: Cell<[u16; Rank::Leaf as usize + 1]> = const { Cell::new([0; _]) };
        static TAKEN: RefCell<Option<BTreeMap<usize, Rank>>> = const { RefCell::new(None) };
    }

    pub(super) fn enter(word: &Word) {
        let (mut held, rank) = (HELD.get(), word.rank);
        // The validator holds all of a pool's central free lists, and takes them in one order.
        let later = rank as usize + usize::from(rank == Rank::Central);
        assert!(held[later..].iter().all(|&count| count == 0), "{rank:?} is taken out of order");
        held[rank as usize] += 1;
        HELD.set(held);
        let _ = TAKEN.try_with(|taken| {
            taken.borrow_mut().as_mut().map(|it| it.insert(std::ptr::from_ref(word).addr(), rank))
        });
    }

    pub(super) fn leave(word: &Word) {
        let mut held = HELD.get();
        held[word.rank as usize] -= 1;
        HELD.set(held);
    }

    /// The address and rank of each word that this thread locks during `work`.
    pub(crate) fn locks_taken_by(work: impl FnOnce()) -> BTreeMap<usize, Rank> {
        TAKEN.set(Some(BTreeMap::new()));
        work();
        TAKEN.take().unwrap()
    }
}
