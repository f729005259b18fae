//! Blocks for C: from the heap, from one of its nodes, or from a pool.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::errors::{Failure, answer_quickly};
use super::{figures, machine};
use crate::config::Settings;
use crate::pool::{self, Block, LiveBlock, MIN_ALIGN, Request};
use crate::registry::{self, NodePool, global};

pub(super) fn plain(size: usize) -> Request {
    Request::new(size, MIN_ALIGN)
}

/// A product that overflows is refused as too large.
pub(super) fn zeroed(count: usize, size: usize) -> Request {
    plain(count.saturating_mul(size)).zeroed()
}

/// Runs `allocate` if the alignment is a valid one.
#[inline(always)]
pub(super) fn aligned(
    align: usize,
    size: usize,
    allocate: impl FnOnce(Request) -> *mut c_void,
) -> *mut c_void {
    match align.is_power_of_two() {
        true => allocate(Request::new(size, align.max(MIN_ALIGN))),
        false => refuse(|| Failure::invalid("the alignment is not a power of two; round it up")),
    }
}

#[cold]
fn refuse(why: impl FnOnce() -> Failure) -> *mut c_void {
    answer_quickly(ptr::null_mut(), || Err(why()))
}

#[inline(always)]
fn hand_out(block: Block, request: Request) -> *mut c_void {
    if request.is_zeroed { block.zeroed(request.size) } else { block }.as_ptr().cast()
}

/// Runs a slow path.
#[inline(always)]
fn obtain(request: Request, call: impl FnOnce() -> Result<Block, Failure>) -> *mut c_void {
    answer_quickly(ptr::null_mut(), || {
        let outcome = call();
        #[cfg(numapool_preload)]
        super::summary::note(outcome.as_ref().ok());
        outcome.map(|block| hand_out(block, request))
    })
}

#[inline(always)]
pub(super) fn from_heap(request: Request) -> *mut c_void {
    #[inline(never)]
    fn after_miss(request: Request) -> *mut c_void {
        let serve = move || Ok(global::try_allocate(&Settings::GLOBAL_HEAP, request)?);
        let (cached, slowly) = (|block| hand_out(block, request), |_, _| obtain(request, serve));
        pool::allocate_after_miss::<false, _>(request.size, request.align, cached, slowly)
    }
    match pool::allocate_default_cached(request.size, request.align) {
        Some(block) => hand_out(block, request),
        None => after_miss(request),
    }
}

#[inline(always)]
pub(super) fn from_node(node: c_int, request: Request) -> *mut c_void {
    #[inline(never)]
    fn after_miss(node: c_int, request: Request) -> *mut c_void {
        obtain(request, || Ok(global::allocate_on(machine::usable(node)?, request)?))
    }
    match u32::try_from(node).ok().and_then(|node| global::allocate_cached_on(node.into(), request))
    {
        Some(block) => hand_out(block, request),
        None => after_miss(node, request),
    }
}

#[inline(always)]
pub(super) fn from_pool(pool: Option<&super::pools::Pool>, request: Request) -> *mut c_void {
    #[inline(never)]
    fn after_miss(pool: NodePool, request: Request) -> *mut c_void {
        obtain(request, || {
            let served = pool.allocate_slowly(request);
            Ok(served.inspect_err(|_| figures::note_refusal_by(pool.pool()))?)
        })
    }
    let Some(pool) = pool.map(|pool| pool.handle) else { return refuse(super::pools::null_pool) };
    match pool.allocate_cached(request.size, request.align) {
        Some(block) => hand_out(block, request),
        None => after_miss(pool, request),
    }
}

/// After a failure the block is live and unchanged.
pub(super) fn resize(block: LiveBlock, size: usize) -> *mut c_void {
    let (pool, request) = (block.pool(), plain(size));
    obtain(request, || {
        let resized = registry::reallocate_on_its_node(block, request);
        Ok(resized.inspect_err(|_| figures::note_refusal_by(pool))?)
    })
}
