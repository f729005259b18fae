//! Turns a request's final failure into an error with the node's figures, and counts it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::tracking;
use crate::budget::accounts::Shortfall;
use crate::pool::{Pool, Thread};
use crate::stats::{Counters, LastRefusal};
use crate::trace;
use crate::types::{AllocError, Cause, PoolFigures, Refusal};

/// A failure that is not counted yet, because something else may still be tried.
pub(crate) struct Refused {
    pub(crate) pool: &'static Pool,
    pub(crate) size: usize,
    pub(crate) refusal: Refusal,
    pub(crate) waited: Duration,
}

impl Refused {
    pub(crate) fn new(pool: &'static Pool, size: usize, refusal: impl Into<Refusal>) -> Self {
        Self { pool, size, refusal: refusal.into(), waited: Duration::ZERO }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn into_error(self) -> AllocError {
        let Self { pool, size, mut refusal, waited } = self;
        let node = pool.budget().root();
        if refusal.cause == Cause::Account {
            return refused_by_account(pool, size, refusal, waited);
        }
        let (live, held) = (tracking::live_bytes(node.meter(), pool.threads()), node.charged());
        // Memory that is left to first touch counts against the limit too.
        let live = live + held.saturating_sub(node.meter().held());
        let limit = match refusal.cause {
            Cause::TooLarge => Some(pool.budget().lowest_limit()).filter(|&it| it != usize::MAX),
            _ => node.own_limit(),
        };
        if let (Cause::Limit, Some(limit)) = (refusal.cause, limit) {
            // A little is always lost to the ends of slabs, and that is no cause worth naming.
            if limit.saturating_sub(live) >= size.saturating_add(limit / 8) {
                refusal.cause = Cause::Fragmentation;
            }
        }
        let largest_free = pool.largest_free();
        let figures = PoolFigures { node: pool.node(), limit, live, held, largest_free };
        let error = AllocError::in_pool(refusal, size, figures, waited);
        node.counters().failures.fetch_add(1, Relaxed);
        record(node.counters(), &error);
        if !waited.is_zero() {
            trace::wait(node.counters(), size, waited);
        }
        error
    }
}

fn record(counters: &Counters, error: &AllocError) {
    LastRefusal::record(counters, error);
    trace::failure(counters, error);
    trace::samples::note_refusal();
}

/// The node has not failed, so it is not counted there. It is recorded for a caller that gets only a
/// null pointer.
fn refused_by_account(pool: &Pool, size: usize, refusal: Refusal, waited: Duration) -> AllocError {
    let (thread, node) = (Thread::current(), pool.budget().root());
    let Shortfall { limit, live } = thread.charging.shortfall.get();
    let figures = PoolFigures {
        node: pool.node(),
        limit: Some(limit),
        live,
        held: node.charged(),
        largest_free: pool.largest_free(),
    };
    let error = AllocError::in_pool(refusal, size, figures, waited);
    if thread.is_refusing() {
        record(node.counters(), &error);
    }
    error
}
