//! What `libnumapool.so` does differently on a glibc older than 2.32, such as RHEL 8's.

use std::ffi::{CStr, c_int, c_uint};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{mem, ptr};

use libc::{clockid_t, timespec};

use crate::os::c_runtime::thread_handle;

/// Whether the process is known never to have started a thread, by the field of the thread's
/// descriptor that these releases' own `fork` reads: `header.multiple_threads`.
///
/// # Safety
///
/// glibc must be older than 2.32. The layout of those releases can no longer change.
pub(super) unsafe fn is_single_threaded() -> bool {
    let offset: Option<usize> = cfg_select! {
        target_arch = "x86_64" => Some(24),
        target_arch = "aarch64" => Some(0),
        _ => None,
    };
    // SAFETY: the handle is the descriptor's address. Once a thread runs, only it writes the field.
    offset.is_some_and(|at| unsafe { *((thread_handle() + at) as *const c_int) } == 0)
}

/// Relaxed, all three: they are set while this library is loaded. Threads that exist by then may
/// miss `HAS_STARTED`, which costs them a system call.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static CLOCK_GETTIME: AtomicUsize = AtomicUsize::new(0);
static SCHED_GETCPU: AtomicUsize = AtomicUsize::new(0);

/// For our constructor, which runs after glibc's.
pub(super) fn note_start() {
    HAS_STARTED.store(true, Relaxed);
}

/// What to call in place of glibc's function `name`, which is at `address`.
///
/// Those that use the vDSO crash until glibc's constructor has found it, and a program's
/// `.preinit_array` can call `malloc` before that. So at first they are plain system calls.
pub(super) fn guarded(name: &CStr, address: usize) -> usize {
    // SAFETY: the name is a C string.
    let is = |wanted| unsafe { super::is_named(name.as_ptr().expose_provenance(), wanted) };
    let (real, guard) = if is(c"clock_gettime") {
        (&CLOCK_GETTIME, clock_gettime as *const ())
    } else if is(c"sched_getcpu") {
        (&SCHED_GETCPU, sched_getcpu as *const ())
    } else {
        return address;
    };
    real.store(address, Relaxed);
    guard as usize
}

unsafe extern "C" fn clock_gettime(clock: clockid_t, now: *mut timespec) -> c_int {
    type Real = unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int;
    // SAFETY: `guarded` stored the function before it gave this one out. The caller vouches for `now`.
    unsafe {
        match HAS_STARTED.load(Relaxed) {
            true => mem::transmute::<usize, Real>(CLOCK_GETTIME.load(Relaxed))(clock, now),
            false => libc::syscall(libc::SYS_clock_gettime, clock, now) as c_int,
        }
    }
}

extern "C" fn sched_getcpu() -> c_int {
    let (mut cpu, unwanted): (c_uint, *mut c_uint) = (0, ptr::null_mut());
    // SAFETY: `guarded` stored the function before it gave this one out. The kernel writes `cpu`.
    unsafe {
        if HAS_STARTED.load(Relaxed) {
            return mem::transmute::<usize, extern "C" fn() -> c_int>(SCHED_GETCPU.load(Relaxed))();
        }
        match libc::syscall(libc::SYS_getcpu, &raw mut cpu, unwanted, unwanted) {
            0 => cpu as c_int,
            _ => -1,
        }
    }
}
