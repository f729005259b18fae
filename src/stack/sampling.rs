//! Hands the blocks that the countdown has chosen to the heap profiler, and takes them back.

use crate::budget::accounts::Record;
use crate::pool::{self, LiveBlock, Pool, Thread, ThreadStats};
use crate::stats::PoolKind;
use crate::trace::samples::{self, Sampled};

/// A block that has just been granted or resized.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) address: usize,
    pub(super) size: usize,
    pub(super) account: Option<&'static Record>,
}

/// With `stats`, for a block that they have just counted and that brings a checkpoint, as every chosen
/// one does. Without, by a draw of its own.
#[inline]
pub(super) fn consider(
    pool: &Pool,
    thread: &Thread,
    stats: Option<&ThreadStats>,
    block: Candidate,
) {
    let interval = pool::sample_interval();
    if interval != 0 && thread.is_sampled(stats, block.size, interval) {
        record(pool, thread, block, interval);
    }
}

#[cold]
#[inline(never)]
fn record(pool: &Pool, thread: &Thread, block: Candidate, interval: usize) {
    let (Candidate { address, size, account }, source) = (block, pool.source());
    let name = account.map(Record::name);
    let is_global =
        matches!(pool.counters().identity(), Some((PoolKind::Global | PoolKind::Unplaced, _)));
    let asked = thread.asked_node().or(Some(pool.node()).filter(|_| !is_global));
    let is_node_named = asked == Some(pool.node());
    let sample = Sampled {
        address,
        size,
        node: source.policy().map(|_| pool.node()),
        // A block that has spilled is remote from the node that it was asked of.
        asker: asked.filter(|_| !is_node_named).unwrap_or_else(|| thread.home()),
        is_node_named,
        account: name.as_ref().map_or(&[], |name| name.as_str().as_bytes()),
        interval,
    };
    // A big buffer is in no pool's pages.
    if samples::record(sample) && pool::owner(address).is_some() {
        pool.set_sampled(address, true);
    }
}

/// Before a block is freed, or after it is resized.
#[inline]
pub(super) fn forget(block: &LiveBlock) {
    if block.may_be_sampled() && (samples::forget(block.address()) || !block.is_small()) {
        block.pool().set_sampled(block.address(), false);
    }
}
