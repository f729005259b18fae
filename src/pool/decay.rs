//! Takes idle memory back: before a request fails, on demand, on closing, and as time passes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::cache_list::Whose;
use super::purge::Purge;
use super::{Pool, Thread, all_pools};
use crate::sub_allocator::HUGE_PAGE;
use crate::types::Cause;

pub(super) const UPKEEP_MILLIS: u64 = 250;

impl Pool {
    /// Frees what idles where growth cannot reach it, and returns whether there was anything.
    #[cold]
    pub(super) fn reclaim(&self, thread: &Thread, cause: Cause) -> bool {
        let mut found = self.empty_caches(thread, Whose::Everyone);
        for rival in all_pools().filter(|other| self.competes_with(other, cause)) {
            rival.empty_caches(thread, Whose::Everyone);
            // Another pool's visitors would run inside a call that its owner knows nothing of.
            let shares_budget = self.sub.budget().is(rival.sub.budget());
            if (shares_budget || !rival.has_visitors()) && !thread.is_calling_out(rival) {
                found |= rival.release_idle(thread);
            }
        }
        found
    }

    fn competes_with(&self, other: &Self, cause: Cause) -> bool {
        let same_machine = std::ptr::eq(self.sub.bookings(), other.sub.bookings());
        let same_supply = match cause {
            Cause::NodeFull => self.node() == other.node(),
            Cause::Cgroup | Cause::AddressSpace | Cause::MemoryLock => true,
            _ => self.sub.budget().is(other.sub.budget()),
        };
        same_machine && same_supply && !std::ptr::eq(self, other) && !other.is_closed()
    }

    /// A pool that holds nothing is not asked, because asking fixes its list of visitors, under a
    /// lock that this thread may hold.
    fn has_visitors(&self) -> bool {
        self.sub.committed() == 0 || self.sub.is_visited()
    }

    /// Gives all free memory back to the kernel, and returns how many bytes.
    pub(crate) fn trim(&self) -> usize {
        let thread = Thread::current();
        self.empty_caches(thread, Whose::Everyone);
        let purged = self.decommit_idle(thread);
        self.release_reservations();
        self.forget_retained_records();
        self.owner().memory_returned();
        purged
    }

    /// From now on allocation fails, and memory goes back to the kernel as soon as it is free.
    pub(crate) fn close(&self) {
        self.closed.store(true, Relaxed);
        self.counters().mark_closed();
        self.trim();
    }

    #[inline]
    pub(super) fn release_if_closed(&self, thread: &Thread) {
        if self.is_closed() {
            self.release_idle(thread);
        }
    }

    /// Upkeep runs inside any allocation, where it cannot safely wake anyone, so it leaves alone a
    /// pool with waiters. They reclaim for themselves.
    pub(super) fn takes_upkeep(&self) -> bool {
        self.idle_delay.is_some() && !self.is_closed() && !self.owner().has_waiters()
    }

    fn decay(&self, thread: &Thread, now: u32) {
        self.empty_caches(thread, Whose::IdleThreads);
        // What visitors have registered is costly to register again.
        if let Some(delay) = self.idle_delay.filter(|_| !self.has_visitors()) {
            let in_use = self.sub.committed().saturating_sub(self.heap.lock().dirty.bytes());
            let keep = (in_use / 16).max(HUGE_PAGE);
            self.purge(thread, Purge::Idle { now, delay, keep });
            self.release_if_closed(thread);
        }
    }
}

/// Lets one thread per period look after every pool, those whose threads are all idle included.
pub(super) fn sweep(thread: &Thread, now: u64) {
    // Relaxed: it only spaces out the sweeps, which take the locks they need.
    static LAST_SWEEP: AtomicU64 = AtomicU64::new(0);
    let is_due = |last: u64| (now >= last + UPKEEP_MILLIS).then_some(now);
    if LAST_SWEEP.try_update(Relaxed, Relaxed, is_due).is_ok() {
        for pool in all_pools().filter(|pool| !pool.is_closed()) {
            pool.totals().0.share(pool.counters());
        }
        all_pools()
            .filter(|pool| pool.takes_upkeep())
            .for_each(|pool| pool.decay(thread, now as u32));
    }
}
