//! Which of a node's CPUs do what.

use std::fs;

use crate::topology::Topology;
use crate::types::{CpuSet, Error, NodeId, NodeSet};

/// One node's part in a run.
#[derive(Debug)]
pub(super) struct Crew {
    pub(super) node: NodeId,
    /// Those that measure bandwidth. There is at least one, and the first measures all else.
    pub(super) cpus: Vec<u32>,
    /// Those that load the memory, or trade with the first. They are on other cores if there are any.
    pub(super) others: Vec<u32>,
    pub(super) nearest: NodeId,
    pub(super) farthest: NodeId,
}

impl Crew {
    /// `memory_nodes` are usable, and there is at least one.
    pub(super) fn new(
        node: NodeId,
        threads: usize,
        memory_nodes: &NodeSet,
        topology: &Topology,
    ) -> Result<Self, Error> {
        let allowed: Vec<u32> = topology.require_cpus(node)?.allowed_cpus().iter().collect();
        let by_distance = topology.by_distance(node, memory_nodes);
        Ok(Self {
            node,
            cpus: allowed.iter().copied().take(threads).collect(),
            others: apart(&allowed[1..], &core_of(allowed[0]), threads),
            nearest: by_distance[0],
            farthest: by_distance[by_distance.len() - 1],
        })
    }

    pub(super) fn leader(&self) -> u32 {
        self.cpus[0]
    }
}

/// The hardware threads that share a core with `cpu`, and so its caches.
fn core_of(cpu: u32) -> CpuSet {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    fs::read_to_string(path).ok().and_then(|list| list.trim().parse().ok()).unwrap_or_default()
}

fn apart(cpus: &[u32], core: &CpuSet, most: usize) -> Vec<u32> {
    let is_only_core = cpus.iter().all(|&cpu| core.contains(cpu));
    cpus.iter().copied().filter(|&cpu| is_only_core || !core.contains(cpu)).take(most).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leaders_core_is_shared_only_if_there_is_no_other() {
        let core = "0-1".parse().unwrap();
        assert_eq!(apart(&[1, 2, 3, 4], &core, 2), [2, 3]);
        assert_eq!(apart(&[1], &core, 2), [1]);
        assert_eq!(apart(&[], &core, 2), [0; 0]);
    }
}
