//! Freeing and measuring a block by its address, for `free` and for `numapool_free`. Neither changes
//! `errno`.

use std::ffi::c_void;

use super::errors::keeping_errno;
#[cfg(numapool_preload)]
use crate::os::glibc;
use crate::pool::{self, Declined, LiveBlock};
use crate::registry::global;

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
