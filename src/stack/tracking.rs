//! Counts a node's blocks in each thread's own stats, so that the fast path shares nothing.

use std::sync::atomic::Ordering::Relaxed;

use crate::pool::{
    Block, CachedLayer, Class, Effort, Entered, Layer, LiveBlock, Pool, Request, Thread, Totals,
    publish,
};
use crate::stats::{Counters, raise};
use crate::types::Refusal;

/// Counts on the node itself, without a thread's stats.
pub(super) fn publish_gain(counters: &Counters, bytes: usize, blocks: u64, block_size: usize) {
    raise(&counters.largest_block, block_size);
    let (allocated_bytes, allocations) = (bytes as u64, blocks);
    Totals { allocated_bytes, allocations, ..Totals::default() }.retire(counters);
    publish(counters, bytes as isize);
}

pub(super) fn publish_loss(counters: &Counters, bytes: usize, blocks: u64, is_away: bool) {
    let (freed_bytes, remote_frees) = (bytes as u64, if is_away { blocks } else { 0 });
    Totals { freed_bytes, frees: blocks, remote_frees, ..Totals::default() }.retire(counters);
    publish(counters, -(bytes as isize));
}

pub(crate) struct Tracking<L>(pub(crate) L);

impl<L: Layer> Tracking<L> {
    /// Counts `bytes` more as live, in a block that now has `block_size`. Returns whether upkeep
    /// is due.
    #[inline]
    pub(super) fn count_gain(
        &self,
        thread: &Thread,
        bytes: usize,
        blocks: u64,
        block_size: usize,
    ) -> bool {
        let counters = self.pool().counters();
        let Some(stats) = thread.stats_of(self.pool()) else {
            publish_gain(counters, bytes, blocks, block_size);
            return false;
        };
        // The first block of each size comes this way, so the fast path need not look.
        stats.note_block(counters, block_size);
        let is_due = stats.allocated.add(bytes, blocks);
        if is_due {
            stats.pass_checkpoint(counters, block_size);
        }
        // Without other writers this costs nothing, and makes the peak exact for large blocks.
        if self.pool().threads() == 1 {
            let live = counters.published_live.load(Relaxed).wrapping_add(stats.balance());
            raise(&counters.peak, live.max(0) as usize);
        }
        is_due
    }

    #[inline]
    pub(super) fn count_loss(&self, thread: &Thread, bytes: usize, blocks: u64) -> bool {
        let counters = self.pool().counters();
        let is_away = thread.home() != self.pool().node();
        let Some(stats) = thread.stats_of(self.pool()) else {
            publish_loss(counters, bytes, blocks, is_away);
            return false;
        };
        let is_due = stats.freed.add(bytes, blocks);
        if is_due {
            stats.pass_checkpoint(counters, bytes);
        }
        is_due
    }
}

impl<L: Layer> Layer for Tracking<L> {
    #[inline(always)]
    fn pool(&self) -> &'static Pool {
        self.0.pool()
    }

    #[inline]
    fn allocate(&self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        let block = self.0.allocate(thread, request)?;
        if self.count_gain(thread, block.size(), 1, block.size()) {
            thread.upkeep();
        }
        Ok(block)
    }

    #[inline]
    fn free(&self, thread: &Thread, block: LiveBlock) -> bool {
        // Counted first: once freed, the memory can be another thread's, and would count twice.
        let is_upkeep_due = self.count_loss(thread, block.size(), 1);
        let reached_node = self.0.free(thread, block);
        if is_upkeep_due {
            thread.upkeep();
        }
        reached_node
    }

    fn resize(&self, thread: &Thread, block: &mut LiveBlock, size: usize, effort: Effort) -> bool {
        let before = block.size();
        let resized = self.0.resize(thread, block, size, effort);
        if block.size() > before {
            self.count_gain(thread, block.size() - before, 0, block.size());
        } else if block.size() < before {
            self.count_loss(thread, before - block.size(), 0);
        }
        resized
    }
}

impl<L: CachedLayer> CachedLayer for Tracking<L> {
    #[inline(always)]
    fn take_cached(cache: &mut Entered, class: Class) -> Option<Block> {
        let allocated = &cache.stats().allocated;
        let remainder = allocated.after(cache.charge(class))?;
        let block = L::take_cached(cache, class)?;
        allocated.settle(remainder);
        Some(block)
    }

    #[inline(always)]
    unsafe fn put_cached(cache: &mut Entered, class: Class, address: usize) -> bool {
        let freed = &cache.stats().freed;
        let Some(remainder) = freed.after(cache.charge(class)) else { return false };
        // SAFETY: the caller's promise is passed on.
        let is_cached = unsafe { L::put_cached(cache, class, address) };
        if is_cached {
            freed.settle(remainder);
        }
        is_cached
    }
}
