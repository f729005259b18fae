//! What the log needs of the system. None of it uses Rust's allocator or its thread-local storage.

use super::ring::Ring;
pub(super) use crate::os::c_runtime::{spawn, thread_id};
pub(super) use crate::os::process::nanos;
use crate::os::{Errno, Linux, at_fork, c_runtime, metadata, sys};
use crate::pool::Thread;

/// An empty ring that is never unmapped.
pub(super) fn new_ring<const WORDS: usize>() -> Result<&'static Ring<WORDS>, Errno> {
    let words = sys::map_words()?;
    metadata::place(&Linux, Thread::current().home(), || Ring::new(words)).or(Err(Errno::ENOMEM))
}

pub(super) fn install_handlers(at_exit: extern "C" fn(), in_child: fn()) {
    c_runtime::at_exit(at_exit);
    at_fork::register_log(in_child);
}
