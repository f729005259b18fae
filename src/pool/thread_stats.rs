//! What one thread has allocated from and freed to one pool.
//!
//! Only the owner writes, with plain loads and stores; readers add the thread stats up. Relaxed but
//! for the version: these are figures, and no other memory is published through them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{
    AtomicBool, AtomicI64, AtomicIsize, AtomicU32, AtomicU64, AtomicUsize, fence,
};
use std::time::Duration;

use super::sampling::Countdown;
use crate::os::process;
use crate::stats::{Counters, Totals, publish, raise};
use crate::types::KIB;

/// A thread's unpublished balance stays below this.
pub(crate) const BALANCE_BOUND: usize = 256 * KIB;
/// The most that a thread allocates before it looks again which node it is on, and at the clock.
const BETWEEN_LOOKS: usize = 128 * KIB;
/// What a tiny block takes of an allowance while memory idles, so that decay comes round after 128 of
/// them even if the thread has suddenly slowed down.
const LEAST_COST: usize = KIB;
/// The same while there is little to give back.
const LEAST_LAX_COST: usize = 64;
pub(super) const MOST_PACE: u8 = (BETWEEN_LOOKS / LEAST_COST).ilog2() as u8;
/// Each is enough for all that fits into an allowance.
const COUNT_BITS: u32 = 16;
const BYTES_BITS: u32 = 24;
/// Added to an allowance, makes the plain fast path take it for spent. That is how a thread inside an
/// account is sent to the fast path that charges blocks, at no cost to other threads.
const DIVERTED: i64 = -1 << 62;
/// Set in what is left of an allowance that was too small, whether diverted or not.
const OVERDRAWN: i64 = 1 << 61;
/// An owner that a fork left behind in mid-change never finishes it.
const MOST_REREADS: u32 = 1000;

/// One block of some size, in the form that counts it in one subtraction. From the top: its cost, its
/// bytes, and itself.
#[derive(Clone, Copy)]
pub(crate) struct Charge(i64);

impl Charge {
    pub(super) const fn of(size: usize, is_wary: bool) -> Self {
        let least = if is_wary { LEAST_COST } else { LEAST_LAX_COST };
        let cost = if size < least { least } else { size };
        Self(((cost << BYTES_BITS | size) << COUNT_BITS | 1) as i64)
    }

    #[inline(always)]
    pub(super) fn size(self) -> usize {
        (self.0 as usize >> COUNT_BITS) % (1 << BYTES_BITS)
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

    /// As [`after`](Self::after), whether the flow is diverted or not.
    #[inline(always)]
    pub(super) fn after_diverted(&self, charge: Charge) -> Option<Remainder> {
        let left = self.allowance.load(Relaxed).wrapping_sub(charge.0);
        (left & OVERDRAWN == 0).then_some(Remainder(left))
    }

    /// Readers look only at the lower bits, and so see no change.
    #[inline]
    pub(super) fn divert(&self, is_diverted: bool) {
        let plain = self.allowance.load(Relaxed) & !DIVERTED;
        self.allowance.store(if is_diverted { plain | DIVERTED } else { plain }, Relaxed);
    }

    pub(super) fn bytes(&self) -> u64 {
        self.read().0
    }

    #[inline(always)]
    pub(crate) fn settle(&self, remainder: Remainder) {
        self.allowance.store(remainder.0, Relaxed);
    }

    /// Returns whether a checkpoint must follow.
    #[inline]
    pub(crate) fn add(&self, size: usize, blocks: u64) -> bool {
        if blocks == 1
            && size < BALANCE_BOUND
            && let Some(remainder) = self.after_diverted(Charge::of(size, true))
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
        let spent = self.allowed.load(Relaxed).wrapping_sub(self.allowance.load(Relaxed));
        let bytes = self.bytes.load(Relaxed).wrapping_add(Charge(spent).size() as u64);
        (bytes, self.blocks.load(Relaxed).wrapping_add(spent as u64 % (1 << COUNT_BITS)))
    }

    #[inline]
    fn restart(&self, (bytes, blocks): (u64, u64), allowed_cost: usize) {
        let allowance = (allowed_cost as i64) << (BYTES_BITS + COUNT_BITS);
        self.bytes.store(bytes, Relaxed);
        self.blocks.store(blocks, Relaxed);
        self.allowed.store(allowance, Relaxed);
        self.allowance.store(allowance, Relaxed);
    }
}

/// Spills that the fast path has served, until they are moved to the node's counter.
pub(super) struct Spills {
    counted: AtomicU64,
    /// Belongs to whoever has the pool's lock on its caches.
    moved: AtomicU64,
}

impl Spills {
    const fn new() -> Self {
        Self { counted: AtomicU64::new(0), moved: AtomicU64::new(0) }
    }

    #[inline(always)]
    pub(super) fn count(&self) {
        self.counted.store(self.counted.load(Relaxed).wrapping_add(1), Relaxed);
    }

    fn move_to(&self, counter: &AtomicU64) {
        let (counted, moved) = (self.counted.load(Relaxed), self.moved.load(Relaxed));
        if counted != moved {
            self.moved.store(counted, Relaxed);
            counter.fetch_add(counted.wrapping_sub(moved), Relaxed);
        }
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
    pub(super) spills_out: Spills,
    pub(super) spills_in: Spills,
    pub(super) countdown: Countdown,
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
            spills_out: Spills::new(),
            spills_in: Spills::new(),
            countdown: Countdown::new(),
        }
    }

    #[inline]
    pub(crate) fn balance(&self) -> isize {
        let live = self.allocated.read().0.wrapping_sub(self.freed.read().0);
        (live as isize).wrapping_sub(self.published.load(Relaxed))
    }

    /// Publishes a balance that could otherwise reach the bound before the next checkpoint.
    #[inline]
    pub(super) fn pass_checkpoint(&self, counters: &Counters, pace: u8, is_charging: bool) {
        let (allocated, freed) = (self.allocated.read(), self.freed.read());
        let live = allocated.0.wrapping_sub(freed.0) as isize;
        let mut balance = live.wrapping_sub(self.published.load(Relaxed));
        if balance.unsigned_abs() >= BALANCE_BOUND - BETWEEN_LOOKS {
            self.publish(counters, std::mem::take(&mut balance));
        }
        let stretch = LEAST_COST << pace;
        let until_sample = self.countdown.room(allocated.0);
        self.change(|| {
            self.allocated.restart(allocated, stretch.min(until_sample));
            if is_charging {
                self.allocated.divert(true);
            }
            self.freed.restart(freed, (2 * stretch).min(BALANCE_BOUND - balance.unsigned_abs()));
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

    /// The fence pairs with the one in `try_totals`, and the Release with its first load.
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

    /// From any thread that has the pool's lock on its caches.
    pub(super) fn report_spills(&self, counters: &Counters) {
        self.spills_out.move_to(&counters.spills_out);
        self.spills_in.move_to(&counters.spills_in);
    }

    /// From any thread. `None` if the owner is changing them.
    pub(super) fn try_totals(&self) -> Option<Totals> {
        let version = self.version.load(Acquire);
        let totals = self.read();
        fence(Acquire);
        (version.is_multiple_of(2) && self.version.load(Relaxed) == version).then_some(totals)
    }

    /// From any thread.
    pub(super) fn totals(&self) -> Totals {
        for reread in 0..MOST_REREADS {
            if let Some(totals) = self.try_totals() {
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
        self.report_spills(counters);
        self.change(|| {
            self.allocated.restart((0, 0), 0);
            self.freed.restart((0, 0), 0);
            self.is_away.store(false, Relaxed);
            self.settled.store(0, Relaxed);
        });
        self.published.store(0, Relaxed);
        self.countdown.stop();
        self.largest_block.store(0, Relaxed);
    }
}
