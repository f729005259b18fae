//! Figures for operators.

mod limits;
#[cfg(feature = "metrics")]
mod metrics;
mod outside;
mod procfs;
mod series;
mod snapshot;

pub use limits::ProcessLimit;
pub use snapshot::{PoolStats, Snapshot};
