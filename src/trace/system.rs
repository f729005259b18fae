//! What the log needs of libc. None of it uses Rust's allocator or its thread-local storage.

use std::ffi::c_void;
use std::{mem, ptr};

use nix::sys::signal::{SigSet, SigmaskHow};
use nix::time::{ClockId, clock_gettime};

use super::ring::Ring;
use crate::os::{Access, Descriptor, Errno, Kernel, Linux};

#[inline]
pub(super) fn nanos() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC)
        .map_or(0, |now| now.tv_sec() as u64 * 1_000_000_000 + now.tv_nsec() as u64)
}

/// The CPU's counter, read without waiting for earlier instructions.
#[inline]
pub(super) fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, which touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    nanos()
}

/// The kernel's id for this thread, without a system call: a thread's CPU clock is named after it.
#[inline]
pub(super) fn thread_id() -> u32 {
    let mut clock = 0;
    // SAFETY: this thread exists, and one integer is written.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    !(clock >> 3) as u32
}

/// An empty ring that is never unmapped.
pub(super) fn new_ring<const WORDS: usize>() -> Result<&'static Ring<WORDS>, Errno> {
    let bytes = size_of::<Ring<WORDS>>().next_multiple_of(Linux.page_size());
    let mapping = Linux.map(bytes, Access::ReadWrite)?;
    // SAFETY: a ring is only atomic integers, and the mapping is zeroed, aligned and permanent.
    Ok(unsafe { &*ptr::with_exposed_provenance(mapping.start) })
}

/// The thread-local storage of all loaded objects, which glibc takes out of each thread's stack.
fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> i32 {
        // SAFETY: the loader passes a valid description, and the sum is the caller's `usize`.
        unsafe {
            let headers =
                (0..usize::from((*object).dlpi_phnum)).map(|at| *(*object).dlpi_phdr.add(at));
            for header in headers.filter(|header| header.p_type == libc::PT_TLS) {
                *sum.cast::<usize>() += (header.p_memsz + header.p_align) as usize;
            }
        }
        0
    }
    let mut sum = 0usize;
    // SAFETY: `add` takes this argument.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut sum).cast()) };
    sum.next_multiple_of(Linux.page_size())
}

/// Starts a detached thread that takes no signal: neither the program's, nor the SIGPIPE or
/// SIGXFSZ of its own writes.
pub(super) fn spawn(work: fn()) -> Result<(), Errno> {
    extern "C" fn run(work: *mut c_void) -> *mut c_void {
        // SAFETY: the name is short enough, and `spawn` made the argument from a `fn()`.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, c"numapool-log".as_ptr());
            mem::transmute::<*mut c_void, fn()>(work)();
        }
        ptr::null_mut()
    }
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the attributes are initialised before use, and `run` takes this argument.
    let error = unsafe {
        let (mut attributes, mut thread) = (mem::zeroed(), mem::zeroed());
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
        libc::pthread_attr_setstacksize(&mut attributes, (4 << 20) + thread_local_bytes());
        let error = libc::pthread_create(&mut thread, &attributes, run, work as *mut c_void);
        libc::pthread_attr_destroy(&mut attributes);
        error
    };
    let _ = before.thread_set_mask();
    if error == 0 { Ok(()) } else { Err(Errno::from_raw(error)) }
}

/// Gives the calling thread a table of descriptors of its own, which holds only `file`. Returns
/// whether it did: sandboxes and kernels before 5.9 may refuse.
///
/// Only for the writer, while the thread that started it waits, and so shares the old table.
pub(super) fn leave_descriptor_table(file: &Descriptor) -> bool {
    let number = file.number() as u32;
    // SAFETY: descriptors are closed only in the new table, which no other code uses.
    unsafe {
        let flags = libc::CLOSE_RANGE_UNSHARE;
        let has_left = libc::syscall(libc::SYS_close_range, number + 1, u32::MAX, flags) == 0;
        if has_left && number > 0 {
            libc::syscall(libc::SYS_close_range, 0, number - 1, 0);
        }
        has_left
    }
}

pub(super) fn install_handlers(at_exit: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: both are safe functions that take nothing.
    unsafe {
        libc::atexit(at_exit);
        libc::pthread_atfork(None, None, Some(in_child));
    }
}

/// Where an open file is, however the working directory changes.
pub(super) fn read_link<'a>(link: &std::ffi::CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the kernel reads the string, and writes no more than the buffer holds.
    let len = unsafe { libc::readlink(link.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) };
    buffer.get(..usize::try_from(len).ok()?)
}
