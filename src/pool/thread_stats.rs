//! What one thread has allocated from and freed to one pool.
//!
//! Only the owner writes, with plain loads and stores; readers add the thread stats up. Relaxed but
//! for the version: these are figures, and no other memory is published through them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{
    AtomicBool, AtomicI64, AtomicIsize, AtomicU32, AtomicU64, AtomicUsize, fence,
};
use std::time::Duration;

use crate::os::process;
use crate::stats::{Counters, Totals, publish, raise};
use crate::types::KIB;

/// A thread's unpublished balance stays below this.
pub(crate) const BALANCE_BOUND: usize = 256 * KIB;
/// The most that a thread allocates before it looks again which node it is on.
const BETWEEN_LOOKS: usize = 128 * KIB;
/// Enough for all the blocks that fit into an allowance.
const COUNT_BITS: u32 = 16;
/// An owner that a fork left behind in mid-change never finishes it.
const MOST_REREADS: u32 = 1000;

/// One block of some size, in the form that counts its bytes and itself in one subtraction.
#[derive(Clone, Copy)]
pub(crate) struct Charge(i64);

impl Charge {
    pub(super) const fn of(size: usize) -> Self {
        Self(((size as i64) << COUNT_BITS) + 1)
    }

    #[inline(always)]
    pub(super) fn size(self) -> usize {
        (self.0 >> COUNT_BITS) as usize
    }
}

/// What is left of an allowance after a charge that is not yet final.
pub(crate) struct Remainder(i64);

/// Allocations, or frees.
#[repr(C)]
pub(crate) struct Flow {
    /// What the fast path may still spend before the next checkpoint.
    allowance: AtomicI64,
    allowed: AtomicI64,
    /// These two leave out what has been spent of the allowance.
    bytes: AtomicU64,
    blocks: AtomicU64,
}

impl Flow {
    const fn new() -> Self {
        let (allowance, allowed) = (AtomicI64::new(0), AtomicI64::new(0));
        Self { allowance, allowed, bytes: AtomicU64::new(0), blocks: AtomicU64::new(0) }
    }

    /// `None` if a checkpoint must come first.
    #[inline(always)]
    pub(crate) fn after(&self, charge: Charge) -> Option<Remainder> {
        let left = self.allowance.load(Relaxed).wrapping_sub(charge.0);
        (left >= 0).then_some(Remainder(left))
    }

    #[inline(always)]
    pub(crate) fn settle(&self, remainder: Remainder) {
        self.allowance.store(remainder.0, Relaxed);
    }

    /// Returns whether a checkpoint must follow.
    #[inline]
    pub(crate) fn add(&self, size: usize, blocks: u64) -> bool {
        if blocks == 1
            && let Some(remainder) = self.after(Charge::of(size))
        {
            self.settle(remainder);
            return false;
        }
        self.bytes.store(self.bytes.load(Relaxed).wrapping_add(size as u64), Relaxed);
        self.blocks.store(self.blocks.load(Relaxed).wrapping_add(blocks), Relaxed);
        true
    }

    /// All the bytes and blocks so far.
    #[inline]
    fn read(&self) -> (u64, u64) {
        let spent = self.allowed.load(Relaxed).wrapping_sub(self.allowance.load(Relaxed)) as u64;
        let bytes = self.bytes.load(Relaxed).wrapping_add(spent >> COUNT_BITS);
        (bytes, self.blocks.load(Relaxed).wrapping_add(spent % (1 << COUNT_BITS)))
    }

    #[inline]
    fn restart(&self, (bytes, blocks): (u64, u64), allowed_bytes: usize) {
        let allowance = (allowed_bytes as i64) << COUNT_BITS;
        self.bytes.store(bytes, Relaxed);
        self.blocks.store(blocks, Relaxed);
        self.allowed.store(allowance, Relaxed);
        self.allowance.store(allowance, Relaxed);
    }
}

#[repr(C)]
pub(crate) struct ThreadStats {
    pub(crate) allocated: Flow,
    pub(crate) freed: Flow,
    /// How much of the live bytes the node's counter knows of.
    published: AtomicIsize,
    /// Frees from another node are not counted one by one. While the thread is away, they are
    /// all its frees but `settled`; while it is at the pool's node, they are `settled`.
    is_away: AtomicBool,
    settled: AtomicU64,
    largest_block: AtomicUsize,
    /// Odd while several fields change together: a sequence lock.
    version: AtomicU32,
}

impl ThreadStats {
    pub(super) const fn new() -> Self {
        Self {
            allocated: Flow::new(),
            freed: Flow::new(),
            published: AtomicIsize::new(0),
            is_away: AtomicBool::new(false),
            settled: AtomicU64::new(0),
            largest_block: AtomicUsize::new(0),
            version: AtomicU32::new(0),
        }
    }

    #[inline]
    pub(crate) fn balance(&self) -> isize {
        let live = self.allocated.read().0.wrapping_sub(self.freed.read().0);
        (live as isize).wrapping_sub(self.published.load(Relaxed))
    }

    /// Publishes a balance that is near the bound, and lets the fast path run until it could
    /// reach it. With tiny blocks it runs for less, so that decay still comes round.
    #[inline]
    pub(crate) fn pass_checkpoint(&self, counters: &Counters, block_size: usize) {
        let mut unpublished = self.balance().unsigned_abs();
        if unpublished >= BALANCE_BOUND * 7 / 8 {
            self.publish(counters, self.balance());
            unpublished = 0;
        }
        let stretch = block_size.saturating_mul(1024).min(BALANCE_BOUND - 1 - unpublished);
        self.change(|| {
            self.allocated.restart(self.allocated.read(), stretch.min(BETWEEN_LOOKS));
            self.freed.restart(self.freed.read(), stretch);
        });
    }

    /// Leaves the node's counter, which other threads write, unread unless the block is news here.
    #[inline]
    pub(crate) fn note_block(&self, counters: &Counters, size: usize) {
        if size > self.largest_block.load(Relaxed) {
            self.largest_block.store(size, Relaxed);
            raise(&counters.largest_block, size);
        }
    }

    /// The fence pairs with the one in `totals`, and the Release with its first load.
    #[inline]
    fn change(&self, change: impl FnOnce()) {
        let odd = self.version.load(Relaxed) | 1;
        self.version.store(odd, Relaxed);
        fence(Release);
        change();
        self.version.store(odd.wrapping_add(1), Release);
    }

    fn publish(&self, counters: &Counters, balance: isize) {
        self.published.store(self.published.load(Relaxed).wrapping_add(balance), Relaxed);
        publish(counters, balance);
    }

    pub(super) fn set_away(&self, is_away: bool) {
        if self.is_away.load(Relaxed) != is_away {
            let settled = self.freed.read().1.wrapping_sub(self.settled.load(Relaxed));
            self.change(|| {
                self.settled.store(settled, Relaxed);
                self.is_away.store(is_away, Relaxed);
            });
        }
    }

    /// From any thread.
    pub(super) fn totals(&self) -> Totals {
        for reread in 0..MOST_REREADS {
            let version = self.version.load(Acquire);
            let totals = self.read();
            fence(Acquire);
            if version.is_multiple_of(2) && self.version.load(Relaxed) == version {
                return totals;
            }
            if reread > 10 {
                process::nap(Duration::from_micros(50));
            }
        }
        self.read()
    }

    fn read(&self) -> Totals {
        let (allocated_bytes, allocations) = self.allocated.read();
        let (freed_bytes, frees) = self.freed.read();
        let settled = self.settled.load(Relaxed);
        let remote_frees =
            if self.is_away.load(Relaxed) { frees.wrapping_sub(settled) } else { settled };
        Totals { allocated_bytes, freed_bytes, allocations, frees, remote_frees }
    }

    /// Moves everything to the node's counters, and starts again from zero.
    pub(super) fn retire(&self, counters: &Counters) {
        self.publish(counters, self.balance());
        self.read().retire(counters);
        self.change(|| {
            self.allocated.restart((0, 0), 0);
            self.freed.restart((0, 0), 0);
            self.is_away.store(false, Relaxed);
            self.settled.store(0, Relaxed);
        });
        self.published.store(0, Relaxed);
        self.largest_block.store(0, Relaxed);
    }
}
