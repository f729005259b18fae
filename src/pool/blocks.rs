//! The bottom layer: a pool's own allocate, free and resize.

use std::sync::atomic::Ordering::Relaxed;

use super::central::KEPT_SLABS;
use super::page_heap::Goal;
use super::pagemap::{self, Tag, record};
use super::size_class::{PAGE, span_bytes};
use super::span::Span;
use super::thread_cache::ThreadCache;
use super::{
    Block, CachedLayer, Class, Effort, Entered, Layer, Pool, Request, Thread, fork, misuse,
    now_millis,
};
use crate::types::{Cause, Refusal};

/// Busy threads can take reclaimed memory into their caches again before the request gets to it.
const MOST_RECLAIMS: u32 = 4;

/// A block that a caller holds, as the pagemap knows it. Having one is the right to free it.
pub(crate) struct LiveBlock {
    pool: &'static Pool,
    address: usize,
    size: usize,
    class: Option<Class>,
    may_be_cached: bool,
}

impl LiveBlock {
    /// Aborts on what is plainly not a live block.
    ///
    /// # Safety
    ///
    /// `address` must be a live block. Only its holder may free or resize the result.
    #[inline]
    pub(crate) unsafe fn at(address: usize) -> Self {
        fork::leave_parents_segment();
        let tag = Tag::of(address);
        let Some(pool) = pagemap::owner(address).filter(|_| tag != Tag::NONE) else {
            misuse::not_a_live_block(address)
        };
        let class = tag.class();
        if class.is_some_and(Class::is_small) {
            misuse::small::check(address);
        } else if !address.is_multiple_of(PAGE) || !record(address).handed_out.load(Relaxed) {
            misuse::not_a_live_block(address);
        }
        let size = class.map_or_else(|| Span::len_at(address), Class::size);
        Self { pool, address, size, class, may_be_cached: true }
    }

    #[inline]
    pub(crate) fn pool(&self) -> &'static Pool {
        self.pool
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.address
    }

    #[inline]
    pub(crate) fn is_small(&self) -> bool {
        self.class.is_some_and(Class::is_small)
    }

    /// Makes a free take the block straight to the node.
    pub(crate) fn skip_cache(&mut self) {
        self.may_be_cached = false;
    }
}

impl Pool {
    /// Whether the request would succeed on an otherwise empty pool.
    #[inline]
    pub(crate) fn could_ever_grant(&self, request: Request) -> bool {
        let largest = self.sub.largest_request();
        self.slab_class(request).is_some()
            || (request.size <= largest
                && span_bytes(request.size) <= largest
                && request.align <= self.sub.largest_alignment())
    }

    /// Under a limit that is less than its slab, a small block is a span of its own.
    #[inline]
    pub(super) fn slab_class(&self, request: Request) -> Option<Class> {
        Class::small(request.size, request.align)
            .filter(|class| class.slab_shape().bytes <= self.sub.largest_request())
    }

    #[inline]
    fn enter_cache(&'static self, thread: &Thread) -> Option<Entered> {
        // SAFETY: the cache is this thread's, and nothing that runs inside a cache comes here.
        unsafe { thread.cache_of(self)?.enter_if(|key| key.undiverted() == self.key) }
    }

    #[inline]
    fn allocate_once(&'static self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        match self.slab_class(request) {
            Some(class) => {
                let address = self.allocate_small(thread, class, request.effort)?;
                misuse::small::hand_out(address);
                Ok(Block { address, size: class.size(), nonzero: class.size() })
            }
            None => {
                let block = self.allocate_span(thread, request)?;
                record(block.address).handed_out.store(true, Relaxed);
                Ok(block)
            }
        }
    }

    /// Pops a block, after filling an empty bin from `source`, which is told the thread's shard.
    #[inline]
    fn pop_small(
        &'static self,
        thread: &Thread,
        class: Class,
        source: impl FnOnce(usize, &mut [usize]) -> usize,
    ) -> Option<usize> {
        let Some(mut cache) = self.enter_cache(thread) else {
            let mut one = [0];
            return (source(0, &mut one) == 1).then_some(one[0]);
        };
        let shard = cache.shard();
        let bins = cache.bins();
        if bins.of(class).len() == 0 {
            let mut bin = bins.resize(class, doubled);
            bin.refill(bin.capacity() / 2, |slots| source(shard, slots));
        }
        bins.of(class).pop()
    }

    /// Other shards' slabs come after idle memory and before new memory.
    fn allocate_small(
        &'static self,
        thread: &Thread,
        class: Class,
        effort: Effort,
    ) -> Result<usize, Refusal> {
        if effort == Effort::Cache {
            return self.pop_small(thread, class, |_, _| 0).ok_or(Cause::Limit.into());
        }
        let own = |shard, slots: &mut [usize]| self.take_from_shard(shard, class, slots);
        if let Some(block) = self.pop_small(thread, class, own) {
            return Ok(block);
        }
        let new_slab = |effort| {
            let goal = Goal::New { bytes: class.slab_shape().bytes, align: PAGE };
            let slab = self.obtain(thread, goal, effort)?.start;
            self.start_slab(thread.cache_of(self).map_or(0, ThreadCache::shard), class, slab);
            Ok(slab)
        };
        let borrow = |kept| {
            self.pop_small(thread, class, |_, slots| self.take_from_any_shard(kept, class, slots))
        };
        if let Some(block) = new_slab(Effort::Dirty).ok().or_else(|| borrow(KEPT_SLABS)) {
            return Ok(block);
        }
        new_slab(effort).or_else(|refusal: Refusal| match refusal.cause.may_pass() {
            true => borrow(0).ok_or(refusal),
            false => Err(refusal),
        })
    }

    #[inline]
    fn allocate_span(&'static self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        let size = span_bytes(request.size);
        if let Some(class) = Class::medium(size).filter(|_| request.align <= PAGE)
            && let Some(mut cache) = self.enter_cache(thread)
        {
            let bins = cache.bins();
            if let Some(address) = bins.of(class).pop() {
                bins.medium_bytes -= size;
                return Ok(Block { address, size, nonzero: size });
            }
            bins.resize(class, |capacity| capacity + 1);
        }
        let goal = Goal::New { bytes: size, align: request.align.max(PAGE) };
        // Gaps in regions that visitors have seen cannot be traded for memory elsewhere.
        let wants_room = request.is_growing
            && request.align <= PAGE
            && request.effort >= Effort::Dirty
            && !self.sub.is_visited();
        let roomy = wants_room.then(|| self.heap.lock().take_with_room(size)).flatten();
        let span = roomy.map_or_else(|| self.obtain(thread, goal, request.effort), Ok)?;
        Tag::new(self.key, Class::medium(size)).put_on(span.start);
        Ok(Block { address: span.start, size, nonzero: span.nonzero })
    }

    fn free_small(&self, cache: Option<Entered>, class: Class, address: usize) -> bool {
        misuse::small::take_back(address);
        let Some(mut cache) = cache else {
            self.return_to_slabs(class, &[address]);
            return true;
        };
        let bins = cache.bins();
        if bins.of(class).push(address) || bins.resize(class, doubled).push(address) {
            return false;
        }
        let mut bin = bins.of(class);
        bin.spill(bin.capacity() / 2, |blocks| self.return_to_slabs(class, blocks));
        bin.push(address);
        true
    }

    #[inline]
    fn free_span(&self, cache: Option<Entered>, block: &LiveBlock) -> bool {
        record(block.address).handed_out.store(false, Relaxed);
        if let (Some(mut cache), Some(class)) = (cache, block.class) {
            let bins = cache.bins();
            if bins.medium_bytes + block.size <= self.medium_budget.load(Relaxed)
                && bins.of(class).push(block.address)
            {
                bins.medium_bytes += block.size;
                return false;
            }
        }
        self.return_spans(&[block.address]);
        true
    }

    pub(super) fn return_spans(&self, spans: &[usize]) {
        let now = now_millis();
        spans.iter().for_each(|&span| Tag::NONE.put_on(span));
        let mut heap = self.heap.lock();
        spans.iter().for_each(|&span| heap.give_back(span, 0, now));
    }
}

fn doubled(capacity: usize) -> usize {
    (2 * capacity).max(2)
}

impl Layer for &'static Pool {
    #[inline(always)]
    fn pool(&self) -> &'static Pool {
        self
    }

    #[inline]
    fn allocate(&self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        fork::leave_parents_segment();
        if thread.is_calling_out(self) {
            return Err(Cause::Reentrant.into());
        }
        if self.is_closed() {
            return Err(Cause::Closed.into());
        }
        if !self.could_ever_grant(request) {
            return Err(Cause::TooLarge.into());
        }
        thread.expect_to_stay();
        let mut reclaims = if request.effort < Effort::Reclaim { 0 } else { MOST_RECLAIMS };
        loop {
            let refusal = match self.allocate_once(thread, request) {
                Ok(block) => return Ok(block),
                Err(refusal) => refusal,
            };
            if reclaims == 0 || !refusal.cause.may_pass() {
                self.release_if_closed(thread);
                return Err(refusal);
            }
            // One more try even if nothing is found: another thread may just have reclaimed it.
            reclaims = if self.reclaim(thread, refusal.cause) { reclaims - 1 } else { 0 };
        }
    }

    #[inline]
    fn free(&self, thread: &Thread, block: LiveBlock) -> bool {
        let wants_cache = block.may_be_cached && block.class.is_some();
        let cache = if wants_cache { self.enter_cache(thread) } else { None };
        let reached_node = match block.class {
            Some(class) if class.is_small() => self.free_small(cache, class, block.address),
            _ => self.free_span(cache, &block),
        };
        self.release_if_closed(thread);
        reached_node
    }

    fn resize(&self, thread: &Thread, block: &mut LiveBlock, size: usize, effort: Effort) -> bool {
        if block.is_small() || size > self.sub.largest_request() {
            return false;
        }
        let (start, bytes) = (block.address, span_bytes(size));
        if bytes < block.size {
            self.heap.lock().give_back(start, bytes, now_millis());
            self.release_if_closed(thread);
        } else if bytes > block.size
            && (thread.is_calling_out(self)
                || self.obtain(thread, Goal::Extend { start, bytes }, effort).is_err())
        {
            return false;
        }
        (block.size, block.class) = (bytes, Class::medium(bytes));
        Tag::new(self.key, block.class).put_on(start);
        true
    }
}

impl CachedLayer for &'static Pool {
    #[inline(always)]
    fn take_cached(cache: &mut Entered, class: Class) -> Option<Block> {
        let mut bin = cache.bins().of(class);
        let size = bin.charge().size();
        let address = bin.pop()?;
        misuse::small::hand_out(address);
        Some(Block { address, size, nonzero: size })
    }

    #[inline(always)]
    unsafe fn put_cached(cache: &mut Entered, class: Class, address: usize) -> bool {
        let is_cached = cache.bins().of(class).push(address);
        if is_cached {
            misuse::small::take_back(address);
        }
        is_cached
    }
}
