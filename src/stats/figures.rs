//! A node's figures as users see them. Relaxed throughout: they publish no other memory.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Counters, LastRefusal, Totals};
use crate::types::{AllocError, NodeId};

/// One node's watermarks and counters at one moment.
///
/// Sizes are granted sizes. Every figure but the peak of live bytes is exact while no thread is
/// in the middle of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    node: NodeId,
    limit: Option<usize>,
    live: usize,
    peak: usize,
    held: usize,
    held_peak: usize,
    largest_block: usize,
    totals: Totals,
    failures: u64,
    waiters: usize,
    waits: u64,
    wait_nanos: u64,
    spills_out: u64,
    spills_in: u64,
    last_refusal: Option<LastRefusal>,
}

impl Stats {
    /// What another process's counters say. Live bytes lack what threads have not published.
    pub(crate) fn from_outside(counters: &Counters, node: NodeId) -> Self {
        let held = counters.held.load(Relaxed);
        let live = (counters.published_live.load(Relaxed).max(0) as usize).min(held);
        Self::from_parts(counters, node, counters.limit(), Totals::shared(counters), [live, held])
    }

    /// For a closed pool, whose watermarks and limit no longer bear on the node.
    pub(crate) fn without_history(self) -> Self {
        Self { peak: self.live, held_peak: self.held, limit: Some(self.held), ..self }
    }

    /// Two pools of one node as one. The peaks may have come at different times.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            node: self.node,
            limit: self.limit.zip(other.limit).map(|(a, b)| a.saturating_add(b)),
            live: self.live.saturating_add(other.live),
            peak: self.peak.saturating_add(other.peak),
            held: self.held.saturating_add(other.held),
            held_peak: self.held_peak.saturating_add(other.held_peak),
            largest_block: self.largest_block.max(other.largest_block),
            totals: self.totals.plus(other.totals),
            failures: self.failures.saturating_add(other.failures),
            waiters: self.waiters.saturating_add(other.waiters),
            waits: self.waits.saturating_add(other.waits),
            wait_nanos: self.wait_nanos.saturating_add(other.wait_nanos),
            spills_out: self.spills_out.saturating_add(other.spills_out),
            spills_in: self.spills_in.saturating_add(other.spills_in),
            last_refusal: LastRefusal::latest([self.last_refusal, other.last_refusal]),
        }
    }

    pub(crate) fn from_parts(
        counters: &Counters,
        node: NodeId,
        limit: Option<usize>,
        totals: Totals,
        [live, held]: [usize; 2],
    ) -> Self {
        let held_peak = counters.held_peak.load(Relaxed).max(held);
        Self {
            node,
            limit,
            live,
            peak: counters.peak.load(Relaxed).clamp(live, held_peak),
            held,
            held_peak,
            largest_block: counters.largest_block.load(Relaxed),
            totals,
            failures: counters.failures.load(Relaxed),
            waiters: counters.waiters.load(Relaxed),
            waits: counters.waits.load(Relaxed),
            wait_nanos: counters.wait_nanos.load(Relaxed),
            spills_out: counters.spills_out.load(Relaxed),
            spills_in: counters.spills_in.load(Relaxed),
            last_refusal: LastRefusal::read(counters),
        }
    }

    /// The node that these figures are about.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// The limit on [`held_bytes`](Self::held_bytes), if there is one.
    pub fn limit_bytes(&self) -> Option<usize> {
        self.limit
    }

    /// Bytes that callers hold.
    pub fn live_bytes(&self) -> usize {
        self.live
    }

    /// The high watermark of live bytes, right to within 256 KiB for each thread.
    pub fn peak_bytes(&self) -> usize {
        self.peak
    }

    /// Bytes that the pool has committed, in use or not.
    pub fn held_bytes(&self) -> usize {
        self.held
    }

    /// The high watermark of held bytes.
    pub fn held_peak_bytes(&self) -> usize {
        self.held_peak
    }

    /// All bytes ever granted, growth in place included.
    pub fn total_bytes(&self) -> u64 {
        self.totals.allocated_bytes
    }

    /// Blocks ever granted.
    pub fn allocations(&self) -> u64 {
        self.totals.allocations
    }

    /// Blocks ever freed.
    pub fn frees(&self) -> u64 {
        self.totals.frees
    }

    /// Frees by threads that were running on another node.
    pub fn remote_frees(&self) -> u64 {
        self.totals.remote_frees
    }

    /// The largest block ever granted. Resetting the peaks does not change it.
    pub fn largest_block_bytes(&self) -> usize {
        self.largest_block
    }

    /// Requests that ended in an error, however often they were tried.
    pub fn failures(&self) -> u64 {
        self.failures
    }

    /// The latest of those failures, with the node's figures at that moment.
    pub fn last_refusal(&self) -> Option<AllocError> {
        self.last_refusal.map(LastRefusal::into_error)
    }

    /// Requests that are waiting now.
    pub fn waiters(&self) -> usize {
        self.waiters
    }

    /// Requests that have ever had to wait.
    pub fn waits(&self) -> u64 {
        self.waits
    }

    /// The time that all requests together have spent waiting.
    pub fn wait_time(&self) -> Duration {
        Duration::from_nanos(self.wait_nanos)
    }

    /// Requests to this node that another node served.
    pub fn spills_out(&self) -> u64 {
        self.spills_out
    }

    /// Requests to other nodes that this node served.
    pub fn spills_in(&self) -> u64 {
        self.spills_in
    }
}
