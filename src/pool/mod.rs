//! Cuts a node's regions into blocks, as tcmalloc does: thread caches, central free lists and a
//! page heap, with a pagemap that leads from any block back to its pool.
//!
//! Nothing here allocates or unwinds. The lock order is that of [`Rank`]. A thread that is inside
//! its cache takes only the locks from the central free lists on, and users' code runs with no lock
//! held.

mod after_miss;
mod allocate;
mod asymmetric_lock;
pub(crate) mod background;
#[allow(unsafe_code)]
mod bins;
#[allow(unsafe_code)]
mod block;
#[allow(unsafe_code)]
mod cache_list;
mod central;
#[allow(unsafe_code)]
mod charged;
mod decay;
mod density;
mod footprint;
#[allow(unsafe_code)]
#[cfg(test)]
mod foreign_free_model;
#[allow(unsafe_code)]
mod fork;
mod free_index;
mod growth;
mod home;
#[allow(unsafe_code)]
mod marks;
mod misuse;
#[allow(unsafe_code)]
mod page_heap;
#[allow(unsafe_code)]
mod pagemap;
mod purge;
mod reclaim;
mod release;
mod request;
mod sampling;
mod scratch;
mod size_class;
mod span;
mod sparse;
mod spill;
mod stash;
mod tab;
mod thread;
#[allow(unsafe_code)]
mod thread_cache;
#[allow(unsafe_code)]
mod thread_slot;
mod thread_stats;
#[cfg(any(test, fuzzing))]
mod validate;
mod zeroing;

/// What the asymmetric lock is built from, so that a model checker can put its own in their place.
mod sync {
    pub(super) use std::sync::atomic::{AtomicBool, AtomicU32};

    #[inline(always)]
    pub(super) fn owner_fence() {
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
    }
}

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Duration;

pub(crate) use after_miss::allocate_after_miss;
#[cfg(numapool_c)]
pub(crate) use block::small_size;
pub(crate) use block::{
    Block, Declined, LiveBlock, allocate_cached, allocate_default_cached, free_cached,
    free_default_cached, reallocate_cached, small_block_suits,
};
pub(crate) use cache_list::{divert_fast_paths, totals};
pub(crate) use charged::{
    allocate_charged, allocate_default_charged, free_watched, reallocate_default_charged,
};
#[cfg(test)]
pub(crate) use fork::for_each_lock;
pub(crate) use fork::{CREATION, leave_parents_segment, prepare_process};
pub(crate) use pagemap::{Key, owner};
pub(crate) use purge::Purge;
pub(crate) use release::{hold_floor_for_all_sizes, idle_floor, set_idle_floor};
pub(crate) use request::{Effort, Payer, Request};
pub(crate) use sampling::{sample_interval, set_sample_interval};
use size_class::Class;
#[cfg(numapool_c)]
pub(crate) use size_class::MIN_ALIGN;
pub(crate) use size_class::SMALL_MAX;
pub(crate) use tab::{Entered, Replaced, for_each_tab};
pub(crate) use thread::Thread;
pub(crate) use thread_stats::{BALANCE_BOUND, ThreadStats};

use crate::budget::Budget;
use crate::os::{Lock, Rank, StaticRef, metadata, process};
use crate::stats::Counters;
use crate::sub_allocator::Source;
use crate::types::{Cause, NodeId, Refusal};
use cache_list::CacheList;
use central::Shard;
use density::Density;
use free_index::FreeIndex;
use page_heap::PageHeap;
use span::SpanList;

/// What a pool is for, as far as the pool itself must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    General,
    /// Has no thread caches, so that no memory idles in them.
    Uncached,
    /// Uncached, and registers its regions, of which it makes as few and as small as will do.
    Staging,
    /// Uncached, and hands out fresh pages unless a block is [`scratch`]. Reused pages would stay where
    /// an earlier block's users had put them.
    FirstTouch,
}

/// A pool's control block. It is never unmapped, so handles to a closed pool stay safe.
pub(crate) struct Pool {
    key: Key,
    source: &'static Source,
    budget: &'static Budget,
    counters: &'static Counters,
    role: Role,
    /// For a staging pool, its node's pool, whose callbacks are its own too.
    host: Option<&'static Pool>,
    /// Milliseconds before free memory is given back; `None` for never.
    idle_delay: Option<u32>,
    /// Relaxed: `close` sets it before it takes the locks on the caches and the heap, and whoever
    /// returns memory reads it after taking one of those.
    closed: AtomicBool,
    /// Written under the lock on `caches`. Relaxed: other readers only learn when to take that.
    diverted_for_waiters: AtomicBool,
    /// The length of `caches`. Relaxed: it only guides choices that are right either way.
    threads: AtomicUsize,
    /// The caches that may hold blocks, or for a moment more. SeqCst, for the background thread.
    stocked: AtomicUsize,
    /// What each thread may cache of medium blocks. Relaxed, for the same reason.
    medium_budget: AtomicUsize,
    /// Whether decay has enough to do for threads to keep their checkpoints close. Relaxed, likewise.
    has_much_idle: AtomicBool,
    /// The size that a staging pool's next region may have. Relaxed, for the same reason.
    largest_region: AtomicUsize,
    /// Set when making other nodes' staging pools unregister regions did not let this pool register
    /// more. Relaxed, likewise.
    pub(crate) took_in_vain: AtomicBool,
    density: Density,
    older: StaticRef<Pool>,
    /// Held while spans are out of the heap to be decommitted.
    purging: Lock<()>,
    caches: Lock<CacheList>,
    /// A power of two of them.
    shards: &'static [Shard],
    heap: Lock<PageHeap>,
    /// How often spans have come back. Written under the lock on `heap`. Relaxed: it only says when
    /// a full pool is worth another try.
    returns: AtomicU32,
}

/// The newest of all pools ever made; each links to the one before.
static NEWEST_POOL: StaticRef<Pool> = StaticRef::empty();
static POOL_LIST: Lock<()> = Lock::new(Rank::PoolList, ());

pub(crate) fn all_pools() -> impl Iterator<Item = &'static Pool> {
    std::iter::successors(NEWEST_POOL.get(), |pool| pool.older.get())
}

/// Wraps after 49 days, so it is only for differences.
fn now_millis() -> u32 {
    process::coarse_millis() as u32
}

impl Pool {
    /// Builds a pool on the node of `source`. A delay of more than 24 days means never.
    pub(crate) fn create(
        source: &'static Source,
        role: Role,
        host: Option<&'static Self>,
        idle_delay: Duration,
    ) -> Result<&'static Self, Refusal> {
        let (kernel, node) = (source.kernel(), source.node());
        let key = Key::next().ok_or(Cause::System)?;
        let index = || metadata::place_each(kernel, node, || SpanList::EMPTY).map(FreeIndex::new);
        let heap = PageHeap::new(index()?, index()?, kernel.page_size().max(size_class::PAGE));
        let shards = metadata::place_slice(kernel, node, central::shards_for(source), Shard::new)?;
        let pool = metadata::place(kernel, node, || Self {
            key,
            source,
            budget: source.budget(),
            counters: source.budget().counters(),
            role,
            host,
            idle_delay: i32::try_from(idle_delay.as_millis()).ok().map(i32::unsigned_abs),
            closed: AtomicBool::new(false),
            diverted_for_waiters: AtomicBool::new(false),
            threads: AtomicUsize::new(0),
            stocked: AtomicUsize::new(0),
            medium_budget: AtomicUsize::new(0),
            largest_region: AtomicUsize::new(growth::LARGEST_REGION),
            took_in_vain: AtomicBool::new(false),
            has_much_idle: AtomicBool::new(false),
            returns: AtomicU32::new(0),
            density: Density::default(),
            older: StaticRef::empty(),
            purging: Lock::new(Rank::Purge, ()),
            caches: Lock::new(Rank::CacheList, CacheList::EMPTY),
            shards,
            heap: Lock::new(Rank::PageHeap, heap),
        })?;
        pool.join_fork_under_way();
        let _list = POOL_LIST.lock();
        pool.older.set(NEWEST_POOL.get());
        NEWEST_POOL.set(Some(pool));
        Ok(pool)
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> Key {
        self.key
    }

    #[inline]
    pub(crate) fn source(&self) -> &'static Source {
        self.source
    }

    #[inline]
    pub(crate) fn node(&self) -> NodeId {
        self.source.node()
    }

    #[inline]
    pub(crate) fn budget(&self) -> &'static Budget {
        self.budget
    }

    #[inline]
    pub(crate) fn counters(&self) -> &'static Counters {
        self.counters
    }

    /// The pool that speaks for this one to pressure callbacks.
    pub(crate) fn host(&self) -> &Self {
        self.host.unwrap_or(self)
    }

    /// The pools that draw on the same node's budget, this one among them.
    pub(crate) fn family(&self) -> impl Iterator<Item = &'static Self> + use<> {
        let budget = self.budget;
        all_pools().filter(|pool| pool.budget.has_same_root(budget))
    }

    #[inline]
    pub(crate) fn is_staging(&self) -> bool {
        self.role == Role::Staging
    }

    #[inline]
    fn uses_caches(&self) -> bool {
        self.role == Role::General
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.budget.queues().has_waiters()
    }

    #[inline]
    pub(crate) fn is_diverted_for_waiters(&self) -> bool {
        self.diverted_for_waiters.load(Relaxed)
    }

    /// For when memory has reached the node.
    #[inline]
    pub(crate) fn wake_waiters(&self) {
        self.budget.queues().wake_first();
        // Those that lack room to register are not in the node's queue. The count is Relaxed by the
        // same argument as a queue's flag.
        if self.is_staging() && self.counters.waiters.load(Relaxed) > 0 {
            self.family().for_each(|pool| pool.budget.queues().own.wake_first());
        }
    }

    /// The number of threads that have a cache here.
    #[inline]
    pub(crate) fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    /// The committed memory that is free.
    pub(crate) fn dirty_bytes(&self) -> usize {
        self.heap.lock().dirty.bytes()
    }

    pub(crate) fn largest_free(&self) -> usize {
        self.heap.lock().dirty.largest()
    }
}
