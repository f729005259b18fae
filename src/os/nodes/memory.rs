//! How much memory a node has, and what it is used for.

use super::zones::for_each_zone_line;
use super::{node_file, with_memory};
use crate::os::{Errno, Kernel, text};
use crate::types::{KIB, NodeId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeMemory {
    pub(crate) total: usize,
    pub(crate) free: usize,
    /// Free memory plus clean page cache. Locked and shared memory are not page cache here.
    pub(crate) available: usize,
    /// Kernel objects of the kinds that reclaim can free, whether or not they are in use.
    pub(crate) slab: usize,
}

const FIELDS: usize = 7;
const MEMINFO_KEYS: [&str; FIELDS] = [
    "MemTotal:",
    "MemFree:",
    "Active(file):",
    "Inactive(file):",
    "Dirty:",
    "Writeback:",
    "SReclaimable:",
];
/// The same figures in `/proc/zoneinfo`.
const ZONEINFO_KEYS: [&str; FIELDS] = [
    "managed",
    "free",
    "nr_active_file",
    "nr_inactive_file",
    "nr_dirty",
    "nr_writeback",
    "nr_slab_reclaimable",
];

impl NodeMemory {
    fn from_fields(fields: [Option<usize>; FIELDS], unit: usize) -> Result<Self, Errno> {
        let [Some(_), Some(_), ..] = fields else { return Err(Errno::EINVAL) };
        let [total, free, active, inactive, dirty, writeback, slab] =
            fields.map(|field| field.unwrap_or(0).saturating_mul(unit));
        let clean = active.saturating_add(inactive).saturating_sub(dirty).saturating_sub(writeback);
        Ok(Self { total, free, available: free.saturating_add(clean), slab })
    }

    pub(crate) fn saturating_add(self, other: Self) -> Self {
        Self {
            total: self.total.saturating_add(other.total),
            free: self.free.saturating_add(other.free),
            available: self.available.saturating_add(other.available),
            slab: self.slab.saturating_add(other.slab),
        }
    }
}

pub(crate) fn memory(kernel: &dyn Kernel, node: NodeId) -> Result<NodeMemory, Errno> {
    match text::read_fields(kernel, node_file(node, "meminfo")?.as_c_str(), MEMINFO_KEYS) {
        Err(errno) if text::is_absent(errno) => memory_from_proc(kernel, node),
        fields => NodeMemory::from_fields(fields?, KIB),
    }
}

/// Where `/proc/zoneinfo` is hidden too, each node counts as an equal share of the machine.
fn memory_from_proc(kernel: &dyn Kernel, node: NodeId) -> Result<NodeMemory, Errno> {
    let nodes = with_memory(kernel)?;
    if !nodes.contains(node.get()) {
        return Err(Errno::ENOENT);
    }
    let mut pages = [None; FIELDS];
    for_each_zone_line(kernel, node, &mut |line| {
        text::for_each_field(line, &ZONEINFO_KEYS, |index, count| {
            pages[index] = Some(count.unwrap_or(0).saturating_add(pages[index].unwrap_or(0)));
        });
    })?;
    NodeMemory::from_fields(pages, kernel.page_size()).or_else(|_| {
        let machine = text::read_fields(kernel, c"/proc/meminfo", MEMINFO_KEYS)?;
        NodeMemory::from_fields(machine.map(|kib| Some(kib? / nodes.iter().count())), KIB)
    })
}
