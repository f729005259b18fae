//! Process-wide services: the clock, a barrier over all threads, the environment and last words.

use std::ffi::CStr;
use std::fmt::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::text::{self, StackText};
use super::{Errno, Linux, at_fork, c_runtime, sys};

/// The environment that the process started with.
pub(super) const ENVIRONMENT_FILE: &CStr = c"/proc/self/environ";

/// Monotonic milliseconds, right to a scheduler tick and read without a system call.
pub(crate) fn coarse_millis() -> u64 {
    let (seconds, nanos) = c_runtime::read_clock(libc::CLOCK_MONOTONIC_COARSE);
    seconds * 1000 + nanos / 1_000_000
}

/// Monotonic nanoseconds. With minimal system calls they are right only to a scheduler tick,
/// because on some machines the exact clock needs a system call.
#[inline]
pub(crate) fn nanos() -> u64 {
    let clock =
        if sys::is_minimal() { libc::CLOCK_MONOTONIC_COARSE } else { libc::CLOCK_MONOTONIC };
    let (seconds, nanos) = c_runtime::read_clock(clock);
    seconds * 1_000_000_000 + nanos
}

/// Nanoseconds since 1970. The coarse clock can be behind the times of a file that was just written.
pub(crate) fn calendar_nanos() -> u64 {
    let (seconds, nanos) = c_runtime::read_clock(libc::CLOCK_REALTIME);
    seconds.saturating_mul(1_000_000_000).saturating_add(nanos)
}

/// The process's id. Where the kernel may not be asked, a number that is no process's id, and
/// that changes in a forked child before the heap's handler runs there.
pub(crate) fn id() -> u32 {
    sys::getpid().unwrap_or_else(|_| !at_fork::generation())
}

/// Sleeps for `length`, or until a signal is handled.
pub(crate) fn nap(length: Duration) {
    sys::futex_wait(&AtomicU32::new(0), 0, Some(length));
}

/// Makes every running thread of the process execute a full memory barrier. Returns whether it
/// did: sandboxes and kernels before 4.14 may refuse.
pub(crate) fn barrier_on_all_threads() -> bool {
    let barrier = || sys::membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED).is_ok();
    barrier() || (prepare_barrier() && barrier())
}

/// Instant while the process has one thread, and milliseconds later, so it is worth doing early.
pub(crate) fn prepare_barrier() -> bool {
    let is_ready = sys::membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED).is_ok();
    HAS_BARRIER.store(is_ready, Relaxed);
    is_ready
}

/// Relaxed: it only sizes caches, and each barrier reports for itself whether it happened.
static HAS_BARRIER: AtomicBool = AtomicBool::new(false);

/// Whether the last attempt to prepare the barrier succeeded.
pub(crate) fn has_barrier() -> bool {
    HAS_BARRIER.load(Relaxed)
}

/// Writes one line to stderr without allocating or locking.
pub(crate) fn warn(message: fmt::Arguments<'_>) {
    let mut line = StackText::new();
    // An overlong message is cut short.
    let _ = write!(line, "numapool: {message}");
    let _ = line.push(b"\n");
    let _ = without_signals(|| sys::write(libc::STDERR_FILENO, line.as_bytes()));
}

/// Runs `write` so that a closed pipe or a full file raises no signal, provided that signals may be
/// blocked.
pub(crate) fn without_signals<T>(write: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
    const SIGPIPE: u64 = 1 << (libc::SIGPIPE - 1);
    const SIGXFSZ: u64 = 1 << (libc::SIGXFSZ - 1);
    let blocked_before = sys::mask_signals(libc::SIG_BLOCK, SIGPIPE | SIGXFSZ);
    let outcome = write();
    let raised = match outcome {
        Err(Errno::EPIPE) => SIGPIPE,
        Err(Errno::EFBIG) => SIGXFSZ,
        _ => 0,
    };
    if let Ok(blocked_before) = blocked_before {
        // One that the program blocks itself cannot harm it, and may have been pending already.
        if raised & !blocked_before != 0 {
            sys::discard_signal(raised);
        }
        let _ = sys::mask_signals(libc::SIG_SETMASK, blocked_before);
    }
    outcome
}

/// Ends the process, for misuse after which the heap cannot be trusted.
#[cold]
pub(crate) fn die(message: fmt::Arguments<'_>) -> ! {
    warn(message);
    std::process::abort()
}

/// `vm.overcommit_memory`: 0 for the default heuristic, 1 to grant anything, and 2 for strict.
pub(super) fn overcommit_mode() -> usize {
    let mode = super::text::read_number(&super::Linux, c"/proc/sys/vm/overcommit_memory");
    mode.ok().flatten().unwrap_or(0)
}

/// The most that the kernel would grant to one request of glibc's, if it goes by size: memory plus
/// swap. Our own mappings are not checked, since they are made without reserving swap.
pub(crate) fn largest_overcommit() -> Option<usize> {
    (overcommit_mode() == 0).then_some(())?;
    let machine = sys::sysinfo().ok()?;
    let units = usize::try_from(machine.totalram.saturating_add(machine.totalswap)).ok()?;
    Some(units.saturating_mul(machine.mem_unit as usize))
}

/// Passes on each `NAME=value` of the environment, or nothing in a set-uid program.
pub(crate) fn for_each_variable(found: &mut dyn FnMut(&[u8])) {
    /// Relaxed: it is set before the program can start a thread.
    static HAS_LIBC_STARTED: AtomicBool = AtomicBool::new(false);
    if c_runtime::auxiliary_value(libc::AT_SECURE) != 0 {
        return;
    }
    if c_runtime::for_each_variable(found) {
        HAS_LIBC_STARTED.store(true, Relaxed);
    } else if !(HAS_LIBC_STARTED.load(Relaxed) && sys::is_known_to_be_minimal()) {
        // The dynamic loader allocates before libc has an environment, and `clearenv` removes it.
        let _ = text::for_each_piece(&Linux, ENVIRONMENT_FILE, b"\0", found);
    }
}

/// Whether a variable is set to one of `words`, whatever its case and the quotes round it.
pub(crate) fn is_variable_one_of(name: &str, words: &[&str]) -> bool {
    let mut is_one = false;
    for_each_variable(&mut |entry| {
        if let Some([b'=', value @ ..]) = entry.strip_prefix(name.as_bytes()) {
            let value = str::from_utf8(value).unwrap_or("").trim().trim_matches(['"', '\'']);
            is_one = words.iter().any(|word| value.eq_ignore_ascii_case(word));
        }
    });
    is_one
}
