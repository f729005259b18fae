//! Keeps the allocator usable in a forked child, by holding every lock across the fork.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::cache_list::PARKED;
use super::{POOL_LIST, Pool, Thread, all_pools};
use crate::budget::{PROCESS_BOOKINGS, accounts};
use crate::os::{self, Lock, Rank, Word, lock, metadata, process};
use crate::stats::segment;

/// Held while a pool is made, so that there is at most one for each purpose.
pub(crate) static CREATION: Lock<()> = Lock::new(Rank::Creation, ());

/// Must come before the first lock is taken, and with none held, since libc may allocate here.
pub(crate) fn prepare_process() {
    // Relaxed: it only picks the one thread that registers.
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.load(Relaxed) && !INSTALLED.swap(true, Relaxed) {
        os::at_fork::register(is_any_lock_held, before_fork, after_fork, in_child);
        process::prepare_barrier();
    }
}

impl Pool {
    fn for_each_lock(&self, mut visit: impl FnMut(&Word)) {
        visit(self.purging.word());
        visit(self.caches.word());
        self.shards.iter().flat_map(|shard| &shard.lists).for_each(|it| visit(it.list.word()));
        visit(self.heap.word());
    }

    /// For a new pool, before other threads can find it. Another library's fork handler may make
    /// one, and the forking thread passes through every lock, so it must hold these too.
    pub(super) fn join_fork_under_way(&self) {
        if os::is_forking() {
            self.for_each_lock(Word::hold);
        }
    }
}

/// Every lock there is, in the order of their ranks. No thread holds locks of two pools at once.
pub(crate) fn for_each_lock(mut visit: impl FnMut(&Word)) {
    lock::outer_words().for_each(&mut visit);
    visit(CREATION.word());
    visit(POOL_LIST.word());
    all_pools().for_each(|pool| pool.for_each_lock(&mut visit));
    visit(PARKED.word());
    visit(metadata::fork_lock());
    visit(segment::fork_lock());
    visit(PROCESS_BOOKINGS.fork_lock());
    lock::leaf_words().for_each(visit);
}

/// The parent's id, from its handler until the child has left its segment; otherwise 0. Relaxed:
/// any other thread that reads it finds 0 or its own process.
static FORKING_PROCESS: AtomicU32 = AtomicU32::new(0);

/// Other libraries' handlers can run in a child before ours, and must not count on the stats
/// segment, which is still the parent's. Every slow path calls this before it counts.
#[inline]
pub(crate) fn leave_parents_segment() {
    let parent = FORKING_PROCESS.load(Relaxed);
    if parent != 0 && os::is_forking() && parent != process::id() {
        FORKING_PROCESS.store(0, Relaxed);
        // SAFETY: this is the child, and its handlers are still running on its one thread.
        unsafe { take_own_figures() };
    }
}

/// # Safety
///
/// The caller must be a forked child's only thread.
#[cold]
unsafe fn take_own_figures() {
    // SAFETY: the caller's promise is passed on.
    accounts::recount_in_child(unsafe { segment::in_child() });
}

fn is_any_lock_held() -> bool {
    let mut is_held = false;
    for_each_lock(|word| is_held |= word.is_held());
    is_held
}

fn before_fork() {
    for_each_lock(Word::hold);
    // SAFETY: those are all the locks there are, and a pool made from here on joins the fork.
    unsafe { lock::set_forking(true) };
    segment::before_fork();
    FORKING_PROCESS.store(process::id(), Relaxed);
}

fn after_fork() {
    FORKING_PROCESS.store(0, Relaxed);
    segment::after_fork();
    // A pool that another thread makes from now on must not be taken for one that is held.
    let is_list = |word: &Word| std::ptr::eq(word, POOL_LIST.word());
    // SAFETY: `before_fork` and `join_fork_under_way` held them all on this thread.
    unsafe {
        lock::set_forking(false);
        for_each_lock(|word| {
            if !is_list(word) {
                word.release();
            }
        });
        POOL_LIST.word().release();
    }
}

/// The other threads are gone, perhaps from the middle of a call, so their caches, bookings and
/// places in queues are abandoned.
fn in_child() {
    // A new PID namespace could give the child its parent's id, so this does not compare them.
    if FORKING_PROCESS.load(Relaxed) != 0 {
        // SAFETY: a forked child has one thread.
        unsafe { take_own_figures() };
    }
    after_fork();
    PROCESS_BOOKINGS.forget_bookings();
    super::background::forget_in_child();

    for pool in all_pools() {
        let own = Thread::current().existing_cache_of(pool);
        own.inspect(|own| own.note_owner());
        let mut caches = pool.caches.lock();
        for cache in caches.iter().filter(|&cache| own.is_none_or(|own| !std::ptr::eq(own, cache)))
        {
            // Emptying a cache copies many of the parent's pages, which is worth it only if its
            // blocks would count against a limit.
            if pool.budget().lowest_limit() != usize::MAX && cache.lock.is_vacant() {
                // SAFETY: its thread is gone, and was not inside it.
                unsafe { pool.retire(&mut caches, cache) };
            } else {
                pool.unlist(&mut caches, cache);
            }
        }
        // A thread may have gone between counting its cache and marking it.
        let is_stocked = own.is_some_and(|own| own.is_stocked.load(Relaxed));
        pool.stocked.store(is_stocked.into(), Relaxed);
        pool.budget().end_transits(usize::MAX);
        pool.budget().root().counters().waiters.store(0, Relaxed);
        // Commits take no lock, so one may have come between the segment's copy and the fork.
        pool.counters().held.store(pool.budget().meter().held(), Relaxed);
    }
    super::sampling::draw_afresh_in_child();
}
