//! A pool's slow path: from the thread's cache to the central free lists to the page heap. It makes
//! one try, and counts nothing; the stack above does the rest.

use std::sync::atomic::Ordering::Relaxed;

use super::central::KEPT_SLABS;
use super::page_heap::Goal;
use super::pagemap::{Tag, record};
use super::size_class::{PAGE, span_bytes};
use super::thread_cache::{Entered, ThreadCache};
use super::{
    Block, Class, Effort, LiveBlock, Pool, Purge, Request, Role, Thread, fork, misuse, now_millis,
};
use crate::os::Extent;
use crate::sub_allocator::ALWAYS_MAPPED;
use crate::types::{Cause, Refusal};

impl Pool {
    /// Whether the request would succeed on an otherwise empty pool.
    #[inline]
    pub(crate) fn could_ever_grant(&self, request: Request) -> bool {
        let largest = self.source.largest_request();
        self.slab_class(request).is_some()
            || (request.size <= largest
                && span_bytes(request.size) <= largest
                && request.align <= self.source.largest_alignment())
    }

    /// Under a limit that is less than its slab, a small block is a span of its own.
    #[inline]
    pub(super) fn slab_class(&self, request: Request) -> Option<Class> {
        Class::small(request.size, request.align)
            .filter(|class| class.slab_shape().bytes <= self.source.largest_request())
    }

    /// What the page heap gives out for a request: its slab, or its own span.
    pub(crate) fn span_bytes_for(&self, request: Request) -> usize {
        let own_span = || span_bytes(request.size.min(self.source.largest_alignment()));
        self.slab_class(request).map_or_else(own_span, |class| class.slab_shape().bytes)
    }

    /// The size of the block that a request would get.
    #[inline]
    pub(crate) fn granted_size(&self, request: Request) -> usize {
        self.slab_class(request).map_or_else(|| self.granted_span(request.size), Class::size)
    }

    /// The same for a block that is a span by itself.
    #[inline]
    pub(crate) fn granted_span(&self, size: usize) -> usize {
        span_bytes(size.min(isize::MAX as usize))
    }

    /// What comes before any request, whatever its size.
    #[inline]
    pub(crate) fn admit(&self, thread: &Thread) -> Result<(), Refusal> {
        fork::leave_parents_segment();
        if thread.is_calling_out(self) || self.host.is_some_and(|it| thread.is_calling_out(it)) {
            return Err(Cause::Reentrant.into());
        }
        if self.is_closed() {
            return Err(Cause::Closed.into());
        }
        thread.expect_to_stay();
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn allocate(
        &'static self,
        thread: &Thread,
        request: Request,
    ) -> Result<Block, Refusal> {
        self.admit(thread)?;
        if !self.could_ever_grant(request) {
            return Err(Cause::TooLarge.into());
        }
        match self.slab_class(request) {
            Some(class) => {
                let address = self.allocate_small(thread, class, request)?;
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
        let Some(mut cache) = thread.enter_cache(self) else {
            let mut one = [0];
            return (source(0, &mut one) == 1).then_some(one[0]);
        };
        self.refill(&mut cache, class, source);
        cache.bins().of(class).pop()
    }

    #[inline]
    fn refill(
        &self,
        cache: &mut Entered,
        class: Class,
        source: impl FnOnce(usize, &mut [usize]) -> usize,
    ) {
        let shard = cache.shard();
        if cache.bins().of(class).len() == 0 {
            let mut bin = cache.widen(self, class, doubled);
            bin.refill(bin.capacity() / 2, |slots| source(shard, slots));
        }
    }

    /// Other shards' slabs come after idle memory and before new memory.
    fn allocate_small(
        &'static self,
        thread: &Thread,
        class: Class,
        request: Request,
    ) -> Result<usize, Refusal> {
        if request.effort == Effort::Cache {
            return self.pop_small(thread, class, |_, _| 0).ok_or(Cause::Limit.into());
        }
        let own = |shard, slots: &mut [usize]| self.take_from_shard(shard, class, slots);
        if let Some(block) = self.pop_small(thread, class, own) {
            return Ok(block);
        }
        let new_slab = |effort| {
            let goal = Goal::New { bytes: class.slab_shape().bytes, align: PAGE };
            let slab = self.obtain(thread, goal, request.with(effort))?.start;
            self.start_slab(thread.cache_of(self).map_or(0, ThreadCache::shard), class, slab);
            // Now, or the very next request would take the slow path too.
            if let Some(mut cache) = thread.enter_cache(self) {
                self.refill(&mut cache, class, own);
            }
            Ok(slab)
        };
        let borrow = |kept| {
            self.pop_small(thread, class, |_, slots| self.take_from_any_shard(kept, class, slots))
        };
        if request.effort > Effort::Dirty
            && let Some(block) = new_slab(Effort::Dirty).ok().or_else(|| borrow(KEPT_SLABS))
        {
            return Ok(block);
        }
        new_slab(request.effort).or_else(|refusal: Refusal| match refusal.cause.is_shortage() {
            true => borrow(0).ok_or(refusal),
            false => Err(refusal),
        })
    }

    #[inline]
    fn allocate_span(&'static self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        let size = span_bytes(request.size);
        if let Some(class) = Class::medium(size).filter(|_| request.align <= PAGE)
            && let Some(mut cache) = thread.enter_cache(self)
        {
            let bins = cache.bins();
            if let Some(address) = bins.of(class).pop() {
                bins.medium_bytes -= size;
                return Ok(Block { address, size, nonzero: size });
            }
            cache.widen(self, class, |capacity| capacity + 1);
        }
        let goal = Goal::New { bytes: size, align: request.align.max(PAGE) };
        // With visitors, regions are released only whole, so room left for growth would be wasted.
        let wants_room = request.is_growing
            && self.role != Role::FirstTouch
            && request.align <= PAGE
            && request.effort >= Effort::Dirty
            && !self.source.is_visited();
        let roomy = wants_room.then(|| self.heap.lock().take_with_room(size)).flatten();
        let roomy = roomy.or_else(|| {
            let wants_runway = request.is_growing
                && request.is_creeping
                && request.align <= PAGE
                && !self.source.is_visited()
                && self.source.address_space_limit().is_none();
            wants_runway.then(|| self.obtain(thread, Goal::Runway { bytes: size }, request).ok())?
        });
        let span = roomy.map_or_else(|| self.obtain(thread, goal, request), Ok)?;
        Tag::new(self.key, Class::medium(size)).put_on(span.start);
        Ok(Block { address: span.start, size, nonzero: span.nonzero })
    }

    fn free_small(&self, cache: Option<Entered>, class: Class, address: usize) -> bool {
        misuse::small::take_back(address);
        let Some(mut cache) = cache else {
            self.return_to_slabs(class, &[address]);
            return true;
        };
        if cache.bins().of(class).push(address) || cache.widen(self, class, doubled).push(address) {
            return false;
        }
        let shard = cache.shard();
        let mut bin = cache.bins().of(class);
        bin.spill(bin.capacity() / 2, |blocks| self.return_batch(shard, class, blocks));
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
        self.note_return(&heap);
    }

    /// Returns whether memory got past the thread's cache to the node.
    #[inline]
    pub(crate) fn free(&'static self, thread: &Thread, block: LiveBlock) -> bool {
        debug_assert!(std::ptr::eq(self, block.pool));
        let wants_cache = block.may_be_cached && block.class.is_some();
        self.source.restore_settings(Extent { start: block.address, len: block.size });
        let is_stale = self.role == Role::FirstTouch && !self.keeps_as_scratch(thread, &block);
        thread.spill.end_if_from(self);
        let cache = if wants_cache { thread.enter_cache(self) } else { None };
        let reached_node = match block.class {
            Some(class) if class.is_small() => self.free_small(cache, class, block.address),
            _ => self.free_span(cache, &block),
        };
        if is_stale {
            self.purge(thread, Purge::Everything);
        }
        if block.size >= ALWAYS_MAPPED {
            self.release_vast_block(thread, block.size);
        }
        self.release_unwanted(thread);
        reached_node
    }

    /// Makes a block hold `request.size` bytes where it is, and returns whether it could.
    pub(crate) fn resize(
        &'static self,
        thread: &Thread,
        block: &mut LiveBlock,
        request: Request,
    ) -> bool {
        debug_assert!(std::ptr::eq(self, block.pool));
        if block.is_small() || request.size > self.source.largest_request().max(block.size) {
            return false;
        }
        let (start, bytes) = (block.address, span_bytes(request.size));
        if bytes < block.size {
            self.source.restore_settings(Extent::between(start + bytes, start + block.size));
            let mut heap = self.heap.lock();
            heap.give_back(start, bytes, now_millis());
            self.note_return(&heap);
            drop(heap);
            if self.role == Role::FirstTouch {
                self.purge(thread, Purge::Everything);
            }
            self.release_unwanted(thread);
        } else if bytes > block.size
            && (thread.is_calling_out(self)
                || self.obtain(thread, Goal::Extend { start, bytes }, request).is_err())
        {
            return false;
        }
        (block.size, block.class) = (bytes, Class::medium(bytes));
        Tag::of(start).with_class(block.class).put_on(start);
        true
    }
}

fn doubled(capacity: usize) -> usize {
    (2 * capacity).max(2)
}
