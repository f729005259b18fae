//! Heap profiles: which code holds memory, on which node and for which account.
//!
//! While sampling is on, the stack of a few allocations is recorded, in every pool of the process.
//! `numapool profile PID` reads those from outside, and `pprof` from inside.
//!
//! ```
//! use numapool::{Buffer, ProcessState, profile};
//!
//! profile::start(profile::DEFAULT_INTERVAL)?;
//! let table = Buffer::<u64>::zeroed(ProcessState::global()?.local_pool()?, 1 << 20)?;
//! # #[cfg(feature = "pprof")]
//! # {
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("heap.pb.gz");
//! std::fs::write(path, profile::pprof()?)?;
//! # }
//! profile::stop();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "pprof")]
mod assemble;
#[cfg(feature = "pprof")]
mod encode;
#[cfg(feature = "pprof")]
mod files;
#[cfg(feature = "pprof")]
mod messages;
#[cfg(feature = "pprof")]
mod model;
#[cfg(feature = "pprof")]
mod pages;
#[cfg(feature = "pprof")]
mod runtime;
#[cfg(feature = "pprof")]
mod sources;
#[cfg(feature = "pprof")]
mod stacks;
#[cfg(feature = "pprof")]
mod symbols;

use std::path::Path;

#[cfg(feature = "pprof")]
pub use sources::{pprof, pprof_of_dumps, pprof_of_process};

use crate::trace::samples;
use crate::types::Error;

/// 512 KiB, which is what `NUMAPOOL_PROFILE=on` gives.
pub const DEFAULT_INTERVAL: usize = samples::DEFAULT_INTERVAL;

/// Turns sampling on, or changes its interval: the mean number of bytes that are allocated between
/// samples. With 1, every block is a sample. Blocks that exist already are never in a profile.
///
/// Fails unless `interval` is from 1 byte to 1 TiB, or if there is no memory for the samples.
pub fn start(interval: usize) -> Result<(), Error> {
    samples::start(interval)
}

/// Takes no more samples. Those that were taken stay in the profile until their blocks are freed.
pub fn stop() {
    samples::stop();
}

/// Has the first request that is refused leave a dump of the samples at `path`, or with `None`
/// leave none. `%p` stands for the process id. `numapool profile FILE` reads the dump.
///
/// Setting a path turns sampling on, unless it has been stopped.
pub fn dump_on_refusal(path: Option<&Path>) -> Result<(), Error> {
    samples::dump_on_refusal(path)
}
