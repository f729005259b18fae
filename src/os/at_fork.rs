//! Runs the heap's handlers round `fork`, as near to the system call as libc allows.
//!
//! `fork` runs prepare handlers in reverse order of registration and the others in order. Any of
//! them may wait for a thread that is inside `malloc`, so the heap's must be registered first: it
//! is then locked last, and usable first afterwards. `libnumapool.so` sees every registration and
//! can make sure of that. A Rust program's come after those of its shared libraries' constructors.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

#[cfg(numapool_preload)]
pub(crate) use glibc_locks::register_others;

use super::c_runtime;

struct Handlers {
    is_locked: fn() -> bool,
    prepare: fn(),
    in_parent: fn(),
    in_child: fn(),
}

static HEAP: OnceLock<Handlers> = OnceLock::new();
static LOG: OnceLock<fn()> = OnceLock::new();

/// The thread for which the heap's `prepare` has run, or 0. Relaxed: the heap's locks admit one
/// such thread at a time, and a thread only looks for itself.
static PREPARED_THREAD: AtomicUsize = AtomicUsize::new(0);

/// Relaxed: it changes only while a process has one thread.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Sets the heap's handlers; calls after the first change nothing. It does not allocate from this
/// heap, so it may be called inside the first `malloc`.
pub(crate) fn register(is_locked: fn() -> bool, prepare: fn(), in_parent: fn(), in_child: fn()) {
    HEAP.get_or_init(|| Handlers { is_locked, prepare, in_parent, in_child });
    install();
}

/// Sets the memory log's handler, which runs in a child just after the heap's.
pub(crate) fn register_log(in_child: fn()) {
    LOG.get_or_init(|| in_child);
    install();
}

/// The forks between the first call and this process.
pub(crate) fn generation() -> u32 {
    install();
    generation_so_far()
}

/// As [`generation`], for the allocation path, where the handlers are installed and nothing may allocate.
pub(crate) fn generation_so_far() -> u32 {
    GENERATION.load(Relaxed)
}

/// Takes our place in libc's list of handlers.
pub(crate) fn install() {
    // Relaxed: it only picks the one thread that registers.
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.load(Relaxed) && !IS_INSTALLED.swap(true, Relaxed) {
        c_runtime::at_fork(prepare, in_parent, in_child);
    }
}

fn is_known_to_have_one_thread() -> bool {
    #[cfg(numapool_preload)]
    return super::glibc::is_single_threaded();
    #[cfg(not(numapool_preload))]
    false
}

extern "C" fn prepare() {
    #[cfg(numapool_preload)]
    glibc_locks::hold();
    // With one thread, a lock is held only if a signal handler has interrupted the heap. glibc lets
    // such a handler fork, so the heap is left as it is, and the child may only `exec` or `_exit`.
    if let Some(heap) = HEAP.get()
        && !(is_known_to_have_one_thread() && (heap.is_locked)())
    {
        (heap.prepare)();
        PREPARED_THREAD.store(c_runtime::thread_handle(), Relaxed);
    }
}

/// The heap's handlers, if its `prepare` has run for this fork.
fn take_prepared() -> Option<&'static Handlers> {
    PREPARED_THREAD.compare_exchange(c_runtime::thread_handle(), 0, Relaxed, Relaxed).ok()?;
    HEAP.get()
}

extern "C" fn in_parent() {
    if let Some(heap) = take_prepared() {
        (heap.in_parent)();
    }
    #[cfg(numapool_preload)]
    glibc_locks::release(false);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    if let Some(heap) = take_prepared() {
        (heap.in_child)();
    }
    if let Some(log) = LOG.get() {
        log();
    }
    #[cfg(numapool_preload)]
    glibc_locks::release(true);
}

/// After the last prepare handler, `fork` takes two locks that glibc holds while it calls `malloc`:
/// those of its lists of streams and of fork handlers. Both must be ours before the heap is locked.
#[cfg(numapool_preload)]
mod glibc_locks {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
    use std::time::Duration;

    use crate::os::{glibc, process};

    /// Stands in for the lock on the list of handlers, which glibc does not export. The Acquire in
    /// `take_turn` pairs with the Release of whoever had it.
    static IS_TURN_TAKEN: AtomicBool = AtomicBool::new(false);
    /// Relaxed: only the thread that holds the list of streams uses it.
    static HAS_FORK_THE_TURN: AtomicBool = AtomicBool::new(false);

    /// Gives up after about 0.2 s. An older glibc holds its lock throughout the prepare handlers,
    /// so a thread that has the turn may be waiting for this very fork.
    fn take_turn() -> bool {
        (0..1000).any(|_| {
            let is_free = !IS_TURN_TAKEN.swap(true, Acquire);
            if !is_free {
                process::nap(Duration::from_micros(150));
            }
            is_free
        })
    }

    /// Runs `register`, which adds another library's handlers to glibc's list, after adding ours.
    pub(crate) fn register_others<T>(register: impl FnOnce() -> T) -> T {
        super::install();
        let has_turn = take_turn();
        let outcome = register();
        if has_turn {
            IS_TURN_TAKEN.store(false, Release);
        }
        outcome
    }

    /// Not with one thread, where `fork` takes no lock and may be called from a signal handler. Nor
    /// after a `dlopen`, when other prepare handlers run after ours and may wait for a stream.
    pub(super) fn hold() {
        if glibc::is_hidden_by_us() && !glibc::is_single_threaded() {
            glibc::hold_streams();
            HAS_FORK_THE_TURN.store(take_turn(), Relaxed);
        }
    }

    pub(super) fn release(is_child: bool) {
        if HAS_FORK_THE_TURN.swap(false, Relaxed) || is_child {
            IS_TURN_TAKEN.store(false, Release);
        }
        glibc::release_streams(is_child);
    }
}
