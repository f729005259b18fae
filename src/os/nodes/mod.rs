//! What the kernel says about nodes, from `/sys`, or from `/proc` where `/sys` is hidden.
//!
//! `/proc` names the nodes that this process may use and gives their memory, but not their CPUs or
//! distances. A kernel without NUMA reads as one node, number 0.

mod cma;
mod memory;
mod order;
#[cfg(test)]
mod tests;
mod zones;

use std::ffi::CStr;

pub(crate) use cma::{cma, memory_outside_cma};
pub(crate) use memory::{NodeMemory, memory};
pub(crate) use order::{by_distance, in_fallback_order, nearest};
pub(crate) use zones::{further_boost, kernel_reserve};

use super::text::{self, StackBytes};
use super::{CpuMask, Errno, Kernel, NodeMask};
use crate::types::{IdListParser, NodeId};

const ONLINE_NODES: &CStr = c"/sys/devices/system/node/online";
const ONLINE_CPUS: &CStr = c"/sys/devices/system/cpu/online";
const LOCAL_DISTANCE: u32 = 10;

fn node_file(node: NodeId, name: &str) -> Result<StackBytes<64>, Errno> {
    StackBytes::format(format_args!("/sys/devices/system/node/node{node}/{name}"))
}

/// One of the kernel's lists of nodes, or the cpuset where that list is hidden.
fn list_or_cpuset(kernel: &dyn Kernel, path: &CStr) -> Result<NodeMask, Errno> {
    match text::read_list(kernel, path) {
        Err(Errno::ENOENT) => Ok(in_cpuset(kernel).unwrap_or_else(|| NodeMask::from_iter([0]))),
        Err(errno) if text::is_absent(errno) => in_cpuset(kernel).ok_or(errno),
        nodes => nodes,
    }
}

pub(crate) fn online(kernel: &dyn Kernel) -> Result<NodeMask, Errno> {
    list_or_cpuset(kernel, ONLINE_NODES)
}

pub(crate) fn with_memory(kernel: &dyn Kernel) -> Result<NodeMask, Errno> {
    list_or_cpuset(kernel, c"/sys/devices/system/node/has_memory")
}

fn is_only_node(kernel: &dyn Kernel, node: NodeId) -> bool {
    online(kernel).is_ok_and(|nodes| nodes.iter().eq([node.get()]))
}

/// Whether we can tell which node's memory is near a CPU. False where `/sys` is missing or hidden
/// and the kernel may have several nodes; placement is then best left to the kernel.
pub(crate) fn are_known(kernel: &dyn Kernel) -> bool {
    if text::read_list(kernel, ONLINE_NODES).is_ok_and(|nodes: NodeMask| !nodes.is_empty()) {
        return true;
    }
    if let Some(allowed) = in_cpuset(kernel) {
        return allowed.iter().count() == 1;
    }
    // A kernel without NUMA has neither a list of nodes nor `numa_maps`. Their absence proves that
    // only if `/sys` or `/proc` is mounted.
    let open = |path| kernel.read(path, &mut |_| {});
    (open(ONLINE_CPUS).is_ok() || open(c"/proc/self/status").is_ok())
        && open(c"/proc/self/numa_maps") == Err(Errno::ENOENT)
}

/// The nodes that are a GPU's own memory. Only a caller who names one may be given its memory.
/// CXL and high-bandwidth memory have no CPUs either, but they initiate no accesses.
pub(crate) fn device_memory(kernel: &dyn Kernel) -> NodeMask {
    let initiators = c"/sys/devices/system/node/has_generic_initiator";
    let mut nodes: NodeMask = text::read_list(kernel, initiators).unwrap_or(NodeMask::EMPTY);
    // The directory is absent without NVIDIA's driver. A GPU that is no node says `Node: -1`.
    let _ = kernel.subdirectories(c"/proc/driver/nvidia/gpus", &mut |gpu| {
        let gpu = str::from_utf8(gpu).unwrap_or_default();
        let path = format_args!("/proc/driver/nvidia/gpus/{gpu}/numa_status");
        if let Ok(path) = StackBytes::<96>::format(path)
            && let Ok([Some(node)]) = text::read_fields(kernel, path.as_c_str(), ["Node:"])
            && let Ok(node) = u32::try_from(node)
        {
            nodes.insert(node);
        }
    });
    let has_cpus = |&node: &u32| cpus(kernel, NodeId::new(node)).is_ok_and(|it| !it.is_empty());
    nodes.iter().filter(|node| !has_cpus(node)).collect()
}

/// The nodes of this process's cpuset. Read from `/proc`, which works where `get_mempolicy` is
/// denied. `None` if the kernel has no cpusets.
pub(crate) fn in_cpuset(kernel: &dyn Kernel) -> Option<NodeMask> {
    let mut allowed = NodeMask::EMPTY;
    let mut insert = |ids: std::ops::RangeInclusive<u32>| ids.for_each(|id| allowed.insert(id));
    text::for_each_line(kernel, c"/proc/self/status", &mut |line| {
        if let Some(list) = line.strip_prefix(b"Mems_allowed_list:") {
            let mut parser = IdListParser::default();
            parser.feed(list, &mut insert);
            parser.finish(&mut insert);
        }
    })
    .ok()?;
    (!allowed.is_empty()).then_some(allowed)
}

/// A node's online CPUs. Where `/sys` is hidden, an error unless it is the only node.
pub(crate) fn cpus(kernel: &dyn Kernel, node: NodeId) -> Result<CpuMask, Errno> {
    let online = text::read_list(kernel, ONLINE_CPUS);
    match text::read_list(kernel, node_file(node, "cpulist")?.as_c_str()) {
        Ok(mut cpus) => {
            if let Ok(online) = &online {
                cpus.intersect(online);
            }
            Ok(cpus)
        }
        Err(errno) if text::is_absent(errno) && is_only_node(kernel, node) => {
            online.or_else(|_| super::thread::inherited_cpus().cloned())
        }
        Err(errno) => Err(errno),
    }
}

/// Reports the distance from `node` to each online node.
pub(crate) fn distances(
    kernel: &dyn Kernel,
    node: NodeId,
    found: &mut dyn FnMut(NodeId, u32),
) -> Result<(), Errno> {
    // The row has an entry per online node, in order; it is not indexed by id.
    let online = online(kernel)?;
    let mut targets = online.iter().map(NodeId::new);
    let path = node_file(node, "distance")?;
    let outcome = text::for_each_piece(kernel, path.as_c_str(), b" \n", &mut |word| {
        let distance = text::number(word).and_then(|number| u32::try_from(number).ok());
        if let (Some(target), Some(distance)) = (targets.next(), distance) {
            found(target, distance);
        }
    });
    if outcome.is_err_and(text::is_absent) && is_only_node(kernel, node) {
        found(node, LOCAL_DISTANCE);
        return Ok(());
    }
    outcome
}
