//! Counts and logs blocks. Each thread counts in its own stats, so that the fast path shares
//! nothing, and readers add those up. Relaxed throughout: figures publish no other memory.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use super::sampling::{self, Candidate};
use crate::budget::accounts::Record;
use crate::pool::{self, BALANCE_BOUND, Pool, Thread};
use crate::stats::{Meter, Stats, Totals, publish, raise};
use crate::trace;
use crate::types::NodeId;

/// For a block that has just been granted. Returns whether it is time to think of decay.
#[inline]
pub(crate) fn count_block(
    pool: &'static Pool,
    thread: &Thread,
    address: usize,
    size: usize,
    account: Option<&'static Record>,
) -> bool {
    let is_due = count_gain(pool, thread, size, size, Some(Candidate { address, size, account }));
    trace::allocated(pool, address, size, account);
    is_due
}

/// For a block that is about to be freed. Returns whether it is time to think of decay.
#[inline]
pub(super) fn uncount_block(
    pool: &'static Pool,
    thread: &Thread,
    address: usize,
    size: usize,
) -> bool {
    trace::freed(pool, address, size);
    count_loss(pool, thread, size, 1)
}

/// For a mapping of its own. No tag says whether it was sampled, so the samples are always asked.
pub(crate) fn uncount_mapping(pool: &'static Pool, thread: &Thread, address: usize, size: usize) {
    uncount_block(pool, thread, address, size);
    trace::samples::forget(address);
}

/// Returns whether it is time to think of decay.
pub(super) fn count_resize(
    pool: &'static Pool,
    thread: &Thread,
    address: usize,
    from: usize,
    to: usize,
    account: Option<&'static Record>,
) -> bool {
    let is_due = match to.cmp(&from) {
        std::cmp::Ordering::Greater => count_gain(pool, thread, to - from, to, None),
        std::cmp::Ordering::Less => count_loss(pool, thread, from - to, 0),
        std::cmp::Ordering::Equal => return false,
    };
    sampling::consider(pool, thread, None, Candidate { address, size: to, account });
    trace::resized(pool, address, to, account);
    is_due
}

/// Counts `bytes` more as live, in a block that now has `block_size`, and that may be `new`.
#[inline]
fn count_gain(
    pool: &'static Pool,
    thread: &Thread,
    bytes: usize,
    block_size: usize,
    new: Option<Candidate>,
) -> bool {
    let (counters, blocks) = (pool.counters(), u64::from(new.is_some()));
    let Some(stats) = thread.stats_of(pool) else {
        raise(&counters.largest_block, block_size);
        let (allocated_bytes, allocations) = (bytes as u64, blocks);
        Totals { allocated_bytes, allocations, ..Totals::default() }.retire(counters);
        publish(counters, bytes as isize);
        new.into_iter().for_each(|block| sampling::consider(pool, thread, None, block));
        thread.pass_checkpoint(None, counters);
        return true;
    };
    // The first block of each size comes this way, so the fast path need not look.
    stats.note_block(counters, block_size);
    let is_due = stats.allocated.add(bytes, blocks);
    if is_due {
        new.into_iter().for_each(|block| sampling::consider(pool, thread, Some(stats), block));
        thread.pass_checkpoint(Some(stats), counters);
    }
    // Without other writers this costs nothing, and makes the peak exact for large blocks.
    if pool.threads() == 1 {
        let live = counters.published_live.load(Relaxed).wrapping_add(stats.balance());
        raise(&counters.peak, live.max(0) as usize);
    }
    is_due
}

#[inline]
fn count_loss(pool: &'static Pool, thread: &Thread, bytes: usize, blocks: u64) -> bool {
    let (counters, is_away) = (pool.counters(), thread.home() != pool.node());
    let Some(stats) = thread.stats_of(pool) else {
        let (freed_bytes, remote_frees) = (bytes as u64, if is_away { blocks } else { 0 });
        Totals { freed_bytes, frees: blocks, remote_frees, ..Totals::default() }.retire(counters);
        publish(counters, -(bytes as isize));
        thread.pass_checkpoint(None, counters);
        return true;
    };
    let is_due = stats.freed.add(bytes, blocks);
    if is_due {
        thread.pass_checkpoint(Some(stats), counters);
    }
    is_due
}

/// The figures of all pools that count on `meter`.
pub(crate) fn read(meter: &Meter) -> Stats {
    let counters = meter.counters();
    let (totals, threads) = pool::totals(counters);
    // Threads are read one after another while blocks pass between them. With the frees read last,
    // their sum can only fall short, so a reader never inflates the peak.
    // The fence keeps the two passes in that order. Its partner is the Release of leaving a cache.
    fence(Acquire);
    let at_least = Totals { freed_bytes: pool::totals(counters).0.freed_bytes, ..totals }.live();
    let (published, slack) = (counters.published_live.load(Relaxed), threads * BALANCE_BOUND);
    let nearest = at_least.max(published - slack as isize);
    totals.share(counters);
    let held = meter.held();
    let live = (nearest.max(0) as usize).min(held);
    raise(&counters.peak, live);
    let node = counters.identity().map_or(NodeId::new(0), |(_, node)| node);
    Stats::from_parts(counters, node, counters.limit(), totals, [live, held])
}

/// The live bytes, for a refusal. Those can come in storms, so with many threads they are added up
/// only now and then, and in between only what the threads publish is followed.
pub(super) fn live_bytes(meter: &Meter, threads: usize) -> usize {
    const FEW_THREADS: usize = 32;
    let published = || meter.counters().published_live.load(Relaxed);
    if threads > FEW_THREADS
        && let Some(unpublished) = meter.recent_unpublished()
    {
        return ((published() + unpublished).max(0) as usize).min(meter.held());
    }
    let live = read(meter).live_bytes();
    meter.note_unpublished(live as isize - published());
    live
}

pub(crate) fn reset_peaks(meter: &Meter) {
    let counters = meter.counters();
    counters.peak.store(0, Relaxed);
    counters.held_peak.store(0, Relaxed);
    raise(&counters.held_peak, meter.held());
    // Reading raises the peak to what is live now.
    read(meter);
}
