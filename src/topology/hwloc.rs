//! What hwloc knows: all of an exported machine, and this one's caches and extra device names.

use std::collections::BTreeMap;

use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};

use super::cache::Cache;
use super::pci::{PciAddress, PciIds};
use super::{Device, Node, Topology};
use crate::types::{CpuSet, NodeId};

type Hwloc = hwlocality::Topology;

/// With any of these set, hwloc may describe some other machine as if it were this one.
const REDIRECTING_VARIABLES: [&str; 5] =
    ["HWLOC_XMLFILE", "HWLOC_SYNTHETIC", "HWLOC_FSROOT", "HWLOC_CPUID_PATH", "HWLOC_COMPONENTS"];

fn build(builder: TopologyBuilder, devices: TypeFilter) -> Option<Hwloc> {
    let flags = BuildFlags::INCLUDE_DISALLOWED | BuildFlags::DONT_CHANGE_BINDING;
    builder.with_flags(flags).ok()?.with_io_type_filter(devices).ok()?.build().ok()
}

fn this_machine(devices: TypeFilter) -> Option<Hwloc> {
    if REDIRECTING_VARIABLES.iter().any(|name| std::env::var_os(name).is_some()) {
        return None;
    }
    build(Hwloc::builder(), devices).filter(Hwloc::is_this_system)
}

/// Empty if hwloc cannot be trusted to describe this machine.
pub(super) fn live_caches() -> Vec<Cache> {
    this_machine(TypeFilter::KeepNone).as_ref().map(caches).unwrap_or_default()
}

/// The names that hwloc has for PCI functions. Its plugins add some that sysfs lacks, such as
/// `cuda0` and `rsmi0`.
pub(super) fn live_names() -> Vec<(PciAddress, String)> {
    let Some(hwloc) = this_machine(TypeFilter::KeepImportant) else { return Vec::new() };
    let mut found = Vec::new();
    for object in hwloc.objects_with_type(ObjectType::PCIDevice) {
        if let Some(ObjectAttributes::PCIDevice(pci)) = object.attributes() {
            let (bus, slot, function) = (pci.bus_id(), pci.bus_device(), pci.function());
            let address = PciAddress { domain: pci.domain().into(), bus, slot, function };
            found.extend(names(object).map(|name| (address, name)));
        }
    }
    found
}

/// `xml` must have been screened. The error is the cause, as a clause.
pub(super) fn from_xml(xml: &str) -> Result<Topology, String> {
    let builder = Hwloc::builder().from_xml(xml).ok();
    let hwloc = builder.and_then(|builder| build(builder, TypeFilter::KeepAll));
    let hwloc = hwloc.ok_or("hwloc does not accept it")?;
    let nodes = nodes(&hwloc);
    let functions = hwloc.objects_with_type(ObjectType::PCIDevice);
    let devices = functions.filter_map(|object| device(object, &nodes)).collect();
    Ok(Topology::described(nodes, devices, caches(&hwloc)))
}

fn cpus(object: &TopologyObject) -> CpuSet {
    let Some(cpus) = object.cpuset() else { return CpuSet::new() };
    cpus.iter_set().map(|cpu| usize::from(cpu) as u32).collect()
}

fn node_id(object: &TopologyObject) -> NodeId {
    NodeId::new(object.os_index().unwrap_or(0) as u32)
}

fn names(function: &TopologyObject) -> impl Iterator<Item = String> {
    let names = function.io_children().filter_map(TopologyObject::name);
    names.filter(|name| !name.is_empty()).map(|name| name.to_string_lossy().into_owned())
}

fn caches(hwloc: &Hwloc) -> Vec<Cache> {
    let cache = |object: &TopologyObject| {
        let ObjectAttributes::Cache(cache) = object.attributes()? else { return None };
        let bytes = cache.size()?.get() as usize;
        Some(Cache { level: cache.depth(), bytes, cpus: cpus(object) })
    };
    let holds_data = |object: &&TopologyObject| object.object_type().is_cpu_data_cache();
    hwloc.normal_objects().filter(holds_data).filter_map(cache).collect()
}

/// hwloc gives every node the CPUs that are near it. The kernel gives a CPU to one node, which is
/// the one with ordinary memory, the tightest fit and the lowest id.
fn nodes(hwloc: &Hwloc) -> Vec<Node> {
    let mut objects: Vec<_> = hwloc.objects_with_type(ObjectType::NUMANode).collect();
    objects.sort_by_cached_key(|object| {
        let is_special = object.subtype().is_some_and(|kind| !kind.is_empty() && kind != c"DRAM");
        (is_special, cpus(object).len(), node_id(object))
    });
    let mut distances = distances(hwloc);
    let mut nodes: Vec<Node> = Vec::new();
    for object in objects {
        let (id, near) = (node_id(object), cpus(object));
        let is_lent = nodes.iter().any(|owner| owner.cpus.iter().any(|cpu| near.contains(cpu)));
        let cpus = if is_lent { CpuSet::new() } else { near };
        let memory_bytes = match object.attributes() {
            Some(ObjectAttributes::NUMANode(node)) => node.local_memory(),
            _ => None,
        };
        nodes.push(Node {
            id,
            allowed_cpus: cpus.clone(),
            cpus,
            memory_bytes: memory_bytes.map(|bytes| bytes.get() as usize),
            is_device_memory: object.subtype() == Some(c"GPUMemory"),
            are_cpus_known: true,
            barrier: None,
            distances: distances.remove(&id).unwrap_or_default(),
        });
    }
    nodes.sort_by_key(Node::id);
    // An export writes "none" and "unknown" alike. Where other sizes are known, it is none.
    if nodes.iter().any(|node| node.memory_bytes.is_some()) {
        nodes.iter_mut().for_each(|node| node.memory_bytes = node.memory_bytes.or(Some(0)));
    }
    nodes
}

fn distances(hwloc: &Hwloc) -> BTreeMap<NodeId, BTreeMap<NodeId, u32>> {
    let mut rows: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    let matrices = hwloc.distances_with_type(Default::default(), ObjectType::NUMANode);
    for matrix in matrices.iter().flatten() {
        for (pair, distance) in matrix.object_distances() {
            if let ((Some(from), Some(to)), Ok(distance)) = (pair, u32::try_from(distance)) {
                rows.entry(node_id(from)).or_default().insert(node_id(to), distance);
            }
        }
    }
    rows
}

fn device(object: &TopologyObject, nodes: &[Node]) -> Option<Device> {
    let ObjectAttributes::PCIDevice(pci) = object.attributes()? else { return None };
    let address = PciAddress::parse(object.name()?.to_str().ok()?)?;
    let ids = PciIds { class: pci.class_id(), vendor: pci.vendor_id(), device: pci.device_id() };
    let mut device = Device::new(address, ids, node_near(object, nodes));
    device.names.extend(names(object));
    Some(device)
}

/// Of the nodes near a device, the one with CPUs. hwloc hangs a device whose place it does not
/// know on the machine as a whole.
fn node_near(device: &TopologyObject, nodes: &[Node]) -> Option<NodeId> {
    let holder = device.first_non_io_ancestor().filter(|holder| holder.parent().is_some())?;
    let near = holder.nodeset()?;
    let near = nodes.iter().filter(|node| near.is_set(node.id.get() as usize));
    match near.partition::<Vec<_>, _>(|node| node.cpus.is_empty()) {
        (_, with_cpus) if with_cpus.len() == 1 => Some(with_cpus[0].id),
        (cpuless, with_cpus) if with_cpus.is_empty() && cpuless.len() == 1 => Some(cpuless[0].id),
        _ => None,
    }
}
