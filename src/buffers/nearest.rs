//! Which of several copies is nearest to each CPU.

use crate::os::thread::current_cpu;
use crate::topology::Topology;
use crate::types::{NodeId, NodeSet};

/// The index of the nearest copy, by CPU.
pub(super) struct Nearest(Box<[usize]>);

impl Nearest {
    /// For one copy on each of `nodes`, in rising order.
    pub(super) fn new(nodes: &NodeSet, topology: &Topology) -> Self {
        let mut nearest = Vec::new();
        for node in topology.nodes() {
            let best = Self::among(nodes.iter(), node.id(), topology).unwrap_or(0);
            for cpu in node.cpus().iter().map(|cpu| cpu as usize) {
                nearest.resize(nearest.len().max(cpu + 1), 0);
                nearest[cpu] = best;
            }
        }
        Self(nearest.into())
    }

    /// The position of the one of `nodes` that is nearest to `from`.
    pub(super) fn among(
        nodes: impl Iterator<Item = NodeId>,
        from: NodeId,
        topology: &Topology,
    ) -> Option<usize> {
        let cost = |to| (to != from, topology.distance(from, to).unwrap_or(u32::MAX));
        nodes.enumerate().min_by_key(|&(_, to)| cost(to)).map(|(index, _)| index)
    }

    /// For the CPU that runs the calling thread. One that came online later gets the first copy.
    #[inline]
    pub(super) fn index(&self) -> usize {
        self.0.get(current_cpu() as usize).copied().unwrap_or(0)
    }
}
