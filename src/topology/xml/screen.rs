//! Makes an export safe to give to hwloc.
//!
//! hwloc trusts its input: a missing attribute or sets that disagree end in a failed assertion or
//! a null pointer, and its built-in parser reads only what its own writer lays out. So it never
//! sees the user's file. It gets a copy of the parts that matter here, each value checked first.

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
    let nodes = node_ids(machine)?;
    if machine.cpus()?.is_empty() || (nodes.is_empty() && !is_v1) {
        return Err(machine.damage("the machine has no CPUs or no nodes"));
    }

    let all_nodes = if nodes.is_empty() { String::new() } else { sets("nodeset", &nodes) };
    let mut screen = Screen { is_v1, all_nodes, addresses: BTreeSet::new() };
    let (version, head, inside, beside) = if is_v1 {
        // Here a machine without NUMA has no node, and holds the memory itself.
        let bytes = machine.size("local_memory")?;
        let memory =
            if nodes.is_empty() { format!(" local_memory=\"{bytes}\"") } else { String::new() };
        ("", memory, distances::screened_v1(machine, &nodes)?, String::new())
    } else {
        (" version=\"2.0\"", String::new(), String::new(), distances::screened(topology, &nodes)?)
    };
    let head = format!("type=\"Machine\"{head}{}", screen.all_nodes);
    let machine = screen.container(machine, &head, inside, u8::MAX)?.xml;
    Ok(format!("<topology{version}>\n{machine}{beside}</topology>\n"))
}

fn node_id(node: Element<'_>) -> Result<u32, String> {
    node.read("os_index", |text| text.parse().ok().filter(|&id| (id as usize) < MAX_NODES))
}

fn node_ids(parent: Element<'_>) -> Result<Bitmap, String> {
    let mut ids = Bitmap::new();
    let objects = parent.0.descendants().filter(|it| it.has_tag_name("object")).map(Element);
    for node in objects.filter(|object| object.get("type") == Some("NUMANode")) {
        if !ids.insert(node_id(node)?) {
            return Err(node.damage("two nodes have the same number"));
        }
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

/// A node's attributes, less its CPUs.
fn node_head(node: Element<'_>) -> Result<String, String> {
    let (id, bytes, subtype) = (node_id(node)?, node.size("local_memory")?, node.label("subtype"));
    let nodeset = sets("nodeset", &Bitmap::from([id]));
    Ok(format!(
        "type=\"NUMANode\" os_index=\"{id}\" subtype=\"{subtype}\" local_memory=\"{bytes}\"{nodeset}"
    ))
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
        mut inside: String,
        cache_level: u8,
    ) -> Result<Branch, String> {
        let cpus = element.cpus()?;
        let cpuset = sets("cpuset", &cpus);
        let (mut nodes, mut branches, mut devices) = (Vec::new(), Vec::new(), String::new());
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
        // Version 1 lists distances in the file's order of nodes, which must therefore stay.
        if !self.is_v1 {
            branches.sort_by_key(|branch| branch.cpus.first().copied().unwrap_or(u32::MAX));
        }
        nodes.sort();
        inside.extend(nodes.iter().map(|(_, head)| object(&format!("{head}{cpuset}"), "")));
        inside.extend(branches.into_iter().map(|branch| branch.xml));
        Ok(Branch { cpus, xml: object(&format!("{head}{cpuset}"), &(inside + &devices)) })
    }

    fn branch(&mut self, element: Element<'_>, kind: &str, above: u8) -> Result<Branch, String> {
        let (nodes, mut level) = (&self.all_nodes, above);
        let is_code_cache = element.get("cache_type") == Some("2");
        let head = match kind {
            "PU" => return self.cpu(element),
            "NUMANode" => node_head(element)?,
            "Cache" | "L1Cache" | "L2Cache" | "L3Cache" | "L4Cache" | "L5Cache"
                if !is_code_cache =>
            {
                let levels = 1..above.min(6);
                level =
                    element.read("depth", |it| it.parse().ok().filter(|it| levels.contains(it)))?;
                let bytes = element.size("cache_size")?;
                let kind = if self.is_v1 { "Cache".to_owned() } else { format!("L{level}Cache") };
                format!("type=\"{kind}\" depth=\"{level}\" cache_size=\"{bytes}\"{nodes}")
            }
            // Groups may nest in any order, and nothing here tells these kinds apart.
            "Group" | "Package" | "Socket" | "Die" | "Core" | "Cache" | "L1iCache" | "L2iCache"
            | "L3iCache" => format!("type=\"Group\"{nodes}"),
            _ => return element.read("type", |_| None),
        };
        self.container(element, &head, String::new(), level)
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

/// The id and attributes of each node at or under `element`, without memory-side caches between.
fn collect_nodes(element: Element<'_>, nodes: &mut Vec<(u32, String)>) -> Result<(), String> {
    match element.get("type") {
        Some("NUMANode") => nodes.push((node_id(element)?, node_head(element)?)),
        Some("MemCache" | "Misc") => {}
        _ => return element.read("type", |_| None),
    }
    element.children("object").try_for_each(|child| collect_nodes(child, nodes))
}
