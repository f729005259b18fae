//! What sysfs says about nodes. A kernel without NUMA reads as one node, number 0.

use super::text::{self, StackBytes};
use super::{CpuMask, Errno, Kernel, NodeMask};
use crate::types::{IdListParser, KIB, NodeId};

const ONLY_NODE: NodeId = NodeId::new(0);
const LOCAL_DISTANCE: u32 = 10;

fn node_file(node: NodeId, name: &str) -> Result<StackBytes<64>, Errno> {
    StackBytes::format(format_args!("/sys/devices/system/node/node{node}/{name}"))
}

fn or_only_node(nodes: Result<NodeMask, Errno>) -> Result<NodeMask, Errno> {
    match nodes {
        Err(Errno::ENOENT) => Ok(NodeMask::from_iter([ONLY_NODE.get()])),
        nodes => nodes,
    }
}

pub(crate) fn online(kernel: &dyn Kernel) -> Result<NodeMask, Errno> {
    or_only_node(text::read_list(kernel, c"/sys/devices/system/node/online"))
}

pub(crate) fn with_memory(kernel: &dyn Kernel) -> Result<NodeMask, Errno> {
    or_only_node(text::read_list(kernel, c"/sys/devices/system/node/has_memory"))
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

/// A node's online CPUs.
pub(crate) fn cpus(kernel: &dyn Kernel, node: NodeId) -> Result<CpuMask, Errno> {
    let online = text::read_list(kernel, c"/sys/devices/system/cpu/online");
    match text::read_list(kernel, node_file(node, "cpulist")?.as_c_str()) {
        Ok(mut cpus) => {
            if let Ok(online) = &online {
                cpus.intersect(online);
            }
            Ok(cpus)
        }
        Err(Errno::ENOENT) if node == ONLY_NODE => {
            online.or_else(|_| super::thread::inherited_cpus().cloned())
        }
        Err(errno) => Err(errno),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeMemory {
    pub(crate) total: usize,
    /// Free memory plus page cache, which the kernel can reclaim.
    pub(crate) available: usize,
}

pub(crate) fn memory(kernel: &dyn Kernel, node: NodeId) -> Result<NodeMemory, Errno> {
    let keys = ["MemTotal:", "MemFree:", "Active(file):", "Inactive(file):"];
    let fields = match text::read_fields(kernel, node_file(node, "meminfo")?.as_c_str(), keys) {
        Err(Errno::ENOENT) if node == ONLY_NODE => {
            text::read_fields(kernel, c"/proc/meminfo", keys)
        }
        fields => fields,
    };
    let [Some(total), Some(free), active, inactive] = fields? else { return Err(Errno::EINVAL) };
    let cache = active.unwrap_or(0).saturating_add(inactive.unwrap_or(0));
    Ok(NodeMemory {
        total: total.saturating_mul(KIB),
        available: free.saturating_add(cache).saturating_mul(KIB),
    })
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
    if outcome == Err(Errno::ENOENT) && node == ONLY_NODE {
        found(node, LOCAL_DISTANCE);
        return Ok(());
    }
    outcome
}

/// The member of `candidates` nearest to `node`; the lowest id among equals.
pub(crate) fn nearest(kernel: &dyn Kernel, node: NodeId, candidates: &NodeMask) -> Option<NodeId> {
    if candidates.contains(node.get()) {
        return Some(node);
    }
    let mut best: Option<(u32, NodeId)> = None;
    // Without distances, any candidate is as good as another.
    let _ = distances(kernel, node, &mut |target, distance| {
        if candidates.contains(target.get()) && best.is_none_or(|(least, _)| distance < least) {
            best = Some((distance, target));
        }
    });
    best.map(|(_, target)| target).or_else(|| candidates.iter().next().map(NodeId::new))
}

/// The part of a node's free memory that the kernel keeps from programs: each zone's low
/// watermark, and what it sets aside for requests that can use no other zone.
pub(crate) fn kernel_reserve(kernel: &dyn Kernel, node: NodeId) -> Result<usize, Errno> {
    let (mut on_node, mut low, mut managed, mut pages) = (false, 0usize, 0, 0usize);
    let outcome = text::for_each_line(kernel, c"/proc/zoneinfo", &mut |line| {
        let mut words = text::words(line);
        let key = words.next().unwrap_or_default();
        let mut numbers = words
            .filter_map(|word| word.split(|byte| !byte.is_ascii_digit()).find_map(text::number));
        match key {
            b"Node" => on_node = numbers.next() == Some(node.get() as usize),
            b"low" => low = numbers.next().unwrap_or(0),
            b"managed" => managed = numbers.next().unwrap_or(0),
            b"protection:" if on_node => {
                let kept = low.saturating_add(numbers.max().unwrap_or(0));
                pages = pages.saturating_add(kept.min(managed));
            }
            _ => {}
        }
    });
    match outcome {
        Ok(()) | Err(Errno::ENOENT | Errno::EACCES) => Ok(pages.saturating_mul(kernel.page_size())),
        Err(errno) => Err(errno),
    }
}
