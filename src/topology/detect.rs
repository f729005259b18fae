//! Nodes, CPUs and distances as the kernel tells them.
//!
//! These never come from hwloc, which hides memoryless nodes and lends CPUs to CPU-less ones.

use std::collections::BTreeMap;

use super::node::Barrier;
use super::sysfs::Sysfs;
use super::{Node, Topology};
use crate::os::thread::{self, MemoryPolicy};
use crate::os::{Errno, Kernel, Linux, NodeMask, nodes};
use crate::types::{CpuSet, Error, ErrorKind, NodeId};

/// The limits that a process was started with. `None` is no limit.
#[derive(Default)]
pub(super) struct Inherited {
    pub(super) cpus: Option<CpuSet>,
    pub(super) bound_nodes: Option<NodeMask>,
}

impl Inherited {
    /// A sandbox that denies these questions also denies setting what they ask about.
    fn of_this_process() -> Self {
        let bound_nodes = match thread::memory_policy() {
            Ok(MemoryPolicy::Bind(nodes)) => Some(nodes),
            _ => None,
        };
        Self { cpus: thread::inherited_cpus().ok().map(CpuSet::from), bound_nodes }
    }
}

impl Topology {
    /// Reads the machine that this process runs on. Devices and caches wait for their first use.
    ///
    /// A kernel without NUMA reads as one node, number 0. The `HWLOC_*` environment variables
    /// cannot substitute another machine. Without `/sys`, see [`Self::nodes_are_known`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Topology`] if the files in `/sys/devices/system/node` cannot be read.
    pub fn detect() -> Result<Self, Error> {
        let nodes = read_nodes(&Linux, &Inherited::of_this_process())?;
        Ok(Self::live(nodes, Sysfs::of_this_machine()))
    }

    /// A fake kernel's machine: all its CPUs are allowed, and it has no devices.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn read(kernel: &'static dyn Kernel) -> Result<Self, Error> {
        Ok(Self::described(read_nodes(kernel, &Inherited::default())?, Vec::new(), Vec::new()))
    }
}

fn unreadable(file: &str, errno: Errno) -> Error {
    let message = format!(
        "cannot read /sys/devices/system/node/{file}: {}; check that sysfs is mounted and readable",
        errno.desc()
    );
    Error::new(ErrorKind::Topology, message)
}

pub(super) fn read_nodes(kernel: &dyn Kernel, inherited: &Inherited) -> Result<Vec<Node>, Error> {
    let online = nodes::online(kernel).map_err(|errno| unreadable("online", errno))?;
    if online.is_empty() {
        return Err(unreadable("online", Errno::ENODATA));
    }
    let with_memory =
        nodes::with_memory(kernel).map_err(|errno| unreadable("has_memory", errno))?;
    let in_cpuset = nodes::in_cpuset(kernel);
    let (are_known, device_memory) = (nodes::are_known(kernel), nodes::device_memory(kernel));

    let read_node = |id: NodeId| {
        let cpus = match nodes::cpus(kernel, id) {
            Ok(cpus) => CpuSet::from(&cpus),
            Err(_) if !are_known => CpuSet::new(),
            Err(errno) => return Err(unreadable(&format!("node{id}/cpulist"), errno)),
        };
        let allowed_cpus =
            inherited.cpus.as_ref().map_or_else(|| cpus.clone(), |mask| cpus.intersection(mask));

        let size = nodes::memory(kernel, id).ok().map(|memory| memory.total);
        let has_memory = with_memory.contains(id.get()) || size.is_some_and(|bytes| bytes > 0);
        let memory_bytes = if has_memory { size } else { Some(0) };

        // The kernel leaves a memoryless node out of both masks, though nothing forbids it.
        let excludes = |mask: &Option<NodeMask>| {
            has_memory && mask.as_ref().is_some_and(|mask| !mask.contains(id.get()))
        };
        let barrier = if excludes(&in_cpuset) {
            Some(Barrier::Cpuset)
        } else {
            excludes(&inherited.bound_nodes).then_some(Barrier::InheritedPolicy)
        };

        let mut distances = BTreeMap::new();
        // Without distances a machine is still usable; they read as unknown.
        let _ = nodes::distances(kernel, id, &mut |to, distance| {
            distances.insert(to, distance);
        });
        Ok(Node {
            id,
            cpus,
            allowed_cpus,
            memory_bytes,
            is_device_memory: device_memory.contains(id.get()),
            are_cpus_known: are_known,
            barrier,
            distances,
        })
    };
    online.iter().map(NodeId::new).map(read_node).collect()
}
