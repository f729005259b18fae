//! The description of a machine, and look-ups in it.

use std::sync::Arc;

use super::cache::{self, Cache};
use super::sysfs::Sysfs;
use super::{Device, Node, device, live};
use crate::os::Once;
use crate::types::{Error, ErrorKind, NodeId, NodeSet};

/// A machine as it was when it was read. Clones are cheap and share what has been loaded.
#[derive(Clone, Debug)]
pub struct Topology(Arc<Machine>);

#[derive(Debug)]
struct Machine {
    /// Never empty, and in rising order of id.
    nodes: Vec<Node>,
    /// Present for the machine that this process runs on.
    sysfs: Option<Sysfs>,
    devices: Once<Vec<Device>>,
    caches: Once<Vec<Cache>>,
}

impl Topology {
    /// A machine whose devices and caches are read from `sysfs` when first asked for.
    pub(super) fn live(nodes: Vec<Node>, sysfs: Sysfs) -> Self {
        let (devices, caches) = Default::default();
        Self(Arc::new(Machine { nodes, sysfs: Some(sysfs), devices, caches }))
    }

    /// Some other machine, of which nothing more can be learnt.
    #[cfg(any(test, fuzzing, feature = "hwloc"))]
    pub(super) fn described(nodes: Vec<Node>, devices: Vec<Device>, caches: Vec<Cache>) -> Self {
        let devices = device::in_order(devices, &nodes).into();
        Self(Arc::new(Machine { nodes, sysfs: None, devices, caches: caches.into() }))
    }

    pub(super) fn sysfs(&self) -> Option<&Sysfs> {
        self.0.sysfs.as_ref()
    }

    /// Whether this describes the machine that the process runs on, and not a file.
    pub fn is_this_machine(&self) -> bool {
        self.0.sysfs.is_some()
    }

    /// False where `/sys` is missing or hidden on a machine that may have several nodes. The nodes
    /// are then those of the process's cpuset, without CPUs or distances. Their pools work, but no
    /// worker can be pinned to them.
    pub fn nodes_are_known(&self) -> bool {
        self.nodes().iter().all(|node| node.are_cpus_known)
    }

    /// The online nodes, in rising order of id. There is at least one.
    pub fn nodes(&self) -> &[Node] {
        &self.0.nodes
    }

    /// The node with this id.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnknownNode`] if there is none.
    pub fn node(&self, id: NodeId) -> Result<&Node, Error> {
        self.find_node(id).ok_or_else(|| {
            let known = self.nodes_where(|_| true);
            let message = format!("node {id} does not exist; this machine's nodes are {known}");
            Error::new(ErrorKind::UnknownNode, message)
        })
    }

    pub(super) fn find_node(&self, id: NodeId) -> Option<&Node> {
        let index = self.nodes().binary_search_by_key(&id, Node::id).ok()?;
        Some(&self.nodes()[index])
    }

    pub(super) fn nodes_where(&self, wanted: impl Fn(&Node) -> bool) -> NodeSet {
        self.nodes().iter().filter(|node| wanted(node)).map(Node::id).collect()
    }

    /// The firmware's relative cost of reaching `to`'s memory from `from`, where 10 is local.
    /// `None` if either node is unknown or the machine does not say.
    pub fn distance(&self, from: NodeId, to: NodeId) -> Option<u32> {
        self.find_node(from)?.distances.get(&to).copied()
    }

    /// The node of an online CPU, by the kernel's number. That node may have no memory.
    pub fn node_of_cpu(&self, cpu: u32) -> Option<NodeId> {
        self.nodes().iter().find(|node| node.cpus.contains(cpu)).map(Node::id)
    }

    /// The total size of the last-level caches that serve the node's CPUs. `None` if it has no
    /// CPUs or the machine does not say.
    pub fn last_level_cache_bytes(&self, node: NodeId) -> Option<usize> {
        let cpus = self.find_node(node)?.cpus();
        let load =
            || self.sysfs().map(|sysfs| live::caches(sysfs, self.nodes())).unwrap_or_default();
        cache::last_level_bytes(self.0.caches.get_or_init(load), cpus)
    }

    /// Every PCI function but the bridges between buses, in order of address. The first call
    /// reads them, which takes some milliseconds.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Topology`] if the PCI bus exists but cannot be listed.
    pub fn devices(&self) -> Result<&[Device], Error> {
        if let Some(devices) = self.0.devices.get() {
            return Ok(devices);
        }
        let devices = self.sysfs().map(live::devices).transpose()?.unwrap_or_default();
        Ok(self.0.devices.get_or_init(|| device::in_order(devices, self.nodes())))
    }
}
