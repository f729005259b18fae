//! Running totals of blocks and bytes, which threads count for themselves and readers add up.

use std::sync::atomic::Ordering::Relaxed;

use super::{Counters, raise};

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
    pub(crate) fn retired(counters: &Counters) -> Self {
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

    /// Leaves a pool's totals where other processes can read them.
    pub(crate) fn share(&self, counters: &Counters) {
        let Self { allocated_bytes, freed_bytes, allocations, frees, remote_frees } = *self;
        let totals = [allocated_bytes, freed_bytes, allocations, frees, remote_frees];
        for (sum, total) in counters.sums.iter().zip(totals) {
            sum.fetch_max(total, Relaxed);
        }
    }

    /// The most that can be known from the counters alone.
    pub(crate) fn shared(counters: &Counters) -> Self {
        let (sums, retired) = (&counters.sums, Self::retired(counters));
        Self {
            allocated_bytes: sums[0].load(Relaxed).max(retired.allocated_bytes),
            freed_bytes: sums[1].load(Relaxed).max(retired.freed_bytes),
            allocations: sums[2].load(Relaxed).max(retired.allocations),
            frees: sums[3].load(Relaxed).max(retired.frees),
            remote_frees: sums[4].load(Relaxed).max(retired.remote_frees),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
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
