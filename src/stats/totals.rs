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
        for (sum, total) in counters.sums.iter().zip(self.to_array()) {
            sum.fetch_max(total, Relaxed);
        }
    }

    /// The most that can be known from the counters alone.
    pub(crate) fn shared(counters: &Counters) -> Self {
        let sums = Self::from_array(counters.sums.each_ref().map(|sum| sum.load(Relaxed)));
        sums.pairwise(Self::retired(counters), u64::max)
    }

    pub(crate) fn to_array(self) -> [u64; 5] {
        [self.allocated_bytes, self.freed_bytes, self.allocations, self.frees, self.remote_frees]
    }

    pub(crate) fn from_array(totals: [u64; 5]) -> Self {
        let [allocated_bytes, freed_bytes, allocations, frees, remote_frees] = totals;
        Self { allocated_bytes, freed_bytes, allocations, frees, remote_frees }
    }

    fn pairwise(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let (these, those) = (self.to_array(), other.to_array());
        Self::from_array(std::array::from_fn(|index| combine(these[index], those[index])))
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        self.pairwise(other, u64::wrapping_add)
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        self.pairwise(other, u64::wrapping_sub)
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
