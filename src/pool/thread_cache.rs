//! One thread's cache for one pool: its free blocks, and its count of what it allocated and freed.
//!
//! The owner uses it without atomic read-modify-writes. Another thread may still empty it, so both
//! go through an [`AsymmetricLock`], whose key also tells the fast path which pool the cache is for.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use super::asymmetric_lock::AsymmetricLock;
use super::bins::{Bin, Bins};
use super::tab::Tab;
use super::thread_stats::{Charge, ThreadStats};
use super::{Block, Class, Key, Pool, Thread, background, misuse};
use crate::os::{StaticRef, process, sys};

/// Never unmapped: when its thread ends, it is parked for the next thread on its node.
#[repr(C, align(128))]
pub(crate) struct ThreadCache {
    pub(super) lock: AsymmetricLock,
    pub(crate) stats: ThreadStats,
    pub(super) tab: Tab,
    bins: UnsafeCell<Bins>,
    pub(super) pool: StaticRef<Pool>,
    /// Relaxed: set before the thread first uses the cache, and only guides where slabs are listed.
    pub(super) shard: AtomicUsize,
    pub(super) next_of_thread: StaticRef<ThreadCache>,
    /// Otherwise no bin has any capacity, so there is nothing to take back. Written by whoever may use
    /// the bins. The owner's Release pairs with the Acquire of a borrower that goes by the pool's count.
    pub(super) is_stocked: AtomicBool,
    /// What the bins' charges are set for. Relaxed: only the owner uses it.
    is_wary: AtomicBool,
    // The rest belongs to whoever has the pool's lock on its caches.
    pub(super) previous_of_pool: StaticRef<ThreadCache>,
    pub(super) next_of_pool: StaticRef<ThreadCache>,
    /// The thread's totals when decay last looked.
    pub(super) seen: [AtomicU64; 5],
    /// The kernel's ids of the owner's process and thread; zeros if it may not be asked.
    pub(super) owner: [AtomicU32; 2],
}

// SAFETY: the bins are reached only through the lock, which admits one thread at a time.
unsafe impl Sync for ThreadCache {}

/// Stands in wherever a thread has no cache, so that the fast path needs no test for that. It is
/// shut for good.
pub(super) static NO_CACHE: ThreadCache = ThreadCache::new(Bins::without_slots());

impl ThreadCache {
    pub(super) const fn new(bins: Bins) -> Self {
        Self {
            lock: AsymmetricLock {
                key: AtomicU32::new(Key::NONE.0),
                inside: AtomicBool::new(false),
            },
            stats: ThreadStats::new(),
            tab: Tab::new(),
            bins: UnsafeCell::new(bins),
            pool: StaticRef::empty(),
            shard: AtomicUsize::new(0),
            next_of_thread: StaticRef::empty(),
            previous_of_pool: StaticRef::empty(),
            next_of_pool: StaticRef::empty(),
            seen: [const { AtomicU64::new(0) }; _],
            is_stocked: AtomicBool::new(false),
            is_wary: AtomicBool::new(false),
            owner: [const { AtomicU32::new(0) }; 2],
        }
    }

    #[inline]
    pub(super) fn shard(&self) -> usize {
        self.shard.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_of(&self, pool: &Pool) -> bool {
        self.pool.get().is_some_and(|own| std::ptr::eq(own, pool))
    }

    /// Enters the cache if `accept` makes something of the key on its lock.
    ///
    /// # Safety
    ///
    /// The cache must be the calling thread's or `NO_CACHE`, and not entered already. `accept`
    /// must refuse `Key::NONE`.
    #[inline(always)]
    pub(super) unsafe fn enter_with<T>(
        &'static self,
        accept: impl FnOnce(Key) -> Option<T>,
    ) -> Option<(Entered, T)> {
        let key = Key(self.lock.enter());
        let entered = Entered { cache: self, not_send: PhantomData };
        Some((entered, accept(key)?))
    }

    /// # Safety
    ///
    /// As for [`enter_with`](Self::enter_with).
    #[inline(always)]
    pub(super) unsafe fn enter_if(
        &'static self,
        accept: impl FnOnce(Key) -> bool,
    ) -> Option<Entered> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.enter_with(|key| accept(key).then_some(())) }.map(|(entered, ())| entered)
    }

    /// Empties the cache without entering it, changes each capacity, and returns whether it held anything.
    ///
    /// # Safety
    ///
    /// The caller must hold the pool's lock on its caches, and either own the cache and not be
    /// inside it, or have shut its lock, forced the barrier and seen it vacant.
    pub(super) unsafe fn empty_into(&self, pool: &Pool, capacity: fn(usize) -> usize) -> bool {
        // SAFETY: the lock keeps other borrowers out, and the owner is out too.
        pool.empty_bins(unsafe { &mut *self.bins.get() }, Class::all(), capacity)
    }

    /// # Safety
    ///
    /// The cache must be empty, and on no list.
    pub(super) unsafe fn release_slots(&self) {
        // SAFETY: nobody else can reach the cache.
        unsafe { &mut *self.bins.get() }.release_slots();
    }

    /// Counted first, because a count that is too high only makes a borrower look further.
    #[cold]
    pub(super) fn note_stocked(&self, pool: &Pool) {
        pool.stocked.fetch_add(1, SeqCst);
        self.is_stocked.store(true, Release);
        background::nudge();
    }

    pub(super) fn note_bare(&self, pool: &Pool) {
        if self.is_stocked.swap(false, Relaxed) {
            pool.stocked.fetch_sub(1, SeqCst);
        }
    }

    pub(super) fn note_owner(&self) {
        let ids = sys::gettid().map_or([0, 0], |thread| [process::id(), thread]);
        self.owner.iter().zip(ids).for_each(|(slot, id)| slot.store(id, Relaxed));
    }

    /// A cache that was inherited through a raw `clone` has the parent's ids, and so never ends.
    pub(super) fn has_owner_ended(&self, this_process: u32) -> bool {
        let [process, thread] = self.owner.each_ref().map(|id| id.load(Relaxed));
        process == this_process && sys::has_thread_ended(process, thread)
    }
}

/// A thread's exclusive use of its cache.
pub(super) struct Entered {
    cache: &'static ThreadCache,
    not_send: PhantomData<*const ()>,
}

impl Entered {
    #[inline(always)]
    pub(super) fn bins(&mut self) -> &mut Bins {
        // SAFETY: the lock was open when this thread entered, so no borrower comes in until the
        // drop, and this is the thread's only `Entered` for the cache.
        unsafe { &mut *self.cache.bins.get() }
    }

    #[inline(always)]
    pub(super) fn charge(&mut self, class: Class) -> Charge {
        self.bins().of(class).charge()
    }

    /// Raises a bin's capacity.
    #[inline]
    pub(super) fn widen(
        &mut self,
        pool: &Pool,
        class: Class,
        change: impl FnOnce(usize) -> usize,
    ) -> Bin<'_> {
        if !self.cache.is_stocked.load(Relaxed) {
            self.cache.note_stocked(pool);
        }
        self.bins().resize(class, change)
    }

    #[inline]
    pub(super) fn shard(&self) -> usize {
        self.cache.shard()
    }

    /// The fast path's pop. Declines if the bin is empty, or the thread's stats are due.
    #[inline(always)]
    pub(super) fn take(mut self, class: Class) -> Option<Block> {
        let allocated = &self.cache.stats.allocated;
        let mut bin = self.bins().of(class);
        let (remainder, size) = (allocated.after(bin.charge())?, bin.charge().size());
        let address = bin.pop()?;
        allocated.settle(remainder);
        misuse::small::hand_out(address);
        Some(Block { address, size, nonzero: size })
    }

    /// The fast path's push. Declines if the bin is full, or the thread's stats are due.
    ///
    /// # Safety
    ///
    /// `address` must be a live block of this class in the cache's pool, which the caller gives up
    /// if the result is `true`.
    #[inline(always)]
    pub(super) unsafe fn put(&mut self, class: Class, address: usize) -> bool {
        let freed = &self.cache.stats.freed;
        let mut bin = self.bins().of(class);
        let Some(remainder) = freed.after(bin.charge()) else { return false };
        let is_cached = bin.push(address);
        if is_cached {
            freed.settle(remainder);
            misuse::small::take_back(address);
        }
        is_cached
    }
}

impl Thread {
    /// For the slow path, which may enter a cache that turns the fast path away.
    #[inline]
    pub(super) fn enter_cache(&self, pool: &'static Pool) -> Option<Entered> {
        let cache = self.cache_of(pool)?;
        debug_assert!(cache.lock.is_vacant(), "a thread enters its cache twice");
        // SAFETY: the cache is this thread's, and nothing that runs inside a cache comes here.
        unsafe { cache.enter_if(|key| key.undiverted() == pool.key) }
    }

    /// Has tiny blocks of `pool` bring the next checkpoint nearer, or not.
    #[inline]
    pub(super) fn set_wary(&self, pool: &'static Pool, is_wary: bool) {
        let own = self.slot(pool.key);
        if own.is_wary.load(Relaxed) != is_wary
            && own.is_of(pool)
            && let Some(mut cache) = self.enter_cache(pool)
        {
            cache.bins().set_charges(is_wary);
            own.is_wary.store(is_wary, Relaxed);
        }
    }

    /// Returns this thread's cached blocks to `pool`, and says whether there were any.
    pub(crate) fn flush_cache(&self, pool: &'static Pool) -> bool {
        self.flush_classes(pool, Class::all())
    }

    pub(super) fn flush_classes(
        &self,
        pool: &'static Pool,
        classes: impl Iterator<Item = Class>,
    ) -> bool {
        let cache = self.existing_cache_of(pool).and_then(|_| self.enter_cache(pool));
        cache.is_some_and(|mut cache| pool.empty_bins(cache.bins(), classes, halved))
    }
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        self.cache.lock.leave();
    }
}

/// So that a cache shrinks to what its thread still uses.
pub(super) fn halved(capacity: usize) -> usize {
    capacity / 2
}

impl Pool {
    fn empty_bins(
        &self,
        bins: &mut Bins,
        classes: impl Iterator<Item = Class>,
        capacity: fn(usize) -> usize,
    ) -> bool {
        let mut held_any = false;
        for class in classes {
            let mut bin = bins.of(class);
            let cached = bin.len();
            held_any |= cached > 0;
            if class.is_small() {
                bin.spill(0, |blocks| self.return_to_slabs(class, blocks));
            } else {
                bin.spill(0, |blocks| self.return_spans(blocks));
                bins.medium_bytes -= cached * class.size();
            }
            bins.resize(class, capacity);
        }
        held_any
    }
}
