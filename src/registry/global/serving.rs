//! The global heap's slow paths. A refusal is counted and recorded, whether or not the caller takes it.

use super::routing::{self, VERY_LARGE};
use super::{Machine, REGISTRY, machine};
use crate::config::{Settings, WhenFull};
use crate::os::lock;
use crate::pool::{Block, Effort, LiveBlock, Request, Thread};
use crate::registry::entry::{Entry, count_spill};
use crate::registry::slots::Variant;
use crate::stack::{self, Refused, Replacement};
#[cfg(numapool_c)]
use crate::types::NodeId;
use crate::types::{AllocError, Cause};

#[inline(never)]
pub(crate) fn allocate(asked: &Settings, request: Request) -> Option<Block> {
    try_allocate(asked, request).ok()
}

#[inline(always)]
pub(crate) fn try_allocate(asked: &Settings, request: Request) -> Result<Block, AllocError> {
    let (machine, thread) = (machine(asked), Thread::current());
    let entry = routing::entry_for(machine, thread, request.size);
    // Binding can fail for reasons that have nothing to do with room, and the program must go on.
    let entry = entry.or_else(|_| REGISTRY.slot(thread.home())?.entry(Variant::Kernel));
    let entry = entry.map_err(|refusal| AllocError::new(refusal.cause, request.size))?;
    if let Some(other) = thread.spill_target(entry.pool, request)
        && let Ok(block) = stack::allocate(other, thread, request.with(Effort::Dirty))
    {
        count_spill(entry.pool, other, request.size);
        return Ok(block);
    }
    let home = thread.last_home();
    let block = serve(entry, thread, request, entry.when_full)
        .or_else(|refused| leave_to_kernel(machine, entry, thread, request, refused))
        .map_err(Refused::into_error)?;
    // The pool may have found meanwhile that the thread has moved.
    if request.size < VERY_LARGE && thread.last_home() == home {
        thread.set_default_pool(entry.pool);
        thread.note_served(entry.pool, request, &block);
    }
    Ok(block)
}

/// Never waits or spills, a refusal is not counted, and no account is charged.
#[cfg(numapool_preload)]
pub(crate) fn allocate_if_room(request: Request) -> Option<Block> {
    let (machine, thread) = (machine(&Settings::GLOBAL_HEAP), Thread::current());
    let entry = routing::entry_for(machine, thread, request.size).ok()?;
    let request = Request { payer: crate::pool::Payer::Nobody, ..request };
    stack::allocate(entry.pool, thread, request.with(Effort::Grow)).ok()
}

/// From `node` or not at all. The thread's other blocks are not affected.
#[cfg(numapool_c)]
pub(crate) fn allocate_on(node: NodeId, request: Request) -> Result<Block, AllocError> {
    let thread = Thread::current();
    machine(&Settings::GLOBAL_HEAP);
    let entry = REGISTRY.slot(node).and_then(|slot| routing::named_entry(slot, thread));
    let entry = entry.map_err(|refusal| AllocError::new(refusal.cause, request.size))?;
    let served = thread.asking_for(node, || serve(entry, thread, request, entry.when_full.here()));
    served.map_err(Refused::into_error)
}

/// The fast path of [`allocate_on`].
#[cfg(numapool_c)]
#[inline(always)]
pub(crate) fn allocate_cached_on(node: NodeId, request: Request) -> Option<Block> {
    let pool = REGISTRY.existing_slot(node)?.existing(Variant::Main)?.pool;
    // Without `mbind`, a named node's blocks come from another pool.
    (!pool.source().is_binding_denied()).then_some(())?;
    crate::pool::allocate_cached(pool.key(), request.size, request.align)
}

#[inline]
fn serve(
    entry: &Entry,
    thread: &Thread,
    request: Request,
    when_full: WhenFull,
) -> Result<Block, Refused> {
    match thread.is_in_callback.get() {
        false => {
            entry.serve(thread, request, when_full, routing::keep_to_binding).or_else(|refused| {
                // Under one of our own locks no callback has run, and the request could not wait.
                if lock::holds_a_lock() {
                    serve_callback(entry, thread, request, WhenFull::Fail)
                } else {
                    Err(refused)
                }
            })
        }
        true => serve_callback(entry, thread, request, when_full),
    }
}

/// A pressure callback runs when the node is full, and Rust aborts if it cannot allocate. So it
/// passes the queue, whose first waiter may be its own caller, and has a reserve to fall back on.
#[cold]
fn serve_callback(
    entry: &Entry,
    thread: &Thread,
    request: Request,
    when_full: WhenFull,
) -> Result<Block, Refused> {
    let from_reserve = |refusal| {
        let reserve = entry.slot.ok_or(refusal)?.0.entry(Variant::Reserve)?;
        stack::allocate_in_turn(reserve.pool, thread, request)
    };
    stack::allocate_in_turn(entry.pool, thread, request).or_else(from_reserve).or_else(|refusal| {
        match when_full {
            WhenFull::Spill => entry.serve(thread, request, when_full, routing::keep_to_binding),
            _ => Err(Refused::new(entry.pool, request.size, refusal)),
        }
    })
}

/// The last resort: for a node that cannot be bound to, and for a block that no one node can hold
/// though the machine can. It still counts against the node's limit.
#[cold]
fn leave_to_kernel(
    machine: &Machine,
    entry: &Entry,
    thread: &Thread,
    request: Request,
    refused: Refused,
) -> Result<Block, Refused> {
    let may_span_nodes = || {
        let mut nodes = REGISTRY.allowed.lock().clone();
        routing::keep_to_binding(&mut nodes);
        // The check for room is over all allowed nodes, so the thread must be free to use them all.
        let is_free = nodes.iter().nth(1).is_some() && nodes == *REGISTRY.allowed.lock();
        machine.is_strict
            && is_free
            && entry.when_full == WhenFull::Spill
            && request.size >= VERY_LARGE
    };
    let variant = match refused.refusal.cause {
        Cause::Placement | Cause::System | Cause::Reentrant => Variant::Kernel,
        Cause::NodeFull | Cause::TooLarge if may_span_nodes() => Variant::FirstTouch,
        _ => return Err(refused),
    };
    let Some(Ok(unplaced)) = entry.slot.map(|(slot, _)| slot.entry(variant)) else {
        return Err(refused);
    };
    let block = stack::allocate(unplaced.pool, thread, request).or(Err(refused))?;
    count_spill(entry.pool, unplaced.pool, request.size);
    Ok(block)
}

/// Keeps at most `used` bytes of the contents. After a failure the block is live and unchanged.
#[inline(never)]
pub(crate) fn reallocate(
    block: LiveBlock,
    used: usize,
    size: usize,
    align: usize,
) -> Option<Block> {
    let allocate = |asked, request| allocate(asked, request).ok_or(());
    reallocate_with(block, used, Request::new(size, align), allocate).ok()
}

#[inline(always)]
pub(crate) fn reallocate_with<E>(
    block: LiveBlock,
    used: usize,
    request: Request,
    allocate: impl FnOnce(&'static Settings, Request) -> Result<Block, E>,
) -> Result<Block, E> {
    // A block exists, so the settings have been decided.
    let asked = &Settings::GLOBAL_HEAP;
    let replacement = Replacement {
        pool: routing::entry_for(machine(asked), Thread::current(), request.size)
            .ok()
            .map(|entry| entry.pool),
        // New pages must come from where a new block's would.
        may_grow_elsewhere: false,
        allocate: |request| allocate(asked, request),
    };
    stack::reallocate(block, used, request, replacement)
}

#[inline]
pub(crate) fn free(block: LiveBlock) {
    stack::free(block);
    // A thread that only ever frees should get the fast path too.
    let thread = Thread::current();
    if thread.default_pool().is_none()
        && let Some(machine) = super::MACHINE.get()
        && let Some(entry) = routing::existing_entry(machine, thread)
    {
        thread.set_default_pool(entry.pool);
    }
}
