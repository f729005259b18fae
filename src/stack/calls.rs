//! Allocating and freeing, without waiting.

use std::slice;

use super::{Bill, Ladder, charges, climb, report_crossings, tracking};
use crate::budget::accounts::Record;
use crate::pool::{Block, Effort, LiveBlock, Pool, Request, Thread, background};
use crate::types::{Cause, Refusal};

/// Stays behind requests that are waiting already.
#[inline]
pub(crate) fn allocate(
    pool: &'static Pool,
    thread: &Thread,
    request: Request,
) -> Result<Block, Refusal> {
    if pool.has_waiters() | pool.is_diverted_for_waiters() {
        return allocate_behind_waiters(pool, thread, request);
    }
    allocate_in_turn(pool, thread, request)
}

#[cold]
fn allocate_behind_waiters(
    pool: &'static Pool,
    thread: &Thread,
    request: Request,
) -> Result<Block, Refusal> {
    pool.follow_waiters();
    // What the thread has cached is no use to a waiter.
    match allocate_in_turn(pool, thread, request.with(Effort::Cache)) {
        Err(refusal) if refusal.cause.is_shortage() => {}
        outcome => return outcome,
    }
    check_queue(pool, request.size)?;
    allocate_in_turn(pool, thread, request)
}

/// Whether a request that is not queued may try now.
pub(crate) fn check_queue(pool: &Pool, size: usize) -> Result<(), Refusal> {
    if pool.budget().queues().lets_pass(size) {
        return Ok(());
    }
    let never_fits = pool.source().cgroup_limit().is_some_and(|limit| size > limit);
    Err(if never_fits { Cause::TooLarge } else { Cause::Queued }.into())
}

/// For a request that need not mind the queue.
#[inline]
pub(crate) fn allocate_in_turn(
    pool: &'static Pool,
    thread: &Thread,
    request: Request,
) -> Result<Block, Refusal> {
    if let Some(bill) = Bill::of(thread, request.payer, request.is_fallible) {
        return charges::allocate_charged(pool, thread, request, bill);
    }
    let block = take(pool, thread, request)?;
    finish(pool, thread, &block, None);
    Ok(block)
}

/// Counts a block that has been granted, and does what has fallen due by that.
#[inline(always)]
pub(super) fn finish(
    pool: &'static Pool,
    thread: &Thread,
    block: &Block,
    account: Option<&'static Record>,
) {
    if tracking::count_block(pool, thread, block.as_ptr().addr(), block.size(), account) {
        background::start_if_wanted(thread);
        thread.decay_if_due(pool);
    }
    report_crossings(pool, thread);
}

/// Gets a block, with as much effort as the request allows, and does not count it.
#[inline(always)]
pub(crate) fn take(
    pool: &'static Pool,
    thread: &Thread,
    request: Request,
) -> Result<Block, Refusal> {
    match pool.allocate(thread, request) {
        Err(refusal) if request.effort > Effort::Grow => make_room(pool, thread, request, refusal),
        outcome => outcome,
    }
}

#[cold]
#[inline(never)]
fn make_room(
    pool: &'static Pool,
    thread: &Thread,
    request: Request,
    refusal: Refusal,
) -> Result<Block, Refusal> {
    let mut ladder = Ladder::new(pool, request.size, pool.span_bytes_for(request), request.effort);
    let attempt = || pool.allocate(thread, request).map_err(|refusal| (0, refusal));
    climb(slice::from_mut(&mut ladder), thread, (0, refusal), attempt).map_err(|(_, refusal)| {
        pool.release_unwanted(thread);
        refusal
    })
}

/// Frees a block of any pool, and returns its size.
#[inline(never)]
pub(crate) fn free(mut block: LiveBlock) -> usize {
    let (pool, size, thread) = (block.pool(), block.size(), Thread::current());
    if pool.has_waiters() && pool.budget().queues().own.is_wanted(size) {
        block.skip_cache();
    }
    if block.is_watched {
        charges::credit(thread, &mut block);
    }
    // Counted first: once freed, the memory can be another thread's, and would count twice.
    let is_decay_due = tracking::uncount_block(pool, thread, block.address(), size);
    if pool.free(thread, block) {
        pool.wake_waiters();
    }
    if is_decay_due {
        thread.decay_if_due(pool);
    }
    report_crossings(pool, thread);
    size
}
