//! Which pool serves a request, and where it goes if that one is full.
//!
//! A [`Registry`](slots::Registry) has a slot for each node. Each `ProcessState` owns one, and the
//! global heap behind `NumaAlloc` and `malloc` is a static one.

mod by_hand;
pub(crate) mod direct;
mod entry;
pub(crate) mod global;
#[allow(unsafe_code)]
mod node_pool;
#[cfg(numapool_c)]
mod resizing;
mod slots;
mod state;
mod sub_pool;

pub use by_hand::{Pool, PoolBuilder, SubAllocatorBuilder};
pub use node_pool::NodePool;
#[cfg(numapool_c)]
pub(crate) use resizing::reallocate_on_its_node;
#[cfg(feature = "metrics")]
pub(crate) use slots::Registry;
pub use state::ProcessState;
pub(crate) use sub_pool::{StagedBlock, SubPool, SubPoolSettings};
