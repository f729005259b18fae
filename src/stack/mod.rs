//! Wrappers round an allocator: tracking, the memory log, pressure, retry, scopes and fixed-size buffers.

mod annex;
mod direct;
#[allow(unsafe_code)]
mod pressure;
#[allow(unsafe_code)]
mod retry;
mod stats;
#[cfg(test)]
mod tests;
mod timer;
#[allow(unsafe_code)]
mod tracking;
mod wait;
mod wait_queue;

mod sync {
    pub(super) use std::sync::atomic::AtomicUsize;

    pub(super) use parking_lot::Mutex;
}

pub(crate) use annex::AnnexStack;
pub(crate) use pressure::{Callbacks, Watch, Watermarks};
pub(crate) use retry::Retry;
pub use stats::Stats;
pub(crate) use stats::{explain, reset_peaks};
pub(crate) use tracking::Tracking;
