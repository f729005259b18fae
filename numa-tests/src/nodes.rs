//! What sysfs and procfs say about the nodes, limited to what the calling thread may use.

use std::fs;
use std::path::Path;

use crate::sys;

const NODES: &str = "/sys/devices/system/node";

/// An NVMe disk.
#[derive(Clone, Debug)]
pub struct Disk {
    /// The block device's name, such as `nvme0n1`.
    pub name: String,
    /// The controller's PCI address, such as `0000:81:00.0`.
    pub pci: String,
    /// `None` where the firmware does not say.
    pub node: Option<u32>,
}

/// Every node, usable or not.
pub fn online() -> Vec<u32> {
    list_in(&format!("{NODES}/online"))
}

/// The nodes whose memory this thread may use.
pub fn with_memory() -> Vec<u32> {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let mut nodes = list_in(&format!("{NODES}/has_memory"));
    if let Some(allowed) = status.lines().find_map(|line| line.strip_prefix("Mems_allowed_list:")) {
        nodes.retain(|node| parse_list(allowed).contains(node));
    }
    nodes
}

/// The nodes that this thread may run on.
pub fn with_cpus() -> Vec<u32> {
    online().into_iter().filter(|&node| !cpus_of(node).is_empty()).collect()
}

/// The nodes that offer this thread both.
pub fn with_cpus_and_memory() -> Vec<u32> {
    let memory = with_memory();
    with_cpus().into_iter().filter(|node| memory.contains(node)).collect()
}

/// The first and the last node that offer both.
pub fn two_with_cpus_and_memory() -> (u32, u32) {
    match with_cpus_and_memory()[..] {
        [first, .., last] => (first, last),
        ref few => panic!("only these nodes have CPUs and memory: {few:?}"),
    }
}

/// A node with CPUs and no memory.
pub fn memoryless() -> Option<u32> {
    let memory = list_in(&format!("{NODES}/has_memory"));
    with_cpus().into_iter().find(|node| !memory.contains(node))
}

/// A node with memory and no CPUs.
pub fn cpuless() -> Option<u32> {
    let cpus = list_in(&format!("{NODES}/has_cpu"));
    with_memory().into_iter().find(|node| !cpus.contains(node))
}

/// The CPUs of `node` that this thread may run on.
pub fn cpus_of(node: u32) -> Vec<u32> {
    let allowed = sys::affinity();
    let mut cpus = list_in(&format!("{NODES}/node{node}/cpulist"));
    cpus.retain(|cpu| allowed.contains(cpu));
    cpus
}

/// The firmware's distance between two nodes.
pub fn distance(from: u32, to: u32) -> u32 {
    let row = fs::read_to_string(format!("{NODES}/node{from}/distance")).unwrap();
    let column = online().iter().position(|&node| node == to).unwrap();
    row.split_whitespace().nth(column).unwrap().parse().unwrap()
}

/// One figure of a node's meminfo, such as `MemFree`, in bytes.
pub fn meminfo(node: u32, field: &str) -> usize {
    let text = fs::read_to_string(format!("{NODES}/node{node}/meminfo")).unwrap();
    let (_, rest) = text.split_once(&format!(" {field}:")).expect(field);
    rest.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
}

/// The bytes of a node that are free but on some CPU's own list, and so not in `MemFree`.
pub fn on_per_cpu_lists(node: u32) -> usize {
    zoneinfo(node, "count:")
}

/// A count of pages in `/proc/zoneinfo`, summed over a node's zones, in bytes.
pub fn zoneinfo(node: u32, key: &str) -> usize {
    let text = fs::read_to_string("/proc/zoneinfo").unwrap();
    let zones = text.split("Node ").filter(|zone| zone.starts_with(&format!("{node},")));
    let fields = zones.flat_map(str::lines).filter_map(|line| line.trim().split_once(' '));
    let counts = fields.filter(|(name, _)| *name == key).map(|(_, count)| count.trim());
    counts.map(|count| count.parse::<usize>().unwrap()).sum::<usize>() * sys::page_size()
}

/// How far the kernel may raise a small node's watermarks, where that is more than 2 MiB. It does so
/// by a huge page, and only if the node has four.
pub fn watermark_boost() -> usize {
    if sys::page_size() == 16 << 10 { 32 << 20 } else { 0 }
}

/// Every NVMe disk on a PCI bus.
pub fn disks() -> Vec<Disk> {
    let disk_at = |block: &Path| {
        let name = block.file_name()?.to_str().filter(|name| name.starts_with("nvme"))?;
        let function = block.join("device/device").canonicalize().ok()?;
        let node = fs::read_to_string(function.join("numa_node")).ok()?.trim().parse().ok();
        Some(Disk { name: name.into(), pci: function.file_name()?.to_str()?.into(), node })
    };
    let blocks = fs::read_dir("/sys/block").into_iter().flatten().flatten();
    blocks.filter_map(|block| disk_at(&block.path())).collect()
}

/// A disk on a usable node other than the first, where a lazy default would put it.
pub fn disk_off_the_first_node() -> Option<Disk> {
    let others = with_memory().split_off(1);
    disks().into_iter().find(|disk| disk.node.is_some_and(|node| others.contains(&node)))
}

/// A kernel without NUMA has no such files, and so no nodes.
fn list_in(path: &str) -> Vec<u32> {
    parse_list(&fs::read_to_string(path).unwrap_or_default())
}

fn parse_list(text: &str) -> Vec<u32> {
    let ranges = text.trim().split_terminator(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<u32>().unwrap()..=last.parse().unwrap()
    });
    ranges.flatten().collect()
}
