//! One node.

use std::collections::BTreeMap;

use crate::types::{CpuSet, NodeId};

/// What keeps this process from a node's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Barrier {
    Cpuset,
    InheritedPolicy,
}

/// A NUMA node. It may lack CPUs, or memory.
#[derive(Clone, Debug)]
pub struct Node {
    pub(super) id: NodeId,
    pub(super) cpus: CpuSet,
    pub(super) allowed_cpus: CpuSet,
    pub(super) memory_bytes: Option<usize>,
    pub(super) is_device_memory: bool,
    /// False where `/sys` is hidden on a machine that may have several nodes.
    pub(super) are_cpus_known: bool,
    pub(super) barrier: Option<Barrier>,
    pub(super) distances: BTreeMap<NodeId, u32>,
}

impl Node {
    /// The kernel's number.
    pub fn id(&self) -> NodeId {
        self.id
    }

    /// The node's own online CPUs. No CPU belongs to two nodes.
    pub fn cpus(&self) -> &CpuSet {
        &self.cpus
    }

    /// Those of its CPUs that are in the mask this process inherited.
    pub fn allowed_cpus(&self) -> &CpuSet {
        &self.allowed_cpus
    }

    /// The size of its memory: `Some(0)` if it has none, `None` if the size is unknown.
    pub fn memory_bytes(&self) -> Option<usize> {
        self.memory_bytes
    }

    /// Whether the cpuset and any inherited `numactl --membind` let this process use its memory.
    pub fn memory_allowed(&self) -> bool {
        self.barrier.is_none()
    }

    /// Whether it is a GPU's own memory, which is used only by a caller who names the node.
    pub fn is_device_memory(&self) -> bool {
        self.is_device_memory
    }

    pub(super) fn has_memory(&self) -> bool {
        self.memory_bytes != Some(0)
    }

    pub(super) fn memory_usable(&self) -> bool {
        self.has_memory() && self.memory_allowed()
    }
}
