//! The memory log, and in `samples` the heap profiler.
//!
//! For the log, threads put binary records in one ring, whose order is the log's, and a writer
//! thread turns them into JSON Lines.
//!
//! Recording runs inside `malloc`, so it takes no lock and allocates nothing. A block is recorded
//! after it is granted and before it is freed, so two uses of an address never overlap in the log.

mod api;
mod context;

mod event;
mod file;
mod json;

mod ring;
pub(crate) mod samples;
mod session;
mod system;
mod writer;

pub use api::{MemoryLog, Tensor};
pub use context::{Step, StepGuard};
pub(crate) use event::{allocated, failure, freed, resized, spill, wait};

/// Starts what the variables ask for, on the first call. No lock may be held.
pub(crate) fn start_from_environment() {
    samples::start_from_environment();
    session::start_from_environment();
}
