//! glibc's `malloc` family.
//!
//! A call that fails sets `errno`, and every other call leaves it alone. The fast paths make no
//! system call, so only the slow paths save it.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::summary;
use crate::adapters::global::calls;
use crate::adapters::global::pools::Stack;
use crate::os::{Errno, Kernel, Linux};
use crate::pool::{self, LiveBlock, MIN_ALIGN};
use crate::types::Policy;

/// Unless `NUMAPOOL_POLICY` says otherwise.
pub(super) const POLICY: Policy = Policy::Preferred;

#[inline(always)]
pub(super) fn keeping_errno<T>(call: impl FnOnce() -> T) -> T {
    let errno = Errno::last_raw();
    let outcome = call();
    Errno::set_raw(errno);
    outcome
}

#[cold]
pub(super) fn fail(errno: Errno) -> *mut c_void {
    errno.set();
    ptr::null_mut()
}

/// Runs a slow path that yields a block or null.
#[inline(always)]
pub(super) fn obtain(call: impl FnOnce() -> *mut u8) -> *mut c_void {
    let block = keeping_errno(call);
    if block.is_null() {
        return fail(Errno::ENOMEM);
    }
    summary::note(block);
    block.cast()
}

/// `align` must be a power of two.
#[inline(always)]
pub(super) fn allocate(size: usize, align: usize) -> *mut c_void {
    match pool::allocate_default_cached::<Stack>(size, align) {
        Some(block) => block.as_ptr().cast(),
        None => allocate_slowly(size, align),
    }
}

#[inline(never)]
pub(super) extern "C" fn allocate_slowly(size: usize, align: usize) -> *mut c_void {
    obtain(|| calls::allocate_slowly(size, align, POLICY))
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
            keeping_errno(|| unsafe { calls::free_slowly(block.cast()) });
        }
    }
    // SAFETY: the caller gives the block up, and at most one of the two calls takes it.
    unsafe {
        if !pool::free_default_cached::<Stack>(block.expose_provenance()) {
            release_slowly(block);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    allocate(size, MIN_ALIGN)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: C asks the same of the caller.
    unsafe { release(block) }
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    #[inline(never)]
    extern "C" fn allocate_zeroed_slowly(bytes: usize) -> *mut c_void {
        obtain(|| calls::allocate_zeroed(POLICY, bytes, MIN_ALIGN))
    }
    let Some(bytes) = count.checked_mul(size) else { return fail(Errno::ENOMEM) };
    match pool::allocate_default_cached::<Stack>(bytes, MIN_ALIGN) {
        Some(block) => block.zeroed(bytes).as_ptr().cast(),
        None => allocate_zeroed_slowly(bytes),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    if block.is_null() {
        return allocate(size, MIN_ALIGN);
    }
    if size == 0 {
        // SAFETY: the caller gives up a live block, as glibc has it for a size of zero.
        unsafe { release(block) };
        return ptr::null_mut();
    }
    // All of the block is kept, as `malloc_usable_size` lets callers fill it.
    let (old, used) = (block.cast(), usize::MAX);
    // SAFETY: the block is live, and at most one of the two calls takes it.
    unsafe {
        match calls::reallocate_cached(old, used, size, MIN_ALIGN, || release(block)) {
            Some(resized) => resized.cast(),
            None => obtain(|| calls::reallocate(old, used, size, MIN_ALIGN)),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(block: *mut c_void, count: usize, size: usize) -> *mut c_void {
    // SAFETY: the caller's promise is passed on.
    count.checked_mul(size).map_or_else(|| fail(Errno::ENOMEM), |n| unsafe { realloc(block, n) })
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut c_void {
    if align.is_power_of_two() { allocate(size, align) } else { fail(Errno::EINVAL) }
}

/// Rounds an odd alignment up, as glibc does.
#[unsafe(no_mangle)]
extern "C" fn memalign(align: usize, size: usize) -> *mut c_void {
    align.checked_next_power_of_two().map_or_else(|| fail(Errno::EINVAL), |to| allocate(size, to))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, align: usize, size: usize) -> c_int {
    if !align.is_power_of_two() || align < size_of::<usize>() {
        return libc::EINVAL;
    }
    let block = match pool::allocate_default_cached::<Stack>(size, align) {
        Some(block) => block.as_ptr().cast(),
        None => keeping_errno(|| allocate_slowly(size, align)),
    };
    if block.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: the caller passes a place for one pointer.
    unsafe { out.write(block) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn valloc(size: usize) -> *mut c_void {
    allocate(size, Linux.page_size())
}

#[unsafe(no_mangle)]
extern "C" fn pvalloc(size: usize) -> *mut c_void {
    let whole_pages = size.max(1).checked_next_multiple_of(Linux.page_size());
    whole_pages.map_or_else(|| fail(Errno::ENOMEM), |bytes| valloc(bytes))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
    // SAFETY: the caller holds the block, and it is neither freed nor resized here.
    if block.is_null() { 0 } else { unsafe { LiveBlock::at(block.addr()) }.size() }
}

macro_rules! aliases {
    ($($alias:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)? = $call:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $alias($($argument: $kind),*) $(-> $result)? {
            // SAFETY: an alias asks of its caller all that its original does.
            unsafe { $call }
        }
    )*};
}

aliases! {
    free_sized(block: *mut c_void, _size: usize) = release(block);
    free_aligned_sized(block: *mut c_void, _align: usize, _size: usize) = release(block);
    cfree(block: *mut c_void) = release(block);
    __libc_free(block: *mut c_void) = release(block);
    __libc_malloc(size: usize) -> *mut c_void = malloc(size);
    __libc_calloc(count: usize, size: usize) -> *mut c_void = calloc(count, size);
    __libc_realloc(block: *mut c_void, size: usize) -> *mut c_void = realloc(block, size);
    __libc_memalign(align: usize, size: usize) -> *mut c_void = memalign(align, size);
    __libc_valloc(size: usize) -> *mut c_void = valloc(size);
    __libc_pvalloc(size: usize) -> *mut c_void = pvalloc(size);
}
