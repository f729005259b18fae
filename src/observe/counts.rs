//! Counters summed over processes that come and go.
//!
//! A plain sum would fall when a worker ends, and jump when one is forked with a copy of its parent's
//! counters. Prometheus would take either for a burst of events, so only increases are added up.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::stats::{Counters, PoolKind, Totals};
use crate::types::NodeId;

/// The figures that only rise, for each kind of pool on each node.
#[derive(Clone, Debug, Default)]
pub(super) struct Counts(BTreeMap<(PoolKind, NodeId), [u64; 10]>);

fn rising(row: &Counters) -> [&AtomicU64; 10] {
    let ([a, b, c, d, e], it) = (&row.sums, row);
    [a, b, c, d, e, &it.failures, &it.waits, &it.wait_nanos, &it.spills_out, &it.spills_in]
}

impl Counts {
    /// Moves the counts out of copies of a process's rows, which keep their other figures.
    pub(super) fn take_from(rows: &[Counters]) -> Self {
        let mut counts = Self::default();
        for (row, identity) in rows.iter().filter_map(|row| Some((row, row.identity()?))) {
            Totals::shared(row).share(row);
            [
                &row.allocated_bytes,
                &row.freed_bytes,
                &row.allocations,
                &row.frees,
                &row.remote_frees,
            ]
            .into_iter()
            .for_each(|retired| retired.store(0, Relaxed));
            for (sum, count) in counts.0.entry(identity).or_default().iter_mut().zip(rising(row)) {
                *sum = sum.saturating_add(count.swap(0, Relaxed));
            }
        }
        counts
    }

    pub(super) fn add_increase(&mut self, before: &Self, now: &Self) {
        for (identity, now) in &now.0 {
            let before = before.0.get(identity).copied().unwrap_or_default();
            for (index, sum) in self.0.entry(*identity).or_default().iter_mut().enumerate() {
                *sum = sum.saturating_add(now[index].saturating_sub(before[index]));
            }
        }
    }

    /// Rows of closed pools, which have counts and nothing else.
    pub(super) fn rows(&self) -> impl Iterator<Item = Counters> {
        self.0.iter().map(|(&(kind, node), counts)| {
            let row = Counters::default();
            rising(&row).into_iter().zip(counts).for_each(|(it, &count)| it.store(count, Relaxed));
            row.identify(kind, node);
            row.mark_closed();
            row
        })
    }
}
