//! Reads a node's figures. Relaxed throughout: they publish no other memory.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::pool::{BALANCE_BOUND, Pool, Totals};
use crate::stats::{Counters, raise};
use crate::types::{AllocError, Cause, NodeId, PoolFigures, Refusal};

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
}

impl Stats {
    /// Not for an annex, whose figures are part of its host's.
    pub(crate) fn read(pool: &Pool) -> Self {
        let counters = pool.counters();
        let (totals, threads) = pool.totals();
        // Thread stats are read one after another while blocks pass between threads. With the frees read
        // last, their sum can only fall short, so a reader never inflates the peak.
        let at_least = Totals { freed_bytes: pool.totals().0.freed_bytes, ..totals }.live();
        let (published, slack) = (counters.published_live.load(Relaxed), threads * BALANCE_BOUND);
        let nearest = at_least.max(published - slack as isize);
        totals.share(counters);
        let held = pool.sub_allocator().budget().held();
        let live = (nearest.max(0) as usize).min(held);
        raise(&counters.peak, live);
        let limit = pool.sub_allocator().budget().limit();
        Self::from_parts(counters, pool.node(), limit, totals, [live, held])
    }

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
        }
    }

    fn from_parts(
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

pub(crate) fn reset_peaks(pool: &Pool) {
    let counters = pool.counters();
    counters.peak.store(0, Relaxed);
    counters.held_peak.store(0, Relaxed);
    raise(&counters.held_peak, counters.held.load(Relaxed));
    // Reading raises the peak to what is live now.
    Stats::read(pool);
}

/// Counts a request as failed, and attaches the figures that explain why.
#[cold]
pub(crate) fn explain(
    pool: &Pool,
    mut refusal: Refusal,
    size: usize,
    waited: Duration,
) -> AllocError {
    pool.counters().failures.fetch_add(1, Relaxed);
    let Stats { node, mut limit, live, held, .. } = Stats::read(pool.host());
    if refusal.cause == Cause::TooLarge {
        limit = pool.sub_allocator().budget().limit();
    }
    if let (Cause::Limit, Some(limit)) = (refusal.cause, limit) {
        // A little is always lost to the ends of slabs, and that is no cause worth naming.
        if limit.saturating_sub(live) >= size.saturating_add(limit / 8) {
            refusal.cause = Cause::Fragmentation;
        }
    }
    let figures = PoolFigures { node, limit, live, held, largest_free: pool.largest_free() };
    let error = AllocError::in_pool(refusal, size, figures, waited);
    crate::trace::failure(pool, &error);
    error
}
