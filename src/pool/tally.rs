//! What one thread has allocated from and freed to one pool.
//!
//! Only the owner writes, with plain loads and stores; readers add the tallies up. Relaxed
//! throughout: these are figures, and no other memory is published through them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64};

use crate::sub_allocator::{Counters, raise};
use crate::vocabulary::KIB;

/// A thread's unpublished balance stays below this.
pub(crate) const BALANCE_BOUND: usize = 256 * KIB;

/// Allocations, or frees.
pub(crate) struct Flow {
    bytes: AtomicU64,
    /// The fast path may not take `bytes` past this.
    checkpoint: AtomicU64,
    blocks: AtomicU64,
}

impl Flow {
    const fn new() -> Self {
        Self { bytes: AtomicU64::new(0), checkpoint: AtomicU64::new(0), blocks: AtomicU64::new(0) }
    }

    /// What `bytes` would be after one more block, unless that passes the checkpoint.
    #[inline(always)]
    pub(crate) fn after(&self, size: usize) -> Option<u64> {
        let bytes = self.bytes.load(Relaxed).wrapping_add(size as u64);
        (bytes <= self.checkpoint.load(Relaxed)).then_some(bytes)
    }

    #[inline(always)]
    pub(crate) fn record(&self, bytes: u64, blocks: u64) {
        self.bytes.store(bytes, Relaxed);
        self.blocks.store(self.blocks.load(Relaxed).wrapping_add(blocks), Relaxed);
    }

    /// Returns whether the checkpoint was passed.
    #[inline]
    pub(crate) fn add(&self, size: usize, blocks: u64) -> bool {
        let is_due = self.after(size).is_none();
        self.record(self.bytes.load(Relaxed).wrapping_add(size as u64), blocks);
        is_due
    }

    fn allow(&self, bytes: usize) {
        self.checkpoint.store(self.bytes.load(Relaxed).wrapping_add(bytes as u64), Relaxed);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub(crate) allocated_bytes: u64,
    pub(crate) freed_bytes: u64,
    pub(crate) allocations: u64,
    pub(crate) frees: u64,
    pub(crate) remote_frees: u64,
}

impl Totals {
    /// What threads have counted outside any cache that still exists.
    pub(super) fn retired(counters: &Counters) -> Self {
        Self {
            allocated_bytes: counters.allocated_bytes.load(Relaxed),
            freed_bytes: counters.freed_bytes.load(Relaxed),
            allocations: counters.allocations.load(Relaxed),
            frees: counters.frees.load(Relaxed),
            remote_frees: counters.remote_frees.load(Relaxed),
        }
    }

    pub(crate) fn retire(&self, counters: &Counters) {
        for (counter, amount) in [
            (&counters.allocated_bytes, self.allocated_bytes),
            (&counters.freed_bytes, self.freed_bytes),
            (&counters.allocations, self.allocations),
            (&counters.frees, self.frees),
            (&counters.remote_frees, self.remote_frees),
        ] {
            if amount > 0 {
                counter.fetch_add(amount, Relaxed);
            }
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            allocated_bytes: self.allocated_bytes.wrapping_add(other.allocated_bytes),
            freed_bytes: self.freed_bytes.wrapping_add(other.freed_bytes),
            allocations: self.allocations.wrapping_add(other.allocations),
            frees: self.frees.wrapping_add(other.frees),
            remote_frees: self.remote_frees.wrapping_add(other.remote_frees),
        }
    }

    pub(crate) fn live(&self) -> isize {
        self.allocated_bytes.wrapping_sub(self.freed_bytes) as isize
    }
}

/// Adds a balance to the node's live bytes, and raises the peak to match.
pub(crate) fn publish(counters: &Counters, balance: isize) {
    let live = counters.published_live.fetch_add(balance, Relaxed).wrapping_add(balance);
    if balance > 0 {
        raise(&counters.peak, live.max(0) as usize);
    }
}

#[repr(C)]
pub(crate) struct Tally {
    pub(crate) allocated: Flow,
    pub(crate) freed: Flow,
    /// How much of the live bytes the node's counter knows of.
    published: AtomicIsize,
    /// Frees from another node are not counted one by one. While the thread is away, they are
    /// all its frees but `settled`; while it is at the pool's node, they are `settled`.
    is_away: AtomicBool,
    settled: AtomicU64,
}

impl Tally {
    pub(super) const fn new() -> Self {
        Self {
            allocated: Flow::new(),
            freed: Flow::new(),
            published: AtomicIsize::new(0),
            is_away: AtomicBool::new(false),
            settled: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn balance(&self) -> isize {
        let live = self.allocated.bytes.load(Relaxed).wrapping_sub(self.freed.bytes.load(Relaxed));
        (live as isize).wrapping_sub(self.published.load(Relaxed))
    }

    /// Publishes a balance of half the bound or more, and lets the fast path run for at most the
    /// other half. With tiny blocks it runs for less, so that upkeep still comes round.
    #[inline]
    pub(crate) fn pass_checkpoint(&self, counters: &Counters, block_size: usize) {
        let balance = self.balance();
        if balance.unsigned_abs() >= BALANCE_BOUND / 2 {
            self.publish(counters, balance);
        }
        let stretch = block_size.saturating_mul(1024).min(BALANCE_BOUND / 2);
        self.allocated.allow(stretch);
        self.freed.allow(stretch);
    }

    fn publish(&self, counters: &Counters, balance: isize) {
        self.published.store(self.published.load(Relaxed).wrapping_add(balance), Relaxed);
        publish(counters, balance);
    }

    /// Only under the pool's lock on its caches, as two fields change together.
    pub(super) fn set_away(&self, is_away: bool) {
        if self.is_away() != is_away {
            let frees = self.freed.blocks.load(Relaxed);
            self.settled.store(frees.wrapping_sub(self.settled.load(Relaxed)), Relaxed);
            self.is_away.store(is_away, Relaxed);
        }
    }

    pub(super) fn is_away(&self) -> bool {
        self.is_away.load(Relaxed)
    }

    pub(super) fn totals(&self) -> Totals {
        let (frees, settled) = (self.freed.blocks.load(Relaxed), self.settled.load(Relaxed));
        Totals {
            allocated_bytes: self.allocated.bytes.load(Relaxed),
            freed_bytes: self.freed.bytes.load(Relaxed),
            allocations: self.allocated.blocks.load(Relaxed),
            frees,
            remote_frees: if self.is_away() { frees.wrapping_sub(settled) } else { settled },
        }
    }

    /// Moves everything to the node's counters, and starts again from zero.
    pub(super) fn retire(&self, counters: &Counters) {
        self.publish(counters, self.balance());
        self.totals().retire(counters);
        for flow in [&self.allocated, &self.freed] {
            [&flow.bytes, &flow.checkpoint, &flow.blocks].iter().for_each(|n| n.store(0, Relaxed));
        }
        self.published.store(0, Relaxed);
        self.is_away.store(false, Relaxed);
        self.settled.store(0, Relaxed);
    }
}
