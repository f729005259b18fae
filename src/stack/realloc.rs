//! `realloc`'s slow path, for every way in.

use super::{Bill, allocate, free, report_crossings, sampling, tracking};
use crate::budget::accounts;
use crate::pool::{
    Block, Effort, LiveBlock, Payer, Pool, Replaced, Request, SMALL_MAX, Thread, small_block_suits,
};
use crate::types::MIB;

/// Copying a smaller block costs little, however often it moves.
const LEAST_CREEPING: usize = 4 * MIB;
const STEPS_TO_CREEP: u8 = 8;

/// Where a new block would come from.
pub(crate) struct Replacement<F> {
    /// `None` if that pool has not been made yet.
    pub(crate) pool: Option<&'static Pool>,
    /// Whether a block of some other pool may get new pages there, instead of moving.
    pub(crate) may_grow_elsewhere: bool,
    /// Gets a block by every means, waiting and spilling included.
    pub(crate) allocate: F,
}

/// Makes `block` hold `request.size` bytes, and keeps at most `used` of its contents. It must be
/// aligned as the request asks. After an error it is live and unchanged. It stays with its account,
/// or without one, whichever the thread is inside.
#[inline]
pub(crate) fn reallocate<E>(
    block: LiveBlock,
    used: usize,
    mut request: Request,
    replacement: Replacement<impl FnOnce(Request) -> Result<Block, E>>,
) -> Result<Block, E> {
    let (replaced, mut outer) = (&Thread::current().charging.replaced, None);
    request.payer = Payer::Nobody;
    if let account @ Some(_) = accounts::by_id(block.owner()) {
        request.payer = Payer::Replaced;
        // A callback may reallocate in the middle of another `realloc`.
        outer = Some(replaced.replace(Replaced {
            account,
            pool: Some(block.pool()),
            size: block.size(),
        }));
    }
    let outcome = resize_or_move(block, used, request, replacement);
    outer.into_iter().for_each(|outer| replaced.set(outer));
    outcome
}

#[inline]
fn resize_or_move<E>(
    mut block: LiveBlock,
    used: usize,
    request: Request,
    replacement: Replacement<impl FnOnce(Request) -> Result<Block, E>>,
) -> Result<Block, E> {
    let (thread, size, granted) = (Thread::current(), request.size, block.size());
    let is_creeping = granted >= LEAST_CREEPING && size > granted && creeps(thread, granted, size);
    let request = Request { is_creeping, ..request };
    let is_at_home = replacement.pool.is_some_and(|pool| std::ptr::eq(pool, block.pool()));
    let mut moved = None;
    if block.is_small() {
        if small_block_suits(granted, size) {
            return Ok(block.into_block());
        }
    } else if size > SMALL_MAX / 2
        && (size <= granted || is_at_home || replacement.may_grow_elsewhere)
    {
        if resize(&mut block, thread, request.with(Effort::Dirty)) {
            return Ok(block.into_block());
        }
        // With waiters these tries are skipped: each would use up some of the allowance for passing
        // the queue.
        if !block.pool().has_waiters() {
            // A move into dirty memory comes before growth into new memory, or each block that came
            // to lie at the top of the heap would raise the top for good.
            if !is_creeping {
                moved = allocate(block.pool(), thread, request.growing().with(Effort::Dirty)).ok();
            }
            if moved.is_none() && resize(&mut block, thread, request.with(Effort::Grow)) {
                return Ok(block.into_block());
            }
        }
    }
    let mut moved = match moved {
        Some(moved) => moved,
        // A shrink never waits or fails: without a smaller block at hand, the old one will do.
        None if size <= granted => {
            match allocate(
                replacement.pool.unwrap_or(block.pool()),
                thread,
                request.with(Effort::Grow),
            ) {
                Ok(smaller) => smaller,
                Err(_) => return Ok(block.into_block()),
            }
        }
        None => (replacement.allocate)(if size > SMALL_MAX { request.growing() } else { request })?,
    };
    block.move_to(&mut moved, used.min(size));
    block.is_credited = true;
    free(block);
    Ok(moved)
}

/// One small step proves nothing: it is often a vector's last.
fn creeps(thread: &Thread, granted: usize, size: usize) -> bool {
    let is_small = size < granted + granted / 4;
    let steps = if is_small { thread.small_steps.get().saturating_add(1) } else { 0 };
    thread.small_steps.set(steps);
    steps >= STEPS_TO_CREEP
}

/// Makes a block hold the request where it is, and returns whether it could.
fn resize(block: &mut LiveBlock, thread: &Thread, request: Request) -> bool {
    let (pool, before) = (block.pool(), block.size());
    let bill = Bill::of(thread, request.payer, request.is_fallible);
    let admit = |bill: Bill| bill.admit(thread, pool.granted_span(request.size));
    let Ok(mut booking) = bill.map_or(Ok(None), admit) else { return false };
    // Growing in place would jump the queue.
    if (request.size > before && pool.has_waiters()) || !pool.resize(thread, block, request) {
        return false;
    }
    if block.is_watched && block.size() != before {
        sampling::forget(block);
        bill.inspect(|bill| bill.settle_resize(thread, block, before, &mut booking));
    }
    drop(booking);
    let account = bill.map(|bill| bill.account);
    if tracking::count_resize(pool, thread, block.address(), before, block.size(), account) {
        thread.decay_if_due(pool);
    }
    if block.size() < before {
        pool.wake_waiters();
    }
    report_crossings(pool, thread);
    bill.inspect(|bill| bill.report(thread));
    true
}
