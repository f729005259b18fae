//! `numapool topology`: nodes, distances and devices.

use std::collections::BTreeMap;
use std::path::PathBuf;

use numapool::topology::{Device, DeviceKind, Node, Topology};
use numapool::{ByteSize, NodeId, NodeSet};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::present::{self, Align, Cell, Style, Table, count};

/// With more nodes than this, distances are grouped, since a matrix would not fit.
const LARGEST_MATRIX: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Show the machine in a file that `lstopo FILE.xml` wrote, and not this one
    #[arg(long, value_name = "FILE")]
    xml: Option<PathBuf>,
    /// List every PCI function, not only GPUs, accelerators, network and storage
    #[arg(long)]
    all: bool,
    /// Print JSON, which always has every PCI function
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let topology = args.xml.as_ref().map_or_else(Topology::detect, Topology::from_xml_file)?;
    let devices = with_gpu_numbers(&topology)?;
    if args.json {
        return present::print_json(to_json(&topology, &devices));
    }
    let sections = [
        Some(summary(&topology)),
        Some(node_table(&topology)),
        distances(&topology),
        device_table(&devices, args.all),
    ];
    present::print(&sections.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}

/// Each device, and its `gpu:N` if it has one.
fn with_gpu_numbers(topology: &Topology) -> Result<Vec<(&Device, Option<usize>)>, Failure> {
    Ok(topology.devices()?.iter().map(|device| (device, topology.gpu_number(device))).collect())
}

fn to_json(topology: &Topology, devices: &[(&Device, Option<usize>)]) -> Value {
    let node = |node: &Node| {
        let distance = |to: &Node| topology.distance(node.id(), to.id());
        json!({
            "id": node.id().get(),
            "cpus": node.cpus().iter().collect::<Vec<_>>(),
            "memory_bytes": node.memory_bytes(),
            "allowed_cpus": node.allowed_cpus().iter().collect::<Vec<_>>(),
            "memory_allowed": node.memory_allowed(),
            "device_memory": node.is_device_memory(),
            "last_level_cache_bytes": topology.last_level_cache_bytes(node.id()),
            "distances": topology.nodes().iter().map(distance).collect::<Vec<_>>(),
        })
    };
    let device = |(device, gpu): &(&Device, Option<usize>)| {
        json!({
            "pci": device.pci(),
            "names": device.names(),
            "node": device.node().map(NodeId::get),
            "kind": device.kind().to_string(),
            "gpu": gpu,
        })
    };
    json!({
        "nodes_known": topology.nodes_are_known(),
        "nodes": topology.nodes().iter().map(node).collect::<Vec<_>>(),
        "devices": devices.iter().map(device).collect::<Vec<_>>(),
    })
}

fn summary(topology: &Topology) -> String {
    let nodes = topology.nodes();
    let cpus = count(nodes.iter().map(|node| node.cpus().len()).sum(), "CPU");
    let memory = match nodes.iter().map(Node::memory_bytes).sum() {
        Some(bytes) => format!("{} of memory", ByteSize::new(bytes)),
        None => "memory of unknown size".to_owned(),
    };
    let nodes = count(nodes.len(), "node");
    if topology.nodes_are_known() {
        return format!("{nodes}, {cpus}, {memory}\n");
    }
    present::paragraph(&format!(
        "{nodes} that this process may use, {memory}. Their CPUs and distances are unknown, because \
         /sys/devices/system/node is missing or hidden; mount sysfs at /sys to see them."
    ))
}

fn node_table(topology: &Topology) -> String {
    let mut table = Table::new([
        ("Node", Align::Right),
        ("Memory", Align::Right),
        ("Cache", Align::Right),
        ("CPUs", Align::Left),
        ("Notes", Align::Left),
    ]);
    let absent = |word| Cell::styled(word, Style::Faint);
    for node in topology.nodes() {
        let memory = match node.memory_bytes() {
            None => absent("unknown"),
            Some(0) => absent("none"),
            Some(bytes) => Cell::new(ByteSize::new(bytes)),
        };
        let cache = topology.last_level_cache_bytes(node.id()).map(ByteSize::new);
        table.row([
            Cell::new(node.id()),
            memory,
            cache.map_or(Cell::new(""), Cell::new),
            match node.cpus() {
                cpus if !cpus.is_empty() => Cell::new(cpus),
                _ => absent(if topology.nodes_are_known() { "none" } else { "unknown" }),
            },
            Cell::styled(notes(topology, node).join("; "), Style::Warning),
        ]);
    }
    table.to_string()
}

fn notes(topology: &Topology, node: &Node) -> Vec<String> {
    let mut notes = Vec::new();
    if let (Some(0), Ok(nearest)) = (node.memory_bytes(), topology.nearest_memory(node.id())) {
        notes.push(format!("uses the memory of node {nearest}"));
    }
    if node.is_device_memory() {
        notes.push("GPU memory, used only when named".to_owned());
    }
    if !node.memory_allowed() {
        notes.push("memory not allowed".to_owned());
    }
    match node.allowed_cpus() {
        allowed if allowed == node.cpus() => {}
        allowed if allowed.is_empty() => notes.push("CPUs not allowed".to_owned()),
        allowed => notes.push(format!("allowed CPUs: {allowed}")),
    }
    notes
}

fn distances(topology: &Topology) -> Option<String> {
    let ids: Vec<NodeId> = topology.nodes().iter().map(Node::id).collect();
    if ids.len() == 1 || !topology.nodes_are_known() {
        return None;
    }
    if ids.iter().all(|&id| topology.distance(id, id).is_none()) {
        return Some("The machine gives no distances between its nodes.\n".to_owned());
    }
    if ids.len() > LARGEST_MATRIX {
        return Some(grouped_distances(topology, &ids));
    }
    Some(present::matrix("Distance", &ids, &ids, |from, to| {
        let style = if from == to { Style::Good } else { Style::Plain };
        topology.distance(from, to).map_or(Cell::new("?"), |it| Cell::styled(it, style))
    }))
}

fn grouped_distances(topology: &Topology, ids: &[NodeId]) -> String {
    let mut table = Table::new([("Node", Align::Right), ("Distance to nodes", Align::Left)]);
    for &from in ids {
        let mut groups: BTreeMap<u32, NodeSet> = BTreeMap::new();
        for &to in ids {
            if let Some(distance) = topology.distance(from, to) {
                groups.entry(distance).or_default().insert(to);
            }
        }
        let groups: Vec<_> = groups.iter().map(|(it, nodes)| format!("{it} to {nodes}")).collect();
        table.row([Cell::new(from), Cell::new(groups.join("; "))]);
    }
    table.to_string()
}

fn device_table(devices: &[(&Device, Option<usize>)], all: bool) -> Option<String> {
    let is_minor =
        |device: &Device| matches!(device.kind(), DeviceKind::Other | DeviceKind::Display);
    let (shown, hidden): (Vec<_>, Vec<_>) = devices.iter().partition(|it| all || !is_minor(it.0));
    let mut table = Table::new([
        ("Device", Align::Left),
        ("Node", Align::Right),
        ("Kind", Align::Left),
        ("Names", Align::Left),
    ]);
    for (device, gpu) in shown {
        let gpu = gpu.map(|index| format!("gpu:{index}"));
        let names: Vec<&str> = gpu.iter().chain(device.names()).map(String::as_str).collect();
        table.row([
            Cell::new(device.pci()),
            device.node().map_or(Cell::styled("unknown", Style::Warning), Cell::new),
            Cell::new(device.kind()),
            Cell::new(names.join(" ")),
        ]);
    }
    let mut text = table.to_string();
    if !hidden.is_empty() {
        let hint = format!("--all adds {}", count(hidden.len(), "other PCI function"));
        text += &(Style::Faint.paint(&hint) + "\n");
    }
    (!text.is_empty()).then_some(text)
}
