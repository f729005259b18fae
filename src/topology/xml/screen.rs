//! Makes an export safe to give to hwloc.
//!
//! hwloc trusts its input: a missing attribute or sets that disagree end in a failed assertion or
//! a null pointer, and its built-in parser reads only what its own writer lays out. So it never
//! sees the user's file. It gets a copy of the parts that matter here, in version 2 of the format,
//! with each value checked first.

use std::collections::BTreeSet;

use super::bitmap::{self, Bitmap};
use super::distances;
use super::element::{self, Element};
use crate::os::MAX_NODES;
use crate::topology::pci::PciAddress;

/// The error is the cause, as a clause.
pub(super) fn screened(text: &str) -> Result<String, String> {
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
    let mut nodes = node_ids(machine)?;
    let distances = if is_v1 {
        distances::screened_v1(machine, &nodes)?
    } else {
        distances::screened(topology, &nodes)?
    };
    // In version 1 a machine without NUMA has no node, and holds the memory itself.
    let mut own_node = None;
    if is_v1 && nodes.is_empty() {
        own_node = Some(Memory::of(machine, 0)?);
        nodes.push(0);
    }
    if machine.cpus()?.is_empty() || nodes.is_empty() {
        return Err(machine.damage("the machine has no CPUs or no nodes"));
    }

    let all_nodes = sets("nodeset", &nodes.into_iter().collect());
    let head = format!("type=\"Machine\"{all_nodes}");
    let mut screen = Screen { is_v1, all_nodes, addresses: BTreeSet::new() };
    let machine = screen.container(machine, &head, own_node, u8::MAX)?.xml;
    Ok(format!("<topology version=\"2.0\">\n{machine}{distances}</topology>\n"))
}

fn node_id(node: Element<'_>) -> Result<u32, String> {
    node.read("os_index", |text| text.parse().ok().filter(|&id| (id as usize) < MAX_NODES))
}

/// In the order of the file.
fn node_ids(machine: Element<'_>) -> Result<Vec<u32>, String> {
    let objects = machine.0.descendants().filter(|it| it.has_tag_name("object")).map(Element);
    let mut ids = Vec::new();
    for node in objects.filter(|object| object.get("type") == Some("NUMANode")) {
        let id = node_id(node)?;
        if ids.contains(&id) {
            return Err(node.damage("two nodes have the same number"));
        }
        ids.push(id);
    }
    Ok(ids)
}

fn sets(name: &str, bits: &Bitmap) -> String {
    let bits = bitmap::format(bits);
    format!(" {name}=\"{bits}\" complete_{name}=\"{bits}\"")
}

fn object(attributes: &str, inside: &str) -> String {
    format!("<object {attributes}>\n{inside}</object>\n")
}

/// A node, with all its attributes but the CPUs.
struct Memory {
    id: u32,
    head: String,
}

impl Memory {
    fn of(element: Element<'_>, id: u32) -> Result<Self, String> {
        let (bytes, subtype) = (element.size("local_memory")?, element.label("subtype"));
        let nodeset = sets("nodeset", &Bitmap::from([id]));
        let head = format!(
            "type=\"NUMANode\" os_index=\"{id}\" subtype=\"{subtype}\" \
             local_memory=\"{bytes}\"{nodeset}"
        );
        Ok(Self { id, head })
    }
}

/// An object that has CPUs, with all that is under it.
struct Branch {
    cpus: Bitmap,
    xml: String,
}

struct Screen {
    is_v1: bool,
    /// hwloc narrows this to the nodes of each object.
    all_nodes: String,
    addresses: BTreeSet<PciAddress>,
}

impl Screen {
    /// Copies an object whose CPUs are those of its children. Caches in it lie below `cache_level`.
    fn container(
        &mut self,
        element: Element<'_>,
        head: &str,
        own_node: Option<Memory>,
        cache_level: u8,
    ) -> Result<Branch, String> {
        let cpus = element.cpus()?;
        let cpuset = sets("cpuset", &cpus);
        let (mut nodes, mut branches, mut devices) =
            (Vec::from_iter(own_node), Vec::new(), String::new());
        for child in element.children("object") {
            match child.read("type", Some)? {
                "NUMANode" | "MemCache" if !self.is_v1 => collect_nodes(child, &mut nodes)?,
                "Bridge" | "PCIDev" | "OSDev" | "Misc" => devices += &self.devices(child)?,
                kind => branches.push(self.branch(child, kind, cache_level)?),
            }
        }
        let mut below: Vec<u32> = branches.iter().flat_map(|it| &it.cpus).copied().collect();
        below.sort_unstable();
        if !below.iter().eq(&cpus) {
            return Err(element.damage("its cpuset is not that of the objects in it"));
        }
        branches.sort_by_key(|branch| branch.cpus.first().copied().unwrap_or(u32::MAX));
        nodes.sort_by_key(|node| node.id);
        let node = |node: &Memory| object(&format!("{}{cpuset}", node.head), "");
        let mut inside: String = nodes.iter().map(node).collect();
        inside.extend(branches.into_iter().map(|branch| branch.xml));
        Ok(Branch { cpus, xml: object(&format!("{head}{cpuset}"), &(inside + &devices)) })
    }

    fn branch(&mut self, element: Element<'_>, kind: &str, above: u8) -> Result<Branch, String> {
        let (nodes, mut level, mut own_node) = (&self.all_nodes, above, None);
        // Not a group: hwloc merges those, and then fails its own check on the order of nodes.
        let package = format!("type=\"Package\"{nodes}");
        let is_code_cache = element.get("cache_type") == Some("2");
        let head = match kind {
            "PU" => return self.cpu(element),
            // Version 1 puts CPUs inside their node, and version 2 beside it.
            "NUMANode" => {
                own_node = Some(Memory::of(element, node_id(element)?)?);
                package
            }
            "Cache" | "L1Cache" | "L2Cache" | "L3Cache" | "L4Cache" | "L5Cache"
                if !is_code_cache =>
            {
                let levels = 1..above.min(6);
                level =
                    element.read("depth", |it| it.parse().ok().filter(|it| levels.contains(it)))?;
                let bytes = element.size("cache_size")?;
                format!("type=\"L{level}Cache\" depth=\"{level}\" cache_size=\"{bytes}\"{nodes}")
            }
            // Nothing here tells these kinds apart.
            "Group" | "Package" | "Socket" | "Die" | "Core" | "Cache" | "L1iCache" | "L2iCache"
            | "L3iCache" => package,
            _ => return element.read("type", |_| None),
        };
        self.container(element, &head, own_node, level)
    }

    fn cpu(&mut self, element: Element<'_>) -> Result<Branch, String> {
        let (id, cpus) = (element.number::<u32>("os_index")?, element.cpus()?);
        if !cpus.iter().eq([&id]) {
            return Err(element.damage("a PU's cpuset is not its own number"));
        }
        let mut devices = String::new();
        for child in element.children("object") {
            devices += &self.devices(child)?;
        }
        let head =
            format!("type=\"PU\" os_index=\"{id}\"{}{}", sets("cpuset", &cpus), self.all_nodes);
        Ok(Branch { cpus, xml: object(&head, &devices) })
    }

    /// The PCI functions at and under `element`, without the bridges between.
    fn devices(&mut self, element: Element<'_>) -> Result<String, String> {
        let mut xml = match element.get("type") {
            Some("PCIDev") => self.function(element)?,
            Some("Bridge" | "OSDev" | "Misc") => String::new(),
            _ => return element.read("type", |_| None),
        };
        for child in element.children("object") {
            xml += &self.devices(child)?;
        }
        Ok(xml)
    }

    fn function(&mut self, element: Element<'_>) -> Result<String, String> {
        let address = element.read("pci_busid", PciAddress::parse)?;
        if !self.addresses.insert(address) {
            return Err(element.damage("two devices have the same address"));
        }
        let (class, vendor, device) = element.read("pci_type", |text| {
            let words = text.split([' ', '[', ':', ']']).filter(|word| !word.is_empty());
            let mut ids = words.map(|word| u16::from_str_radix(word, 16).ok());
            Some((ids.next()??, ids.next()??, ids.next()??))
        })?;
        let named = element.children("object").filter(|it| it.get("type") == Some("OSDev"));
        let name = |it: Element<'_>| {
            object(&format!("type=\"OSDev\" name=\"{}\" osdev_type=\"0\"", it.label("name")), "")
        };
        // hwloc drops a device whose domain is over 16 bits, so the address travels as the name.
        let head = format!(
            "type=\"PCIDev\" name=\"{address}\" pci_busid=\"0000:00:00.0\" \
             pci_type=\"{class:04x} [{vendor:04x}:{device:04x}] [0000:0000] 00\""
        );
        Ok(object(&head, &named.map(name).collect::<String>()))
    }
}

/// Each node at or under `element`, without memory-side caches between.
fn collect_nodes(element: Element<'_>, nodes: &mut Vec<Memory>) -> Result<(), String> {
    match element.get("type") {
        Some("NUMANode") => nodes.push(Memory::of(element, node_id(element)?)?),
        Some("MemCache" | "Misc") => {}
        _ => return element.read("type", |_| None),
    }
    element.children("object").try_for_each(|child| collect_nodes(child, nodes))
}
