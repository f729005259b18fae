//! Gives idle memory back as time passes, in slices so short that no call takes long.
//!
//! Threads that allocate take turns at it on their slow paths, unless there is a
//! [background](super::background) thread.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::page_heap::PageHeap;
use super::purge::Purge;
use super::size_class::{CLASSES, Class};
use super::thread_stats::{MOST_PACE, ThreadStats};
use super::{Pool, Thread, all_pools, background};
use crate::os::process;
use crate::stats::Counters;
use crate::sub_allocator::HUGE_PAGE;
use crate::types::MIB;

/// Between two looks at a thread's cache.
pub(super) const DECAY_MILLIS: u64 = 250;
/// Between two slices, while there is work left.
const GAP_MILLIS: u64 = 3;
/// No step of a slice starts later than this. One that is overdue may go on for four times as long,
/// so that a program which seldom calls is not left behind.
const SLICE_NANOS: u64 = 375_000;
/// A thread whose checkpoints are this far apart is given closer ones.
const SELDOM_MILLIS: u64 = 16;
/// Less free memory than this, or than an eighth of the pool, can wait for a late checkpoint.
const MUCH_IDLE: usize = 8 * MIB;
const MILLIS_PER_CLASS: u64 = DECAY_MILLIS / CLASSES as u64;

/// A thread's part in decay. Times are coarse milliseconds. All zeros is how it starts.
#[repr(C)]
pub(super) struct Turns {
    last_checkpoint: Cell<u64>,
    /// The classes take turns to be emptied, and the clock says whose turn it is. This was the last.
    last_turn: Cell<u64>,
    /// Each step doubles the calls between two checkpoints.
    pace: Cell<u8>,
}

impl Thread {
    /// Reads the clock, and lets the fast path of the cache that has `stats` go on for a while.
    #[inline(always)]
    pub(crate) fn pass_checkpoint(&self, stats: Option<&ThreadStats>, counters: &Counters) {
        let (turns, now) = (&self.turns, process::coarse_millis());
        let is_seldom = now.wrapping_sub(turns.last_checkpoint.replace(now)) >= SELDOM_MILLIS;
        let pace = if is_seldom { 0 } else { (turns.pace.get() + 1).min(MOST_PACE) };
        turns.pace.set(pace);
        self.spill.end_if_due(now);
        stats.inspect(|stats| stats.pass_checkpoint(counters, pace, self.account().is_some()));
    }

    /// Follows a checkpoint, once the call is otherwise done. Runs no user's code.
    #[inline]
    pub(crate) fn decay_if_due(&self, pool: &'static Pool) {
        background::nudge();
        self.set_wary(pool, pool.has_much_idle.load(Relaxed) && !background::is_running());
        let now = self.turns.last_checkpoint.get();
        if now / MILLIS_PER_CLASS != self.turns.last_turn.get() {
            self.take_turn(now);
        }
    }

    #[cold]
    fn take_turn(&self, now: u64) {
        let (turn, has_helper) = (now / MILLIS_PER_CLASS, background::is_running());
        let missed = turn.wrapping_sub(self.turns.last_turn.replace(turn));
        // A few cached blocks can pin many slabs, so even a busy thread lets go of them regularly.
        if missed != turn && !(has_helper && process::has_barrier()) {
            let is_due = |class: &Class| {
                (turn + (CLASSES - class.index()) as u64) % (CLASSES as u64) < missed
            };
            for pool in self.pools().filter(|pool| pool.takes_decay()) {
                self.flush_classes(pool, Class::all().filter(is_due));
            }
        }
        // Relaxed: it only spaces out the slices, which take the locks they need.
        static NEXT_SLICE: AtomicU64 = AtomicU64::new(0);
        let claim = |next: u64| (now >= next).then_some(now + DECAY_MILLIS);
        if !has_helper
            && let Ok(due) = NEXT_SLICE.try_update(Relaxed, Relaxed, claim)
            && slice(self, now, now - due >= 2 * MILLIS_PER_CLASS)
        {
            NEXT_SLICE.store(process::coarse_millis() + GAP_MILLIS, Relaxed);
        }
    }
}

impl Pool {
    /// Decay runs inside any allocation, where it cannot safely wake anyone, so it leaves alone a
    /// pool with waiters. They reclaim for themselves.
    pub(super) fn takes_decay(&self) -> bool {
        self.idle_delay.is_some() && !self.is_closed() && !self.has_waiters()
    }

    /// For when spans have come back to the `heap`.
    #[inline]
    pub(super) fn note_return(&self, heap: &PageHeap) {
        self.returns.store(self.returns.load(Relaxed).wrapping_add(1), Relaxed);
        self.note_idle(heap);
    }

    #[inline]
    fn note_idle(&self, heap: &PageHeap) {
        let is_much = heap.dirty.bytes() > MUCH_IDLE.max(self.source.committed() / 8);
        if is_much != self.has_much_idle.load(Relaxed) {
            self.has_much_idle.store(is_much, Relaxed);
        }
    }

    /// What visitors have registered is costly to register again, and so never decays.
    fn next_purge(&self, now: u32) -> Option<Purge> {
        let delay = self.idle_delay.filter(|_| !self.may_have_visitors())?;
        Some(Purge::Idle { now, delay, least_kept: HUGE_PAGE.max(self.idle_bytes_to_keep(0)) })
    }

    /// Returns whether time ran out first.
    fn purge_until(&'static self, thread: &Thread, now: u64, deadline: u64) -> bool {
        let Some(purge) = self.next_purge(now as u32).filter(|_| self.takes_decay()) else {
            return false;
        };
        let mut has_purged = false;
        while self.purge(thread, purge) > 0 {
            if process::nanos() >= deadline {
                return true;
            }
            has_purged = true;
        }
        if self.has_much_idle.load(Relaxed) {
            self.note_idle(&self.heap.lock());
        }
        if has_purged && self.source.is_space_scarce() {
            self.release_reservations();
        }
        self.release_unwanted(thread);
        false
    }
}

fn open_pools() -> impl Iterator<Item = &'static Pool> {
    all_pools().filter(|pool| !pool.is_closed())
}

/// Looks after every pool for a moment, and returns whether another slice should follow soon.
pub(super) fn slice(thread: &Thread, now: u64, is_overdue: bool) -> bool {
    let deadline = process::nanos() + SLICE_NANOS + 3 * SLICE_NANOS * u64::from(is_overdue);
    let has_caches_left = open_pools().fold(false, |any, it| it.review_caches(thread, now) | any);
    open_pools().any(|pool| pool.purge_until(thread, now, deadline)) || has_caches_left
}

/// Whether anything could decay if the program made no further call.
pub(super) fn has_work() -> bool {
    // In the order in which memory moves, so that none slips between two of the questions.
    open_pools().filter(|pool| pool.idle_delay.is_some()).any(|pool| {
        (pool.has_stocked_caches() && process::has_barrier())
            || pool.has_stashes()
            || pool.next_purge(0).is_some_and(|purge| pool.could_purge_in_time(purge))
    })
}
