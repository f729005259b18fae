//! Figures for operators.

#[cfg(feature = "metrics")]
mod metrics;
