//! Figures for operators.

mod limits;
#[cfg(feature = "metrics")]
mod metrics;

pub use limits::ProcessLimit;
