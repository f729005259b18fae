//! The heap's operations on raw pointers, shared by `GlobalAlloc` and `malloc`. Failure is null.
//!
//! `policy` is what the program asked for; only the process's first call makes use of it.

use std::ptr;

use super::pools::{self, Stack};
use super::routing;
use super::settings::Settings;
use crate::pool::{self, Block, LiveBlock, Request, Resized, SMALL_MAX, Thread};
use crate::types::Policy;

#[inline(always)]
pub(crate) fn allocate(policy: Policy, size: usize, align: usize) -> *mut u8 {
    match pool::allocate_default_cached::<Stack>(size, align) {
        Some(block) => block.as_ptr(),
        None => allocate_slowly(size, align, policy),
    }
}

#[inline(always)]
pub(crate) fn allocate_zeroed(policy: Policy, size: usize, align: usize) -> *mut u8 {
    pool::allocate_default_cached::<Stack>(size, align)
        .or_else(|| route(Request::new(size, align), policy))
        .map_or(ptr::null_mut(), |block| block.zeroed(size).as_ptr())
}

#[cold]
#[inline(never)]
pub(crate) fn allocate_slowly(size: usize, align: usize, policy: Policy) -> *mut u8 {
    route(Request::new(size, align), policy).map_or(ptr::null_mut(), |block| block.as_ptr())
}

#[inline(never)]
fn route(request: Request, policy: Policy) -> Option<Block> {
    routing::allocate(Settings::get(policy), Thread::current(), request)
}

/// # Safety
///
/// `block` must be null or a live block, which the caller gives up.
#[inline(always)]
pub(crate) unsafe fn free(block: *mut u8) {
    // SAFETY: the caller gives the block up, and at most one of the two calls takes it.
    unsafe {
        if !pool::free_default_cached::<Stack>(block.expose_provenance()) {
            free_slowly(block);
        }
    }
}

/// # Safety
///
/// As for [`free`].
#[cold]
#[inline(never)]
pub(crate) unsafe fn free_slowly(block: *mut u8) {
    if block.is_null() {
        return;
    }
    // SAFETY: the caller's promise is passed on.
    unsafe { pool::free(block.addr()) };
    // A thread that only ever frees should get the fast path too.
    let thread = Thread::current();
    if thread.default_pool().is_none()
        && let Some(pool) = routing::existing_target(Settings::get(Policy::Preferred), thread)
    {
        thread.set_default_pool(pool);
    }
}

/// The fast path of [`reallocate`], from one small block to another. `free` takes the old one.
///
/// # Safety
///
/// As for [`reallocate`]; with `None` the block is still the caller's.
#[inline(always)]
pub(crate) unsafe fn reallocate_cached(
    block: *mut u8,
    used: usize,
    size: usize,
    align: usize,
    free: impl FnOnce(),
) -> Option<*mut u8> {
    let address = block.expose_provenance();
    let granted = pool::small_size(address)?;
    if pool::small_block_suits(granted, size) {
        return Some(ptr::with_exposed_provenance_mut(address));
    }
    let moved = pool::allocate_default_cached::<Stack>(size, align)?.as_ptr();
    // SAFETY: both blocks are live, so disjoint, and each is at least this long.
    unsafe { block.copy_to_nonoverlapping(moved, used.min(granted).min(size)) };
    free();
    Some(moved)
}

/// Keeps at most `used` bytes of the contents. After a failure the old block is unchanged.
///
/// # Safety
///
/// `block` must be a live block that is aligned to `align`. The caller gives it up unless the
/// result is null.
#[inline(never)]
pub(crate) unsafe fn reallocate(block: *mut u8, used: usize, size: usize, align: usize) -> *mut u8 {
    let address = block.expose_provenance();
    // SAFETY: the caller holds the block.
    let mut live = unsafe { LiveBlock::at(address) };
    let granted = live.size();
    let may_stay = size <= granted || live.is_small() || may_grow_in_place(&live, size);
    let resized = if may_stay { pool::resize(&mut live, size, align) } else { Resized::No };
    // A block exists, so the policy has been decided.
    let moved = match resized {
        Resized::InPlace => return ptr::with_exposed_provenance_mut(address),
        Resized::Into(idle) => idle.as_ptr(),
        Resized::No if size > granted.max(SMALL_MAX) => {
            let request = Request::new(size, align).growing();
            route(request, Policy::Preferred).map_or(ptr::null_mut(), |block| block.as_ptr())
        }
        Resized::No => allocate(Policy::Preferred, size, align),
    };
    if moved.is_null() {
        return if size <= granted { block } else { moved };
    }
    // SAFETY: both blocks are live, so disjoint, and each is at least this long.
    unsafe {
        block.copy_to_nonoverlapping(moved, used.min(granted).min(size));
        free(block);
    }
    moved
}

/// New pages must come from where a new block's would.
fn may_grow_in_place(block: &LiveBlock, size: usize) -> bool {
    let (settings, thread) = (Settings::get(Policy::Preferred), Thread::current());
    let source = match routing::is_left_to_first_touch(settings, thread, size) {
        true => pools::existing_unplaced(),
        false => routing::existing_target(settings, thread),
    };
    source.is_some_and(|source| ptr::eq(source, block.pool()))
}
