//! glibc's `malloc` family, and what this library does as it is loaded.
//!
//! A call that fails sets `errno`, and every other call leaves it alone. The fast paths make no
//! system call, so only the slow paths save it.

use std::ffi::{c_int, c_void};
use std::{fmt, ptr};

use super::boundary::export;
use super::errors::keeping_errno;
pub(super) use super::free::release;
use super::free::{foreign_heap, usable_size};
use super::malloc_extras::{self as extras, HeapInfo};
use super::summary;
use crate::config::Settings;
use crate::os::glibc::{self, ForkHandler};
use crate::os::{Errno, Kernel, Linux, at_fork, sys};
use crate::pool::{self, Block, LiveBlock, MIN_ALIGN, Request};
use crate::registry::global;
use crate::trace;

/// Unless variables say otherwise.
const SETTINGS: &Settings = &Settings::GLOBAL_HEAP;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // SAFETY: only the loader calls this.
    unsafe { glibc::survey() };
    keeping_errno(|| {
        // Read now, since the program may clear its environment before it confines itself.
        sys::obey_syscalls_variable();
        // A plugin that is loaded with `RTLD_DEEPBIND` registers its handlers without passing us.
        at_fork::install();
        // Later, that could wait for the loader's lock, whose holder may be waiting for the caller.
        super::operators::are_throwing_forms_ours();
        // The log needs a thread, which libc cannot start any earlier.
        trace::start_from_environment();
        if crate::config::is_background_on() {
            pool::prepare_process();
            pool::background::start();
        }
    });
}

#[cold]
fn fail(errno: Errno) -> *mut c_void {
    errno.set();
    ptr::null_mut()
}

/// Runs a slow path that yields a block or a refusal.
#[inline(always)]
fn obtain(call: impl FnOnce() -> Option<Block>) -> *mut c_void {
    let block = keeping_errno(call);
    summary::note(block.as_ref());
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
    let slowly = |size, align| allocate_slowly(size, align);
    pool::allocate_after_miss::<IS_PLAIN, _>(size, align, |block| block.as_ptr().cast(), slowly)
}

#[inline(never)]
extern "C" fn allocate_slowly(size: usize, align: usize) -> *mut c_void {
    obtain(|| global::allocate(SETTINGS, Request::new(size, align)))
}

#[inline(always)]
fn allocate_zeroed(count: usize, size: usize) -> *mut c_void {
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
/// `block` must be null or a live block, which the caller gives up unless this fails.
#[inline(always)]
unsafe fn reallocate(block: *mut c_void, size: usize) -> *mut c_void {
    // All of the block is kept, as `malloc_usable_size` lets callers fill it.
    const USED: usize = usize::MAX;
    #[inline(never)]
    unsafe extern "C" fn reallocate_slowly(block: *mut c_void, size: usize) -> *mut c_void {
        // SAFETY: the fast path declined the block, so it is still live.
        unsafe {
            let (address, free) = (block.expose_provenance(), || release(block));
            if let Some(resized) =
                pool::reallocate_default_charged(address, USED, size, MIN_ALIGN, free)
            {
                return resized.as_ptr().cast();
            }
            match foreign_heap(block) {
                Some(heap) => (heap.realloc)(block, size),
                None => {
                    obtain(|| global::reallocate(LiveBlock::at(address), USED, size, MIN_ALIGN))
                }
            }
        }
    }
    if block.is_null() {
        return allocate(size, MIN_ALIGN);
    }
    if size == 0 {
        // SAFETY: the caller gives up a live block, as glibc has it for a size of zero.
        unsafe { release(block) };
        return ptr::null_mut();
    }
    // SAFETY: the block is live, and at most one of the two calls takes it.
    unsafe {
        match pool::reallocate_cached(
            block.expose_provenance(),
            USED,
            size,
            || pool::allocate_default_cached(size, MIN_ALIGN),
            || release(block),
        ) {
            Some(resized) => resized.as_ptr().cast(),
            None => reallocate_slowly(block, size),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(block: *mut c_void, count: usize, size: usize) -> *mut c_void {
    // SAFETY: the caller's promise is passed on.
    count.checked_mul(size).map_or_else(|| fail(Errno::ENOMEM), |n| unsafe { reallocate(block, n) })
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut c_void {
    if align.is_power_of_two() { allocate(size, align) } else { fail(Errno::EINVAL) }
}

/// Rounds an odd alignment up, as glibc does.
#[inline(always)]
fn allocate_aligned(align: usize, size: usize) -> *mut c_void {
    align.checked_next_power_of_two().map_or_else(|| fail(Errno::EINVAL), |to| allocate(size, to))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, align: usize, size: usize) -> c_int {
    if !align.is_power_of_two() || align < size_of::<usize>() {
        return libc::EINVAL;
    }
    let block = match pool::allocate_default_cached(size, align) {
        Some(block) => block.as_ptr().cast(),
        None => keeping_errno(|| after_miss::<false>(size, align)),
    };
    if block.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: the caller passes a place for one pointer.
    unsafe { out.write(block) };
    0
}

fn allocate_pages(size: usize) -> *mut c_void {
    let whole_pages = size.max(1).checked_next_multiple_of(Linux.page_size());
    whole_pages.map_or_else(|| fail(Errno::ENOMEM), |bytes| allocate(bytes, Linux.page_size()))
}

/// Returns the error's number for unknown options and ignores a failed write, as glibc does.
#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_info(options: c_int, stream: *mut libc::FILE) -> c_int {
    struct Stream(*mut libc::FILE);
    impl fmt::Write for Stream {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            // SAFETY: the caller of `malloc_info` passes an open stream, and the text is only read.
            unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), self.0) };
            Ok(())
        }
    }
    if options != 0 {
        return libc::EINVAL;
    }
    let _ = extras::write_xml(&mut Stream(stream));
    0
}

/// What `pthread_atfork` calls. Other libraries' constructors run before ours, so this is the only
/// way to register the heap's handlers ahead of theirs.
#[unsafe(no_mangle)]
unsafe extern "C" fn __register_atfork(
    prepare: ForkHandler,
    in_parent: ForkHandler,
    in_child: ForkHandler,
    library: *mut c_void,
) -> c_int {
    let register = glibc::next_register_at_fork();
    // SAFETY: the caller's arguments are passed on.
    at_fork::register_others(|| unsafe { register(prepare, in_parent, in_child, library) })
}

export! {
    [malloc, __libc_malloc](size: usize) -> *mut c_void = allocate(size, MIN_ALIGN);
    [calloc, __libc_calloc](count: usize, size: usize) -> *mut c_void =
        allocate_zeroed(count, size);
    [realloc, __libc_realloc](block: *mut c_void, size: usize) -> *mut c_void =
        reallocate(block, size);
    [memalign, __libc_memalign](to: usize, size: usize) -> *mut c_void = allocate_aligned(to, size);
    [valloc, __libc_valloc](size: usize) -> *mut c_void = allocate(size, Linux.page_size());
    [pvalloc, __libc_pvalloc](size: usize) -> *mut c_void = allocate_pages(size);
    [free, cfree, __libc_free](block: *mut c_void) -> () = release(block);
    [free_sized](block: *mut c_void, _size: usize) -> () = release(block);
    [free_aligned_sized](block: *mut c_void, _align: usize, _size: usize) -> () = release(block);
    [malloc_usable_size](block: *mut c_void) -> usize = usable_size(block);
    [malloc_trim](_pad: usize) -> c_int = extras::trim();
    [mallopt](parameter: c_int, value: c_int) -> c_int = extras::set_option(parameter, value);
    [mallinfo]() -> HeapInfo<c_int> = extras::heap_info(|n| n.try_into().unwrap_or(c_int::MAX));
    [mallinfo2]() -> HeapInfo<usize> = extras::heap_info(|bytes| bytes);
    [malloc_stats]() -> () = extras::print_stats();
}
