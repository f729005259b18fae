//! Which nodes this process can allocate and run on, and why not the others.

use super::node::Barrier;
use super::{Node, Topology};
use crate::os::{NodeMask, nodes};
use crate::types::{Error, ErrorKind, NodeId, NodeSet};

impl Topology {
    /// The nodes that have memory which this process may use.
    pub fn memory_nodes(&self) -> NodeSet {
        self.nodes_where(Node::memory_usable)
    }

    /// The nodes to use when the caller names none: no GPU's memory, unless there is no other.
    pub(crate) fn default_memory_nodes(&self) -> NodeSet {
        let ordinary = self.nodes_where(|node| node.memory_usable() && !node.is_device_memory);
        if ordinary.is_empty() { self.memory_nodes() } else { ordinary }
    }

    /// The nodes that have CPUs which this process may use.
    pub fn worker_nodes(&self) -> NodeSet {
        self.nodes_where(|node| !node.allowed_cpus.is_empty())
    }

    /// `node` if its memory is usable, or else the nearest node whose memory is. Equally near
    /// nodes take turns as they do for the kernel, and a GPU's memory is passed over.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnknownNode`], or [`ErrorKind::NodeNotAllowed`] if no node is usable.
    pub fn nearest_memory(&self, node: NodeId) -> Result<NodeId, Error> {
        self.node(node)?;
        self.memory_nodes_by_distance(node).first().copied().ok_or_else(|| {
            let message = "this process may use no node's memory; widen its cpuset or its \
                           numactl --membind";
            Error::new(ErrorKind::NodeNotAllowed, message)
        })
    }

    /// The nodes that may serve `from`, nearest first. `from` leads if its memory is usable.
    pub(crate) fn memory_nodes_by_distance(&self, from: NodeId) -> Vec<NodeId> {
        let mut candidates = self.default_memory_nodes();
        if self.find_node(from).is_some_and(Node::memory_usable) {
            candidates.insert(from);
        }
        self.by_distance(from, &candidates)
    }

    /// `candidates`, nearest to `from` first.
    pub(crate) fn by_distance(&self, from: NodeId, candidates: &NodeSet) -> Vec<NodeId> {
        let mask = |nodes: &NodeSet| nodes.iter().map(NodeId::get).collect::<NodeMask>();
        let machine =
            || (mask(&self.nodes_where(|_| true)), mask(&self.nodes_where(Node::has_memory)));
        let distances = |node: NodeId, found: &mut dyn FnMut(NodeId, u32)| {
            let row = self.find_node(node).into_iter().flat_map(|node| &node.distances);
            row.for_each(|(&to, &distance)| found(to, distance));
        };
        nodes::in_fallback_order(from, &mask(candidates), &machine, &distances).collect()
    }

    /// An error where `/sys` is hidden, and with it the nodes' CPUs.
    pub(super) fn require_known_nodes(&self) -> Result<(), Error> {
        let message = "/sys/devices/system/node is missing or hidden, so which CPUs belong to \
                       which node is unknown; mount sysfs at /sys, read-only if need be";
        self.nodes_are_known().then_some(()).ok_or_else(|| Error::new(ErrorKind::Topology, message))
    }

    /// The worker nodes, for a caller that would otherwise silently start no worker.
    pub(crate) fn require_worker_nodes(&self) -> Result<NodeSet, Error> {
        let nodes = self.worker_nodes();
        if nodes.is_empty() {
            self.require_known_nodes()?;
        }
        Ok(nodes)
    }

    /// The node, if this process can allocate on it.
    pub(crate) fn require_memory(&self, id: NodeId) -> Result<&Node, Error> {
        let node = self.node(id)?;
        if !node.has_memory() {
            let nearest = self.nearest_memory(id)?;
            let message =
                format!("node {id} has no memory; use node {nearest}, the nearest that has some");
            return Err(Error::new(ErrorKind::MemorylessNode, message));
        }
        let (barrier, remedy) = match node.barrier {
            None => return Ok(node),
            Some(Barrier::Cpuset) => {
                ("this process's cpuset", "add it to cpuset.mems (in Docker, --cpuset-mems)")
            }
            Some(Barrier::InheritedPolicy) => {
                ("the memory policy that this process inherited", "add it to numactl --membind")
            }
        };
        let usable = self.memory_nodes();
        let message =
            format!("node {id} is outside {barrier}; {remedy}, or use an allowed node ({usable})");
        Err(Error::new(ErrorKind::NodeNotAllowed, message))
    }

    /// The node, if this process can run a thread on it.
    pub(crate) fn require_cpus(&self, id: NodeId) -> Result<&Node, Error> {
        let node = self.node(id)?;
        if !node.allowed_cpus.is_empty() {
            return Ok(node);
        }
        let (cpus, usable) = (&node.cpus, self.require_worker_nodes()?);
        Err(if cpus.is_empty() {
            let message = format!("node {id} has no online CPUs; use a node that has ({usable})");
            Error::new(ErrorKind::CpulessNode, message)
        } else {
            let message = format!(
                "the CPUs of node {id} ({cpus}) are outside this process's CPU mask; widen it \
                 (taskset, numactl or cpuset.cpus), or use an allowed node ({usable})"
            );
            Error::new(ErrorKind::NodeNotAllowed, message)
        })
    }
}
