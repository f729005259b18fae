//! A rayon thread pool for each node, and helpers that carry an [`Account`](crate::Account) into jobs.
//!
//! Work inside `install` runs on the pool's node, and with [`NumaAlloc`](crate::NumaAlloc) as the
//! global allocator it allocates there. What the caller allocated beforehand stays where it is.
//!
//! ```
//! use rayon::prelude::*;
//!
//! for (node, pool) in numapool::rayon::pool_per_node()? {
//!     let squares: Vec<u64> = pool.install(|| (0..1000_u64).into_par_iter().map(|n| n * n).collect());
//!     assert_eq!(squares[12], 144);
//!     assert_eq!(pool.install(numapool::workers::current_node), node);
//! }
//! # Ok::<(), numapool::Error>(())
//! ```

mod accounts;

pub use accounts::{ChargedIterator, charged, join, spawn};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::per_node;
use crate::types::{Error, NodeId};

/// A pool for each node whose CPUs this process may use, in order of node, with a thread for each
/// of those CPUs.
///
/// Under a cgroup's CPU quota, the pools share it in proportion to their CPUs. Each has at least
/// one thread.
///
/// # Errors
///
/// As for [`pool_on`].
pub fn pool_per_node() -> Result<Vec<(NodeId, ThreadPool)>, Error> {
    per_node::for_every_node(|node, share| build(node, share, |builder| builder))
}

/// A pool whose threads are pinned to `node`. `configure` may change their number, names and so on.
///
/// By default it has a thread for each CPU that it may use, up to the cgroup's whole CPU quota.
///
/// # Errors
///
/// If the node has no CPU that this process may use, or threads cannot be pinned or started.
pub fn pool_on(
    node: impl Into<NodeId>,
    configure: impl Fn(ThreadPoolBuilder) -> ThreadPoolBuilder + Sync,
) -> Result<ThreadPool, Error> {
    build(node.into(), usize::MAX, configure)
}

fn build(
    node: NodeId,
    share: usize,
    configure: impl Fn(ThreadPoolBuilder) -> ThreadPoolBuilder + Sync,
) -> Result<ThreadPool, Error> {
    per_node::build_on(node, share, |threads| {
        let name = move |index| format!("rayon-{node}-{index}");
        configure(ThreadPoolBuilder::new().num_threads(threads).thread_name(name)).build()
    })
}
