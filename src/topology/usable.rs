//! Which nodes this process can allocate and run on, and why not the others.

use super::node::Barrier;
use super::{Node, Topology};
use crate::types::{Error, ErrorKind, NodeId, NodeSet};

impl Topology {
    /// The nodes that have memory which this process may use.
    pub fn memory_nodes(&self) -> NodeSet {
        self.nodes_where(Node::memory_usable)
    }

    /// The nodes that have CPUs which this process may use.
    pub fn worker_nodes(&self) -> NodeSet {
        self.nodes_where(|node| !node.allowed_cpus.is_empty())
    }

    /// `node` if its memory is usable, or else the nearest node whose memory is. Among equally
    /// near nodes the lowest id wins.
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

    /// The usable memory nodes, nearest first. `from` leads if it is one of them.
    pub(crate) fn memory_nodes_by_distance(&self, from: NodeId) -> Vec<NodeId> {
        let mut nodes: Vec<NodeId> = self.memory_nodes().iter().collect();
        nodes.sort_by_key(|&to| (to != from, self.distance(from, to).unwrap_or(u32::MAX)));
        nodes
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
        let (cpus, usable) = (&node.cpus, self.worker_nodes());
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
