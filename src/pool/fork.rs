//! Keeps every pool usable in a forked child, by holding all locks across the fork.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::cache_list::PARKED;
use super::{POOL_LIST, Pool, Thread, all_pools};
use crate::budget::PROCESS_BOOKINGS;
use crate::os::{self, ForkLock, Lock, metadata, process};
use crate::stats::segment;

/// For callers that must create at most one pool for a purpose and cannot use another kind of lock.
pub(crate) static CREATION: Lock<()> = Lock::new(());

pub(super) fn install_handlers() {
    // Relaxed: it only picks the one thread that registers.
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.swap(true, Relaxed) {
        // SAFETY: `register` runs each at the moment of a fork that it is written for.
        unsafe { os::at_fork::register(|| before_fork(), || after_fork(), || in_child()) };
        process::prepare_barrier();
    }
}

impl Pool {
    fn for_each_lock(&self, mut visit: impl FnMut(&dyn ForkLock)) {
        visit(&self.caches);
        self.shards.iter().flat_map(|shard| &shard.0).for_each(|slabs| visit(slabs));
        visit(&self.heap);
    }

    /// For a new pool, before other threads can find it. Another library's fork handler may make
    /// one, and the forking thread passes through every lock, so it must hold these too.
    pub(super) fn join_fork_under_way(&self) {
        if os::is_forking() {
            self.for_each_lock(|lock| lock.hold());
        }
    }
}

/// In lock order, but for the first two, which keep the set of locks from changing.
fn for_each_inner_lock(mut visit: impl FnMut(&dyn ForkLock)) {
    all_pools().for_each(|pool| pool.for_each_lock(&mut visit));
    visit(&PARKED);
    visit(metadata::fork_lock());
    visit(segment::fork_lock());
    visit(PROCESS_BOOKINGS.fork_lock());
}

/// The parent's id, from its handler until the child has left its segment; otherwise 0. Relaxed: any
/// other thread that reads it finds 0 or its own process.
static FORKING_PROCESS: AtomicU32 = AtomicU32::new(0);

/// Other libraries' handlers can run in a child before ours, and must not count on the parent's
/// segment. Every slow path calls this before it counts.
#[inline]
pub(super) fn leave_parents_segment() {
    let parent = FORKING_PROCESS.load(Relaxed);
    if parent != 0 && os::is_forking() && parent != std::process::id() {
        FORKING_PROCESS.store(0, Relaxed);
        // SAFETY: this is the child, and its handlers are still running on its one thread.
        unsafe { segment::in_child() };
    }
}

unsafe extern "C" fn before_fork() {
    CREATION.hold();
    POOL_LIST.hold();
    for_each_inner_lock(|lock| lock.hold());
    // SAFETY: those are all the locks there are, and a pool made from here on joins the fork.
    unsafe { os::set_forking(true) };
    segment::before_fork();
    FORKING_PROCESS.store(std::process::id(), Relaxed);
}

unsafe extern "C" fn after_fork() {
    FORKING_PROCESS.store(0, Relaxed);
    segment::after_fork();
    // SAFETY: `before_fork` and `join_fork_under_way` held them all on this thread.
    unsafe {
        os::set_forking(false);
        for_each_inner_lock(|lock| lock.release());
        POOL_LIST.release();
        CREATION.release();
    }
}

/// The other threads are gone, perhaps from the middle of a call, so their caches are abandoned.
unsafe extern "C" fn in_child() {
    // A new PID namespace could give the child its parent's id, so this does not compare them.
    if FORKING_PROCESS.load(Relaxed) != 0 {
        // SAFETY: a forked child has one thread.
        unsafe { segment::in_child() };
    }
    // SAFETY: that thread is the one that ran `before_fork`.
    unsafe { after_fork() };
    PROCESS_BOOKINGS.forget_bookings();
    for pool in all_pools() {
        let own = Thread::current().existing_cache_of(pool);
        let mut caches = pool.caches.lock();
        for cache in caches.iter().filter(|&cache| own.is_none_or(|own| !std::ptr::eq(own, cache)))
        {
            pool.unlist(&mut caches, cache);
        }
        pool.end_transits(&mut pool.heap.lock(), usize::MAX);
        // Commits take no lock, so one may have come between the segment's copy and the fork.
        pool.counters().held.store(pool.sub.budget().held(), Relaxed);
    }
}
