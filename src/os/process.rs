//! Process-wide services: the clock, a barrier over all threads, and last words.

use std::ffi::c_int;
use std::fmt::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::time::{ClockId, clock_gettime};

use super::text::StackText;

/// Monotonic milliseconds, right to a scheduler tick and read without a system call.
pub(crate) fn coarse_millis() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC_COARSE)
        .map_or(0, |now| now.tv_sec() as u64 * 1000 + now.tv_nsec() as u64 / 1_000_000)
}

/// Sleeps through a raw call, because libc's is a cancellation point.
pub(crate) fn nap(length: Duration) {
    let length =
        libc::timespec { tv_sec: length.as_secs() as _, tv_nsec: length.subsec_nanos().into() };
    // SAFETY: the kernel reads one timespec, and the remainder is not asked for.
    unsafe { libc::syscall(libc::SYS_nanosleep, &length, 0usize) };
}

fn membarrier(command: c_int) -> bool {
    // SAFETY: takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Makes every running thread of the process execute a full memory barrier. Returns whether it
/// did: sandboxes and kernels before 4.14 may refuse.
pub(crate) fn barrier_on_all_threads() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
        || (prepare_barrier() && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED))
}

/// Instant while the process has one thread, and milliseconds later, so it is worth doing early.
pub(crate) fn prepare_barrier() -> bool {
    let is_ready = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    HAS_BARRIER.store(is_ready, Relaxed);
    is_ready
}

/// Relaxed: it only sizes caches, and each barrier reports for itself whether it happened.
static HAS_BARRIER: AtomicBool = AtomicBool::new(false);

/// Whether the last attempt to prepare the barrier succeeded.
pub(crate) fn has_barrier() -> bool {
    HAS_BARRIER.load(Relaxed)
}

/// Writes one line to stderr without allocating or locking, and without raising a signal.
pub(crate) fn warn(message: fmt::Arguments<'_>) {
    let mut line = StackText::new();
    // An overlong message is cut short.
    let _ = write!(line, "numapool: {message}");
    let _ = line.push(b"\n");
    let bytes = line.as_bytes();
    let raised_by_writes = SigSet::from_iter([Signal::SIGPIPE, Signal::SIGXFSZ]);
    let Ok(before) = raised_by_writes.thread_swap_mask(SigmaskHow::SIG_BLOCK) else { return };
    // SAFETY: the kernel reads the slice.
    let written =
        unsafe { libc::syscall(libc::SYS_write, libc::STDERR_FILENO, bytes.as_ptr(), bytes.len()) };
    let raised = match Errno::result(written) {
        Err(Errno::EPIPE) => Some(Signal::SIGPIPE),
        Err(Errno::EFBIG) => Some(Signal::SIGXFSZ),
        _ => None,
    };
    // One that the program blocks itself cannot harm it, and may have been pending already.
    if let Some(signal) = raised.filter(|&signal| !before.contains(signal)) {
        let (only, at_once) = (SigSet::from(signal), libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: the kernel reads the set and the timeout.
        unsafe { libc::sigtimedwait(only.as_ref(), std::ptr::null_mut(), &at_once) };
    }
    let _ = before.thread_set_mask();
}

/// Ends the process, for misuse after which the heap cannot be trusted.
#[cold]
pub(crate) fn die(message: fmt::Arguments<'_>) -> ! {
    warn(message);
    std::process::abort()
}

/// Memory plus swap: the most that the kernel's default heuristic grants to one request.
pub(crate) fn memory_and_swap() -> Option<usize> {
    let machine = nix::sys::sysinfo::sysinfo().ok()?;
    usize::try_from(machine.ram_total().saturating_add(machine.swap_total())).ok()
}

/// Passes on each `NAME=value` of the environment, or nothing in a set-uid program.
pub(crate) fn for_each_variable(found: &mut dyn FnMut(&[u8])) {
    unsafe extern "C" {
        static environ: *const *const std::ffi::c_char;
    }
    // SAFETY: `environ` is null or a null-terminated array of C strings. Changing the environment
    // while another thread may read it is already undefined, in C and in Rust.
    unsafe {
        if libc::getauxval(libc::AT_SECURE) != 0 {
            return;
        }
        let mut entry = environ;
        if entry.is_null() {
            // The dynamic loader can allocate before libc has set it.
            let _ = super::text::for_each_piece(&super::Linux, c"/proc/self/environ", b"\0", found);
            return;
        }
        while !(*entry).is_null() {
            found(std::ffi::CStr::from_ptr(*entry).to_bytes());
            entry = entry.add(1);
        }
    }
}
