//! All of a pool's thread caches: making and parking them, adding up their thread stats, and
//! borrowing them. Relaxed throughout: the lock on the list orders it.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, fence};
use std::time::Duration;

use super::bins::Bins;
use super::central::MOST_SHARDS;
use super::reclaim::Review;
use super::thread_cache::{ThreadCache, halved};
use super::{Key, POOL_LIST, Pool, Thread, all_pools};
use crate::os::{Lock, MAX_NODES, Rank, is_forking, metadata, process};
use crate::stats::{Counters, Totals};
use crate::types::MIB;

/// For each node, the caches of finished threads, linked through `next_of_pool`, and their number.
pub(super) static PARKED: Lock<[(Option<&'static ThreadCache>, u32); MAX_NODES]> =
    Lock::new(Rank::ParkedCaches, [(None, 0); MAX_NODES]);
/// Beyond this many parked caches on a node, the pages of their bins go back to the kernel.
const PARKED_WHOLE: u32 = 32;

pub(super) struct CacheList {
    first: Option<&'static ThreadCache>,
    caches_in_shard: [u32; MOST_SHARDS],
    pub(super) review: Review,
}

impl CacheList {
    pub(super) const EMPTY: Self =
        Self { first: None, caches_in_shard: [0; _], review: Review::NEW };

    /// Reads each link ahead, so the cache just returned may be removed or moved.
    pub(super) fn iter(&self) -> impl Iterator<Item = &'static ThreadCache> + use<> {
        std::iter::successors(self.first, |cache| cache.next_of_pool.get())
    }

    /// Joins the shard with the fewest threads, so a new thread reuses the slabs of one that ended.
    fn push(&mut self, cache: &'static ThreadCache, shards: usize) {
        let shard = (0..shards).min_by_key(|&shard| self.caches_in_shard[shard]).unwrap_or(0);
        self.caches_in_shard[shard] += 1;
        cache.shard.store(shard, Relaxed);
        self.link_first(cache);
    }

    fn remove(&mut self, cache: &ThreadCache) {
        self.caches_in_shard[cache.shard()] -= 1;
        self.review.see(cache, Totals::default());
        self.unlink(cache);
    }

    pub(super) fn move_to_front(&mut self, cache: &'static ThreadCache) {
        self.unlink(cache);
        self.link_first(cache);
    }

    fn link_first(&mut self, cache: &'static ThreadCache) {
        cache.previous_of_pool.set(None);
        cache.next_of_pool.set(self.first);
        if let Some(second) = self.first.replace(cache) {
            second.previous_of_pool.set(Some(cache));
        }
    }

    fn unlink(&mut self, cache: &ThreadCache) {
        let (previous, next) = (cache.previous_of_pool.get(), cache.next_of_pool.get());
        if self.review.upcoming.is_some_and(|upcoming| std::ptr::eq(upcoming, cache)) {
            self.review.upcoming = next;
        }
        match previous {
            Some(previous) => previous.next_of_pool.set(next),
            None => self.first = next,
        }
        if let Some(next) = next {
            next.previous_of_pool.set(previous);
        }
    }
}

/// Relaxed: set before, and read under, each pool's lock on its caches.
static IS_DIVERTED: AtomicBool = AtomicBool::new(false);

/// While this is on, every call of every pool takes the slow path, where the memory log can see it.
/// That is how a log that is usually off costs the fast path nothing.
pub(crate) fn divert_fast_paths(on: bool) {
    IS_DIVERTED.store(on, Relaxed);
    // Under the list's lock, so that a pool which this misses is sure to see the flag.
    let _list = POOL_LIST.lock();
    all_pools().for_each(Pool::review_fast_paths);
}

impl Pool {
    /// While requests wait, the fast paths are turned away too, so that frees wake them and do not
    /// stop in a thread's cache. This brings that up to date, and is cheap if it is.
    #[inline]
    pub(crate) fn follow_waiters(&self) {
        if self.has_waiters() != self.is_diverted_for_waiters() {
            self.review_fast_paths();
        }
    }

    #[cold]
    fn review_fast_paths(&self) {
        let caches = self.caches.lock();
        self.diverted_for_waiters.store(self.has_waiters(), Relaxed);
        caches.iter().filter(|_| !self.is_closed()).for_each(|cache| self.open_to_owner(cache));
    }

    /// The caller must hold the lock on the list of caches.
    fn open_to_owner(&self, cache: &ThreadCache) {
        let is_diverted = IS_DIVERTED.load(Relaxed) || self.is_diverted_for_waiters();
        cache.lock.open(if is_diverted { self.key.diverted() } else { self.key }.0);
    }

    /// Threads together may cache a quarter of what the pool holds. That can be far more than an
    /// idle thread should keep, so it relies on the barrier that lets others take it back.
    pub(crate) fn review_medium_budget(&self) {
        let share = self.source.committed() / 4 / self.threads().max(1);
        let most = if process::has_barrier() { 64 * MIB } else { 2 * MIB };
        let budget = share.clamp(2 * MIB, most).min(self.budget().lowest_limit() / 16);
        self.medium_budget.store(budget, Relaxed);
    }

    fn parking_slot(&self) -> usize {
        self.node().get() as usize % MAX_NODES
    }

    /// # Safety
    ///
    /// The cache must be empty, and on no list.
    unsafe fn park(&self, cache: &'static ThreadCache) {
        if PARKED.lock()[self.parking_slot()].1 >= PARKED_WHOLE {
            // SAFETY: the caller's promise is passed on.
            unsafe { cache.release_slots() };
        }
        let (top, count) = &mut PARKED.lock()[self.parking_slot()];
        cache.next_of_pool.set(top.replace(cache));
        *count += 1;
    }

    fn unpark(&self) -> Option<&'static ThreadCache> {
        let (top, count) = &mut PARKED.lock()[self.parking_slot()];
        let cache = top.take()?;
        (*top, *count) = (cache.next_of_pool.get(), *count - 1);
        Some(cache)
    }

    fn unpark_or_make(&self) -> Option<&'static ThreadCache> {
        let after_orphans = || {
            // The newest caches come first, so threads that come and go are found here.
            self.close_orphans(8);
            self.unpark()
        };
        if let Some(cache) = self.unpark().or_else(after_orphans) {
            return Some(cache);
        }
        let (kernel, node) = (self.source.kernel(), self.node());
        let slots = metadata::words(kernel, node).ok()?;
        metadata::place(kernel, node, || ThreadCache::new(Bins::new(slots))).ok()
    }

    /// A cache for the calling thread; `None` if the pool is closed or there is no memory for one.
    pub(super) fn open_cache(&'static self, is_away: bool) -> Option<&'static ThreadCache> {
        let cache = self.unpark_or_make()?;
        let mut caches = self.caches.lock();
        if self.is_closed() {
            // SAFETY: it was parked or is new.
            unsafe { self.park(cache) };
            return None;
        }
        cache.pool.set(Some(self));
        cache.note_owner();
        cache.stats.set_away(is_away);
        // It keeps the capacities that its last thread earned.
        cache.note_stocked(self);
        self.open_to_owner(cache);
        caches.push(cache, self.shards.len());
        self.threads.fetch_add(1, Relaxed);
        self.review_medium_budget();
        Some(cache)
    }

    /// Empties and parks the calling thread's cache, and returns whether it held anything.
    pub(super) fn close_cache(&self, thread: &Thread) -> bool {
        let Some(cache) = thread.disown_cache(self) else { return false };
        let mut caches = self.caches.lock();
        debug_assert!(cache.lock.is_vacant(), "a thread closes the cache that it is inside");
        // SAFETY: the cache was this thread's, which has no link to it now.
        unsafe { self.retire(&mut caches, cache) }
    }

    /// Closes, among the `newest` caches, those whose threads ended without doing so. That happens to
    /// a thread whose first calls come in its last round of destructors.
    pub(super) fn close_orphans(&self, newest: usize) {
        let (mut caches, this_process) = (self.caches.lock(), process::id());
        for cache in caches.iter().take(newest).filter(|it| it.has_owner_ended(this_process)) {
            // Pairs with the barriers in a thread's exit, so that the bins are read after the answer.
            fence(Acquire);
            // SAFETY: its thread is gone, and the kernel has ordered that thread's last writes.
            unsafe { self.retire(&mut caches, cache) };
        }
    }

    /// Empties, unlists and parks a cache, and returns whether it held anything.
    ///
    /// # Safety
    ///
    /// The cache must be on this list, and its thread must never use it again.
    pub(super) unsafe fn retire(
        &self,
        caches: &mut CacheList,
        cache: &'static ThreadCache,
    ) -> bool {
        // SAFETY: the caller has the list's lock, and the owner is out for good.
        unsafe {
            let held_any = cache.empty_into(self, halved);
            self.unlist(caches, cache);
            self.park(cache);
            held_any
        }
    }

    pub(super) fn unlist(&self, caches: &mut CacheList, cache: &ThreadCache) {
        cache.lock.shut(Key::NONE.0);
        cache.pool.set(None);
        cache.tab.close(self.node());
        cache.stats.retire(self.counters());
        cache.note_bare(self);
        caches.remove(cache);
        self.threads.fetch_sub(1, Relaxed);
        self.review_medium_budget();
    }

    /// Empties the first `count` of this pool's `caches`, and returns whether they held anything. Where
    /// the kernel offers no barrier, only the calling thread's can be reached.
    ///
    /// A signal handler can hold an owner inside its cache for any time, so after `naps` in all, such
    /// caches are left as they are.
    pub(super) fn empty_first(
        &self,
        caches: &CacheList,
        count: usize,
        thread: &Thread,
        mut naps: u32,
    ) -> bool {
        let own = thread.existing_cache_of(self);
        let is_own = |cache: &ThreadCache| own.is_some_and(|own| std::ptr::eq(own, cache));
        let (chosen, is_closing) = (|| caches.iter().take(count), self.is_closed());
        chosen().for_each(|cache| cache.lock.shut(Key::NONE.0));
        // During a fork, threads inside their caches may be waiting for locks that this one holds.
        let has_barrier =
            !chosen().all(is_own) && !is_forking() && process::barrier_on_all_threads();
        let mut held_any = false;
        for cache in chosen() {
            let mut is_vacant = (has_barrier || is_own(cache)) && cache.lock.is_vacant();
            while has_barrier && !is_vacant && naps > 0 {
                process::nap(Duration::from_micros(50));
                (is_vacant, naps) = (cache.lock.is_vacant(), naps - 1);
            }
            if is_vacant {
                // SAFETY: the list is reached only under its lock, and the cache is either this
                // thread's, or shut before the barrier and vacant after it.
                held_any |= unsafe { cache.empty_into(self, |_| 0) };
                cache.note_bare(self);
            }
            if !is_closing {
                self.open_to_owner(cache);
            }
        }
        held_any
    }
}

/// Everything that has been counted on `counters`, and the number of threads still counting.
pub(crate) fn totals(counters: &Counters) -> (Totals, usize) {
    add_up(counters, |caches| {
        let stats = caches.iter().map(|cache| &cache.stats);
        let stats = stats.inspect(|stats| stats.report_spills(counters));
        stats.map(|stats| stats.totals()).fold(Totals::default(), Totals::plus)
    })
}

/// As [`totals`], with what `of_threads` makes of each pool's caches.
pub(super) fn add_up(
    counters: &Counters,
    of_threads: impl Fn(&CacheList) -> Totals,
) -> (Totals, usize) {
    let pools =
        all_pools().filter(|pool| pool.uses_caches() && std::ptr::eq(pool.counters(), counters));
    // What has retired is read under the first pool's lock, so that no thread which exits meanwhile is
    // counted twice, and only one of a later pool can be missed.
    let (mut sum, mut threads) = (None, 0);
    for pool in pools {
        let caches = pool.caches.lock();
        sum = Some(sum.unwrap_or_else(|| Totals::retired(counters)).plus(of_threads(&caches)));
        threads += pool.threads();
    }
    (sum.unwrap_or_else(|| Totals::retired(counters)), threads)
}
