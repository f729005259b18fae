//! Figures for operators.

mod accounts;
mod census;
mod counts;
mod limits;
#[cfg(feature = "metrics")]
mod metrics;
mod node_usage;
pub(crate) mod numa_maps;
mod observer;
mod outside;
pub(crate) mod procfs;
mod room;
mod series;
mod smaps;
mod snapshot;

pub use accounts::AccountUsage;
pub use limits::ProcessLimit;
pub use node_usage::NodeUsage;
pub use observer::Observer;
pub use room::Room;
pub use snapshot::{PoolStats, Snapshot};
