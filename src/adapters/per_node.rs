//! What building a thread pool for a node takes, whichever crate's pool it is.

use std::fmt::Display;
use std::thread;

use crate::types::{Error, ErrorKind, NodeId};
use crate::workers;

/// Calls `build` with the number of threads to start, on a thread that is pinned to `node`. Those
/// threads inherit the pin, so none ever runs elsewhere, and its failure comes back from here.
pub(super) fn build_on<T: Send, E: Display + Send>(
    node: NodeId,
    build: impl Fn(usize) -> Result<T, E> + Sync,
) -> Result<T, Error> {
    // Counts the pinned thread's CPUs, up to the cgroup's quota.
    let threads = || thread::available_parallelism().map_or(1, usize::from);
    let (_, built) = workers::on_nodes([node].into_iter(), |_| build(threads()))?.remove(0);
    built.map_err(|error| {
        let remedy = "check `ulimit -u`, `ulimit -n` and the cgroup's pids.max";
        let message = format!("cannot start the threads of node {node}: {error}; {remedy}");
        Error::new(ErrorKind::System, message)
    })
}

pub(super) fn for_every_node<T>(
    build: impl Fn(NodeId) -> Result<T, Error>,
) -> Result<Vec<(NodeId, T)>, Error> {
    workers::machine()?
        .require_worker_nodes()?
        .iter()
        .map(|node| Ok((node, build(node)?)))
        .collect()
}
