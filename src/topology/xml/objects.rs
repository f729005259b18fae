//! Reads an export's tree of objects into nodes, caches and devices, checking each value.
//!
//! hwloc itself is not asked: it trusts its input, so a damaged file ends in a failed assertion.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::distances;
use super::element::{self, Element};
use crate::os::MAX_NODES;
use crate::topology::cache::Cache;
use crate::topology::pci::{PciAddress, PciIds};
use crate::topology::{Device, Node, Topology};
use crate::types::{CpuSet, NodeId};

/// The error is the cause, as a clause.
pub(super) fn read(text: &str) -> Result<Topology, String> {
    let document = element::parse(text)?;
    let topology = Element(document.root_element());
    if !topology.0.has_tag_name("topology") {
        return Err("it is XML, but not an hwloc topology".to_owned());
    }
    let is_v1 = match topology.get("version").and_then(|version| version.split('.').next()) {
        None | Some("1") => true,
        Some("2" | "3") => false,
        Some(_) => return Err("its format is none of versions 1, 2 and 3".to_owned()),
    };
    let machine = match topology.children("object").collect::<Vec<_>>()[..] {
        [machine] if machine.get("type") == Some("Machine") => machine,
        _ => return Err(topology.damage("there must be exactly one Machine")),
    };
    let mut tree = Tree { is_v1, ..Tree::default() };
    let cpus = tree.container(machine, None, u8::MAX)?;
    // In version 1 a machine without NUMA has no node, and holds the memory itself.
    if is_v1 && tree.memories.is_empty() {
        tree.add_node(machine, 0, &cpus, 0)?;
    }
    if cpus.is_empty() || tree.memories.is_empty() {
        return Err(machine.damage("the machine has no CPUs or no nodes"));
    }
    let ids: Vec<u32> = tree.memories.iter().map(|memory| memory.id.get()).collect();
    let distances = match is_v1 {
        true => distances::read_v1(machine, &ids)?,
        false => distances::read(topology, &ids)?,
    };
    let nodes = tree.nodes(distances);
    let (holders, mut devices): (Vec<_>, Vec<_>) = tree.devices.drain(..).unzip();
    for (holder, device) in holders.into_iter().zip(&mut devices) {
        device.node = tree.node_near(holder, &nodes);
    }
    Ok(Topology::described(nodes, devices, tree.caches))
}

/// A node as the file has it.
struct Memory {
    id: NodeId,
    /// The holder that it hangs on, and that holder's CPUs.
    holder: usize,
    near: CpuSet,
    bytes: usize,
    subtype: String,
}

#[derive(Default)]
struct Tree {
    is_v1: bool,
    /// The objects that have CPUs are holders, numbered in the file's order from the machine's 0.
    /// This has the numbers in each one's subtree.
    subtrees: Vec<Range<usize>>,
    /// In the file's order.
    memories: Vec<Memory>,
    caches: Vec<Cache>,
    /// Each with its holder.
    devices: Vec<(usize, Device)>,
    addresses: BTreeSet<PciAddress>,
}

fn node_id(node: Element<'_>) -> Result<u32, String> {
    node.read("os_index", |text| text.parse().ok().filter(|&id| (id as usize) < MAX_NODES))
}

impl Tree {
    fn add_holder(&mut self) -> usize {
        let holder = self.subtrees.len();
        self.subtrees.push(holder..holder + 1);
        holder
    }

    /// Reads an object whose CPUs are those of its children. Caches in it lie below `cache_level`.
    fn container(
        &mut self,
        element: Element<'_>,
        own_node: Option<u32>,
        cache_level: u8,
    ) -> Result<CpuSet, String> {
        let (cpus, holder, mut below) = (element.cpus()?, self.add_holder(), Vec::new());
        if let Some(id) = own_node {
            self.add_node(element, id, &cpus, holder)?;
        }
        for child in element.children("object") {
            match child.read("type", Some)? {
                "NUMANode" | "MemCache" if !self.is_v1 => self.add_nodes(child, &cpus, holder)?,
                "Bridge" | "PCIDev" | "OSDev" | "Misc" => self.add_devices(child, holder)?,
                kind => below.extend(self.branch(child, kind, cache_level)?.iter()),
            }
        }
        below.sort_unstable();
        if !below.into_iter().eq(cpus.iter()) {
            return Err(element.damage("its cpuset is not that of the objects in it"));
        }
        self.subtrees[holder].end = self.subtrees.len();
        Ok(cpus)
    }

    fn branch(&mut self, element: Element<'_>, kind: &str, above: u8) -> Result<CpuSet, String> {
        let is_code_cache = element.get("cache_type") == Some("2");
        match kind {
            "PU" => self.cpu(element),
            // Version 1 puts CPUs inside their node, and version 2 beside it.
            "NUMANode" => self.container(element, Some(node_id(element)?), above),
            "Cache" | "L1Cache" | "L2Cache" | "L3Cache" | "L4Cache" | "L5Cache"
                if !is_code_cache =>
            {
                let levels = 1..above.min(6);
                let level =
                    element.read("depth", |it| it.parse().ok().filter(|it| levels.contains(it)))?;
                let (bytes, cpus) =
                    (element.size("cache_size")?, self.container(element, None, level)?);
                if bytes > 0 {
                    self.caches.push(Cache { level: level.into(), bytes, cpus: cpus.clone() });
                }
                Ok(cpus)
            }
            "Group" | "Package" | "Socket" | "Die" | "Core" | "Cache" | "L1iCache" | "L2iCache"
            | "L3iCache" => self.container(element, None, above),
            _ => element.read("type", |_| None),
        }
    }

    fn cpu(&mut self, element: Element<'_>) -> Result<CpuSet, String> {
        let (id, cpus) = (element.number::<u32>("os_index")?, element.cpus()?);
        if !cpus.iter().eq([id]) {
            return Err(element.damage("a PU's cpuset is not its own number"));
        }
        let holder = self.add_holder();
        element.children("object").try_for_each(|child| self.add_devices(child, holder))?;
        Ok(cpus)
    }

    /// Each node at or under `element`, without the memory-side caches between.
    fn add_nodes(
        &mut self,
        element: Element<'_>,
        near: &CpuSet,
        holder: usize,
    ) -> Result<(), String> {
        match element.get("type") {
            Some("NUMANode") => self.add_node(element, node_id(element)?, near, holder)?,
            Some("MemCache" | "Misc") => {}
            _ => return element.read("type", |_| None),
        }
        element.children("object").try_for_each(|child| self.add_nodes(child, near, holder))
    }

    fn add_node(
        &mut self,
        element: Element<'_>,
        id: u32,
        near: &CpuSet,
        holder: usize,
    ) -> Result<(), String> {
        if self.memories.iter().any(|memory| memory.id.get() == id) {
            return Err(element.damage("two nodes have the same number"));
        }
        let (bytes, subtype) = (element.size("local_memory")?, element.label("subtype"));
        self.memories.push(Memory { id: id.into(), holder, near: near.clone(), bytes, subtype });
        Ok(())
    }

    /// The PCI functions at and under `element`, without the bridges between.
    fn add_devices(&mut self, element: Element<'_>, holder: usize) -> Result<(), String> {
        match element.get("type") {
            Some("PCIDev") => self.add_function(element, holder)?,
            Some("Bridge" | "OSDev" | "Misc") => {}
            _ => return element.read("type", |_| None),
        }
        element.children("object").try_for_each(|child| self.add_devices(child, holder))
    }

    fn add_function(&mut self, element: Element<'_>, holder: usize) -> Result<(), String> {
        let address = element.read("pci_busid", PciAddress::parse)?;
        if !self.addresses.insert(address) {
            return Err(element.damage("two devices have the same address"));
        }
        let ids = element.read("pci_type", |text| {
            let words = text.split([' ', '[', ':', ']']).filter(|word| !word.is_empty());
            let mut ids = words.map(|word| u16::from_str_radix(word, 16).ok());
            Some(PciIds { class: ids.next()??, vendor: ids.next()??, device: ids.next()?? })
        })?;
        let mut device = Device::new(address, ids, None);
        let named = element.children("object").filter(|it| it.get("type") == Some("OSDev"));
        device.names.extend(named.map(|it| it.label("name")).filter(|name| !name.is_empty()));
        self.devices.push((holder, device));
        Ok(())
    }

    /// An export gives every node the CPUs that are near it. The kernel gives a CPU to one node,
    /// which is the one with ordinary memory, the tightest fit and the lowest id.
    fn nodes(&mut self, mut distances: distances::Rows) -> Vec<Node> {
        let is_special = |memory: &Memory| !matches!(&*memory.subtype, "" | "DRAM");
        self.memories.sort_by_key(|memory| (is_special(memory), memory.near.len(), memory.id));
        // An export writes "none" and "unknown" alike. Where other sizes are known, it is none.
        let has_sizes = self.memories.iter().any(|memory| memory.bytes > 0);
        let (mut nodes, mut taken) = (BTreeMap::new(), BTreeSet::new());
        for Memory { id, near, bytes, subtype, .. } in &self.memories {
            let is_lent = near.iter().any(|cpu| taken.contains(&cpu));
            let cpus = if is_lent { CpuSet::new() } else { near.clone() };
            taken.extend(cpus.iter());
            let node = Node {
                id: *id,
                allowed_cpus: cpus.clone(),
                cpus,
                memory_bytes: has_sizes.then_some(*bytes),
                is_device_memory: subtype == "GPUMemory",
                are_cpus_known: true,
                barrier: None,
                distances: distances.remove(id).unwrap_or_default(),
            };
            nodes.insert(*id, node);
        }
        nodes.into_values().collect()
    }

    /// Of the nodes above and under a device's holder, the one with CPUs. A device whose place is
    /// unknown hangs on the machine as a whole.
    fn node_near(&self, holder: usize, nodes: &[Node]) -> Option<NodeId> {
        let is_near = |memory: &&Memory| {
            self.subtrees[holder].contains(&memory.holder)
                || self.subtrees[memory.holder].contains(&holder)
        };
        let has_cpus = |id: &NodeId| {
            nodes
                .binary_search_by_key(id, Node::id)
                .is_ok_and(|index| !nodes[index].cpus.is_empty())
        };
        let near = self.memories.iter().filter(is_near).map(|memory| memory.id);
        let (with_cpus, cpuless): (Vec<_>, Vec<_>) = near.partition(has_cpus);
        match (&with_cpus[..], &cpuless[..]) {
            ([node], _) | ([], [node]) if holder != 0 => Some(*node),
            _ => None,
        }
    }
}
