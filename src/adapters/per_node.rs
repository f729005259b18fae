//! What building a thread pool for a node takes, whichever crate's pool it is.

use std::fmt::Display;
use std::thread;

use crate::types::{CpuSet, Error, ErrorKind, NodeId};
use crate::workers;

/// Calls `build` with the number of threads to start, which is at most `share`. The call is made on
/// a thread that is pinned to `node`, so the new threads inherit the pin and never run elsewhere.
pub(super) fn build_on<T: Send, E: Display + Send>(
    node: NodeId,
    share: usize,
    build: impl Fn(usize) -> Result<T, E> + Sync,
) -> Result<T, Error> {
    let threads = || usable_cpus().min(share);
    let (_, built) = workers::on_nodes([node].into_iter(), |_| build(threads()))?.remove(0);
    built.map_err(|error| {
        let remedy = "check `ulimit -u`, `ulimit -n` and the cgroup's pids.max";
        let message = format!("cannot start the threads of node {node}: {error}; {remedy}");
        Error::new(ErrorKind::System, message)
    })
}

/// Calls `build` with each node and its share of the cgroup's CPU quota.
pub(super) fn for_every_node<T>(
    build: impl Fn(NodeId, usize) -> Result<T, Error>,
) -> Result<Vec<(NodeId, T)>, Error> {
    let machine = workers::machine()?;
    let nodes = machine.require_worker_nodes()?;
    let cpus = nodes.iter().map(|node| Ok(machine.node(node)?.allowed_cpus()));
    let cpus = cpus.collect::<Result<Vec<_>, Error>>()?;
    // The caller may be pinned, so a thread that may use every node counts the CPUs.
    let all = CpuSet::from_iter(cpus.iter().copied().flatten());
    let count = |_| workers::pin_current_to_cpus(&all).map(|_pinned| usable_cpus());
    let quota = workers::on_nodes(nodes.iter().take(1), count)?.pop().map_or(Ok(0), |it| it.1)?;
    let shares = share_out(quota, &cpus.iter().map(|it| it.len()).collect::<Vec<_>>());
    nodes.iter().zip(shares).map(|(node, share)| Ok((node, build(node, share)?))).collect()
}

/// The CPUs that the calling thread may use, up to the cgroup's quota.
fn usable_cpus() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Divides `quota` threads among nodes in proportion to their `cpus`. Each gets at least one.
fn share_out(quota: usize, cpus: &[usize]) -> Vec<usize> {
    let mut shares = vec![1; cpus.len()];
    for _ in cpus.len()..quota {
        // The node whose CPUs would be the least full with one more thread.
        let fullness =
            |&a: &usize, &b: &usize| ((shares[a] + 1) * cpus[b]).cmp(&((shares[b] + 1) * cpus[a]));
        let Some(next) = (0..cpus.len()).min_by(fullness) else { break };
        shares[next] += 1;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::share_out;

    #[test]
    fn the_quota_is_shared_in_proportion_and_no_node_goes_without() {
        assert_eq!(share_out(8, &[32, 32]), [4, 4]);
        assert_eq!(share_out(5, &[32, 32]), [3, 2]);
        assert_eq!(share_out(8, &[8, 24]), [2, 6]);
        assert_eq!(share_out(4, &[1, 63]), [1, 3]);
        assert_eq!(share_out(2, &[4, 4, 4]), [1, 1, 1]);
        assert_eq!(share_out(12, &[1, 4, 7]), [1, 4, 7]);
    }
}
