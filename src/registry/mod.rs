//! `ProcessState`: for each node one pool in its layers, and the way from a device to its pool.

#[allow(unsafe_code)]
mod annex;
mod config;
#[allow(unsafe_code)]
pub(crate) mod direct;
#[allow(unsafe_code)]
mod node_pool;
mod slots;
mod state;
mod when_full;

pub(crate) use annex::{AnnexBlock, AnnexPool, AnnexSettings};
pub use config::{PoolConfig, WhenFull};
pub use node_pool::NodePool;
pub use state::ProcessState;
