//! Cuts a node's regions into blocks: spans, slabs and thread caches, the pagemap that leads
//! from a block back to its pool, and the thread record.
//!
//! Nothing here allocates or unwinds. Locks are taken in this order, and `fork` takes them all:
//!
//! 1. the creation of a pool that must be unique
//! 2. the list of pools
//! 3. one pool's list of caches
//! 4. that pool's lists of slabs, by shard and then by class
//! 5. that pool's heap
//! 6. parked caches, metadata, the segment, bookings
//!
//! A thread inside its cache takes only 4 and 5. Users' code runs with no lock held.

mod annex;
mod asymmetric_lock;
#[allow(unsafe_code)]
mod bins;
#[allow(unsafe_code)]
mod blocks;
#[allow(unsafe_code)]
mod cache_list;
mod central;
mod decay;
mod direct;
#[allow(unsafe_code)]
#[cfg(test)]
mod foreign_free_model;
#[allow(unsafe_code)]
mod fork;
mod free_index;
#[allow(unsafe_code)]
mod growth;
mod home;
#[allow(unsafe_code)]
mod layer;
mod misuse;
mod page_heap;
#[allow(unsafe_code)]
mod pagemap;
#[allow(unsafe_code)]
mod purge;
mod size_class;
mod span;
#[allow(unsafe_code)]
mod thread;
#[allow(unsafe_code)]
mod thread_cache;
#[allow(unsafe_code)]
mod thread_slot;
mod thread_stats;
#[cfg(any(test, fuzzing))]
mod validate;
#[allow(unsafe_code)]
mod zeroing;

mod sync {
    pub(super) use std::sync::atomic::{AtomicBool, AtomicU32};

    #[inline(always)]
    pub(super) fn owner_fence() {
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
    }
}

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

pub(crate) use blocks::LiveBlock;
pub(crate) use cache_list::divert_fast_paths;
pub(crate) use fork::CREATION;
pub(crate) use layer::{
    Block, CachedLayer, Effort, Layer, Request, Resized, allocate_cached, allocate_default_cached,
    free, free_cached, free_default_cached, resize, small_block_suits, small_size,
};
pub(crate) use pagemap::Key;
pub(crate) use pagemap::owner;
pub(crate) use size_class::{Class, MIN_ALIGN, PAGE, SMALL_MAX};
pub(crate) use thread::Thread;
pub(crate) use thread_cache::Entered;
pub(crate) use thread_stats::{BALANCE_BOUND, Totals, publish};

use crate::os::{Lock, StaticRef, metadata, process};
use crate::stats::{Counters, PoolKind};
use crate::sub_allocator::{SubAllocator, SubAllocatorSettings};
use crate::types::{Cause, NodeId, Refusal};
use cache_list::CacheList;
use central::{SHARDS, Shard};
use free_index::FreeIndex;
use page_heap::PageHeap;
use span::SpanList;

/// A pool's control block. It is never unmapped, so handles to a closed pool stay safe.
pub(crate) struct Pool {
    key: Key,
    sub: &'static SubAllocator,
    /// The top of this pool's stack of layers, where frees enter.
    owner: OnceLock<&'static dyn Layer>,
    /// Milliseconds before free memory is given back; `None` for never.
    idle_delay: Option<u32>,
    /// Relaxed: `close` sets it before it takes the locks on the caches and the heap, and whoever
    /// returns memory reads it after taking one of those.
    closed: AtomicBool,
    /// The length of `caches`. Relaxed: it only guides choices that are right either way.
    threads: AtomicUsize,
    /// What each thread may cache of medium blocks. Relaxed, for the same reason.
    medium_budget: AtomicUsize,
    older: StaticRef<Pool>,
    caches: Lock<CacheList>,
    shards: &'static [Shard; SHARDS],
    heap: Lock<PageHeap>,
}

/// The newest of all pools ever made; each links to the one before.
static NEWEST_POOL: StaticRef<Pool> = StaticRef::empty();
static POOL_LIST: Lock<()> = Lock::new(());

pub(crate) fn all_pools() -> impl Iterator<Item = &'static Pool> {
    std::iter::successors(NEWEST_POOL.get(), |pool| pool.older.get())
}

/// Wraps after 49 days, so it is only for differences.
fn now_millis() -> u32 {
    process::coarse_millis() as u32
}

impl Pool {
    const fn new(
        key: Key,
        sub: &'static SubAllocator,
        shards: &'static [Shard; SHARDS],
        heap: PageHeap,
        delay: Option<u32>,
    ) -> Self {
        Self {
            key,
            sub,
            owner: OnceLock::new(),
            idle_delay: delay,
            closed: AtomicBool::new(false),
            threads: AtomicUsize::new(0),
            medium_budget: AtomicUsize::new(0),
            older: StaticRef::empty(),
            caches: Lock::new(CacheList::EMPTY),
            shards,
            heap: Lock::new(heap),
        }
    }

    /// Part of `create`, for callers that hold a lock during that: libc may allocate here.
    pub(crate) fn prepare_process() {
        fork::install_handlers();
    }

    /// Builds a sub-allocator, a pool over it and the layers that `wrap` puts round that, all on
    /// their node. A delay of more than 24 days means never.
    pub(crate) fn create<L: Layer>(
        settings: SubAllocatorSettings,
        idle_delay: Duration,
        wrap: impl FnOnce(&'static Self) -> L,
    ) -> Result<&'static L, Refusal> {
        Self::create_within(settings, idle_delay, wrap, |stack| stack)
    }

    /// As `create`, where `wrap` makes something that has the layers inside it, at `top`.
    pub(crate) fn create_within<T>(
        settings: SubAllocatorSettings,
        idle_delay: Duration,
        wrap: impl FnOnce(&'static Self) -> T,
        top: fn(&'static T) -> &'static dyn Layer,
    ) -> Result<&'static T, Refusal> {
        Self::prepare_process();
        let (kernel, node) = (settings.kernel, settings.node);
        let sub = SubAllocator::new(settings)?;
        let sub = metadata::place(kernel, node, || sub)?;
        let key = Key::next().ok_or(Cause::System)?;
        let index = || metadata::place_each(kernel, node, || SpanList::EMPTY).map(FreeIndex::new);
        let heap = PageHeap::new(index()?, index()?, kernel.page_size().max(PAGE));
        let delay = i32::try_from(idle_delay.as_millis()).ok().map(i32::unsigned_abs);
        let shards = metadata::place_each(kernel, node, Shard::new)?;
        let pool = metadata::place(kernel, node, || Self::new(key, sub, shards, heap, delay))?;
        let stack = metadata::place(kernel, node, || wrap(pool))?;
        pool.owner.get_or_init(|| top(stack));
        pool.join_fork_under_way();
        let _list = POOL_LIST.lock();
        pool.older.set(NEWEST_POOL.get());
        NEWEST_POOL.set(Some(pool));
        Ok(stack)
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> Key {
        self.key
    }

    #[inline]
    pub(crate) fn sub_allocator(&self) -> &'static SubAllocator {
        self.sub
    }

    #[inline]
    pub(crate) fn node(&self) -> NodeId {
        self.sub.node()
    }

    #[inline]
    pub(crate) fn counters(&self) -> &'static Counters {
        self.sub.budget().counters()
    }

    /// Makes the pool known to the log and to readers of its counters.
    pub(crate) fn identify(&self, kind: PoolKind) {
        self.counters().identify(kind, self.node(), self.sub.budget().limit());
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// The number of threads that have a cache here.
    #[inline]
    pub(crate) fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    pub(crate) fn largest_free(&self) -> usize {
        self.heap.lock().dirty.largest()
    }

    #[inline]
    fn owner(&self) -> &'static dyn Layer {
        match self.owner.get() {
            Some(&owner) => owner,
            None => process::die(format_args!("a pool was used before it was built")),
        }
    }
}
