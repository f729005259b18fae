//! The global heap's fast paths as C needs them, for `malloc` and for `numapool_malloc`.
//!
//! A call that fails sets `errno`, and every other call leaves it alone. The fast paths make no
//! system call, so only the slow paths save it.

use std::ffi::c_void;

use super::errors::{fail, keeping_errno};
use crate::config::Settings;
use crate::os::Errno;
#[cfg(numapool_preload)]
use crate::os::glibc;
use crate::pool::{self, Block, Declined, LiveBlock, MIN_ALIGN, Request, Thread};
use crate::registry::global;

/// Unless variables say otherwise.
const SETTINGS: &Settings = &Settings::GLOBAL_HEAP;

/// Runs a slow path that yields a block or a refusal.
#[inline(always)]
pub(super) fn obtain(call: impl FnOnce() -> Option<Block>) -> *mut c_void {
    let block = keeping_errno(call);
    #[cfg(numapool_preload)]
    super::summary::note(block.as_ref());
    block.map_or_else(|| fail(Errno::ENOMEM), |block| block.as_ptr().cast())
}

/// `align` must be a power of two.
#[inline(always)]
pub(super) fn allocate(size: usize, align: usize) -> *mut c_void {
    match pool::allocate_default_cached(size, align) {
        Some(block) => block.as_ptr().cast(),
        None if align == MIN_ALIGN => after_miss::<true>(size, align),
        None => after_miss::<false>(size, align),
    }
}

#[inline(never)]
pub(super) extern "C" fn after_miss<const IS_PLAIN: bool>(
    size: usize,
    align: usize,
) -> *mut c_void {
    #[inline(never)]
    extern "C" fn in_account<const IS_PLAIN: bool>(size: usize, align: usize) -> *mut c_void {
        let align = if IS_PLAIN { MIN_ALIGN } else { align };
        let block = pool::allocate_usually_charged(size, align);
        block.map_or_else(|| in_any_account(size, align), |block| block.as_ptr().cast())
    }
    #[inline(never)]
    extern "C" fn in_any_account(size: usize, align: usize) -> *mut c_void {
        let block = pool::allocate_default_charged(size, align);
        block.map_or_else(|| allocate_slowly(size, align), |block| block.as_ptr().cast())
    }
    let align = if IS_PLAIN { MIN_ALIGN } else { align };
    if Thread::current().account().is_some() {
        return in_account::<IS_PLAIN>(size, align);
    }
    match pool::allocate_spilled(size, align) {
        Some(block) => block.as_ptr().cast(),
        None => allocate_slowly(size, align),
    }
}

#[inline(never)]
extern "C" fn allocate_slowly(size: usize, align: usize) -> *mut c_void {
    obtain(|| global::allocate(SETTINGS, Request::new(size, align)))
}

/// glibc's heap, if `block` may be one of its blocks and is none of ours. Any other stranger goes
/// on to our own checks, which abort.
#[cfg(numapool_preload)]
#[inline(always)]
pub(super) fn foreign_heap(block: *mut c_void) -> Option<glibc::Heap> {
    let is_foreign = !cfg!(feature = "hardened") && pool::owner(block.addr()).is_none();
    if is_foreign { glibc::heap_in_use() } else { None }
}

/// # Safety
///
/// `block` must be null or a live block, which the caller gives up.
#[inline(always)]
pub(super) unsafe fn release(block: *mut c_void) {
    #[inline(never)]
    unsafe extern "C" fn release_slowly(block: *mut c_void) {
        if !block.is_null() {
            // SAFETY: the fast path declined the block, so it is still live.
            keeping_errno(|| unsafe {
                #[cfg(numapool_preload)]
                if let Some(heap) = foreign_heap(block) {
                    return (heap.free)(block);
                }
                global::free(LiveBlock::at(block.addr()));
            });
        }
    }
    #[inline(never)]
    unsafe extern "C" fn after_miss(block: *mut c_void, declined: Declined) {
        // SAFETY: the block is still live, and at most one of the calls takes it.
        unsafe {
            if declined.is_plain() {
                if !declined.free_cached(block.addr()) {
                    release_slowly(block);
                }
            } else if !declined.is_watched() {
                release_slowly(block);
            } else if !declined.free_usually_charged(block.addr()) {
                release_watched(block);
            }
        }
    }
    #[inline(never)]
    unsafe extern "C" fn release_watched(block: *mut c_void) {
        // SAFETY: the block is still live, and at most one of the two calls takes it.
        unsafe { pool::free_watched(block.addr()).map_or_else(|| release_slowly(block), drop) }
    }
    // SAFETY: the caller gives the block up, and at most one of the two calls takes it.
    unsafe {
        if let Err(declined) = pool::free_default_cached(block.expose_provenance()) {
            after_miss(block, declined);
        }
    }
}

#[inline(always)]
pub(super) fn allocate_zeroed(count: usize, size: usize) -> *mut c_void {
    #[inline(never)]
    extern "C" fn allocate_zeroed_slowly(bytes: usize) -> *mut c_void {
        if let Some(block) = pool::allocate_default_charged(bytes, MIN_ALIGN) {
            return block.zeroed(bytes).as_ptr().cast();
        }
        let request = Request::new(bytes, MIN_ALIGN).zeroed();
        obtain(|| Some(global::allocate(SETTINGS, request)?.zeroed(bytes)))
    }
    let Some(bytes) = count.checked_mul(size) else { return fail(Errno::ENOMEM) };
    match pool::allocate_default_cached(bytes, MIN_ALIGN) {
        Some(block) => block.zeroed(bytes).as_ptr().cast(),
        None => allocate_zeroed_slowly(bytes),
    }
}

/// # Safety
///
/// `block` must be null or a live block.
#[inline(always)]
pub(super) unsafe fn usable_size(block: *mut c_void) -> usize {
    #[inline(never)]
    unsafe extern "C" fn measure_slowly(block: *mut c_void) -> usize {
        if block.is_null() {
            return 0;
        }
        // SAFETY: the caller holds the block, and it is neither freed nor resized here.
        unsafe {
            #[cfg(numapool_preload)]
            if let Some(heap) = foreign_heap(block) {
                return (heap.usable_size)(block);
            }
            LiveBlock::at(block.addr()).size()
        }
    }
    // SAFETY: C asks the same of the caller.
    pool::small_size(block.addr()).unwrap_or_else(|| unsafe { measure_slowly(block) })
}
