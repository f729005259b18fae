//! How much memory a node has, and what it is used for.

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

/// The numbers in a line such as `protection: (0, 1024)`.
pub(super) fn numbers(line: &[u8]) -> impl Iterator<Item = usize> {
    line.split(|byte| !byte.is_ascii_digit()).filter_map(text::number)
}

/// Passes on the lines of `/proc/zoneinfo` that are about `node`; none if the file is hidden.
pub(super) fn for_each_zone_line(
    kernel: &dyn Kernel,
    node: NodeId,
    found: &mut dyn FnMut(&[u8]),
) -> Result<(), Errno> {
    let mut is_on_node = false;
    let outcome = text::for_each_line(kernel, c"/proc/zoneinfo", &mut |line| {
        if line.starts_with(b"Node") {
            is_on_node = numbers(line).next() == Some(node.get() as usize);
        } else if is_on_node {
            found(line);
        }
    });
    outcome.or_else(|errno| if text::is_absent(errno) { Ok(()) } else { Err(errno) })
}

/// How far the kernel may raise a node's watermarks as its memory fragments: by default, by one and
/// a half times each zone's high one.
pub(crate) fn greatest_boost(kernel: &dyn Kernel, node: NodeId) -> Result<usize, Errno> {
    let mut pages = 0usize;
    for_each_zone_line(kernel, node, &mut |line| {
        if text::words(line).next() == Some(b"high") {
            pages = pages.saturating_add(numbers(line).next().unwrap_or(0));
        }
    })?;
    Ok(pages.saturating_add(pages / 2).saturating_mul(kernel.page_size()))
}

/// The part of a node's free memory that the kernel keeps from programs: each zone's low
/// watermark, and what it sets aside for requests that can use no other zone.
pub(crate) fn kernel_reserve(kernel: &dyn Kernel, node: NodeId) -> Result<usize, Errno> {
    // At any moment the kernel may raise a zone's watermarks by a huge page, if the zone has four.
    // The callers' margins cover one of 2 MiB, but not those of larger base pages.
    let huge_page = if kernel.page_size() > 4 * KIB { kernel.page_size() / 8 } else { 0 };
    let (mut low, mut managed, mut boosted, mut pages) = (0usize, 0, 0, 0usize);
    for_each_zone_line(kernel, node, &mut |line| match text::words(line).next() {
        Some(b"low") => low = numbers(line).next().unwrap_or(0),
        Some(b"managed") => managed = numbers(line).next().unwrap_or(0),
        Some(b"boost") => boosted = numbers(line).next().unwrap_or(0),
        Some(b"protection:") => {
            // `low` includes the boost that is in force.
            let boost =
                if managed >= 4 * huge_page { huge_page.saturating_sub(boosted) } else { 0 };
            let protection = numbers(line).max().unwrap_or(0);
            let kept = low.saturating_add(boost).saturating_add(protection);
            pages = pages.saturating_add(kept.min(managed));
        }
        _ => {}
    })?;
    Ok(pages.saturating_mul(kernel.page_size()))
}
