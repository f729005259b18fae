//! The slow path of every way in, round a [`Pool`]: the queue of waiters, the ladder that makes
//! room, counting, accounts, sampling and logging, pressure callbacks and `realloc`.
//!
//! It knows one pool at a time. Choosing the pool, and spilling to another, is the registry's job.

mod calls;
mod charges;
mod ladder;
mod pressure;
mod realloc;
mod refusal;
mod sampling;
pub(crate) mod tracking;
mod waiting;

pub(crate) use calls::{allocate, allocate_in_turn, check_queue, free, take};
pub(crate) use charges::{Bill, tell_of_mark};
pub(crate) use ladder::{Ladder, climb};
pub(crate) use pressure::report_crossings;
pub(crate) use realloc::{Replacement, reallocate};
pub(crate) use refusal::Refused;
pub(crate) use waiting::{wait, wait_async};

use crate::pool::{Pool, Thread};

/// Follows a change of the limit of `pool`'s node. Under a lower one, idle memory goes back at once and the
/// rest as it is freed; under a higher one, waiters are served.
pub(crate) fn apply_new_limit(pool: &'static Pool) {
    let thread = Thread::current();
    report_crossings(pool, thread);
    for pool in pool.family() {
        pool.review_medium_budget();
        if pool.budget().is_over_limit() {
            pool.empty_caches(thread);
            pool.release_unwanted(thread);
        }
        pool.wake_waiters();
    }
}
