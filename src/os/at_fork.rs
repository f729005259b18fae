//! Runs the heap's handlers round `fork`, as near to the system call as libc allows.
//!
//! `fork` runs prepare handlers in reverse order of registration and the others in order. Any of
//! them may wait for a thread that is inside `malloc`, so the heap's must be registered first: it
//! is then locked last, and usable first afterwards.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::c_runtime;

struct Handlers {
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
pub(crate) fn register(prepare: fn(), in_parent: fn(), in_child: fn()) {
    HEAP.get_or_init(|| Handlers { prepare, in_parent, in_child });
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

extern "C" fn prepare() {
    if let Some(heap) = HEAP.get() {
        (heap.prepare)();
        PREPARED_THREAD.store(c_runtime::thread_handle(), Relaxed);
    }
}

/// The heap's handlers, unless they were registered in the middle of this fork.
fn take_prepared() -> Option<&'static Handlers> {
    PREPARED_THREAD.compare_exchange(c_runtime::thread_handle(), 0, Relaxed, Relaxed).ok()?;
    HEAP.get()
}

extern "C" fn in_parent() {
    if let Some(heap) = take_prepared() {
        (heap.in_parent)();
    }
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    if let Some(heap) = take_prepared() {
        (heap.in_child)();
    }
    if let Some(log) = LOG.get() {
        log();
    }
}
