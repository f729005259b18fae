//! What hwloc knows of this machine: its caches, and device names that sysfs lacks.

use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TypeFilter};

use super::cache::Cache;
use super::pci::PciAddress;
use crate::types::CpuSet;

type Hwloc = hwlocality::Topology;

/// With any of these set, hwloc may describe some other machine as if it were this one.
const REDIRECTING_VARIABLES: [&str; 5] =
    ["HWLOC_XMLFILE", "HWLOC_SYNTHETIC", "HWLOC_FSROOT", "HWLOC_CPUID_PATH", "HWLOC_COMPONENTS"];

fn this_machine(devices: TypeFilter) -> Option<Hwloc> {
    if REDIRECTING_VARIABLES.iter().any(|name| std::env::var_os(name).is_some()) {
        return None;
    }
    let flags = BuildFlags::INCLUDE_DISALLOWED | BuildFlags::DONT_CHANGE_BINDING;
    let builder = Hwloc::builder().with_flags(flags).ok()?.with_io_type_filter(devices).ok()?;
    builder.build().ok().filter(Hwloc::is_this_system)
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

fn cpus(object: &TopologyObject) -> CpuSet {
    let Some(cpus) = object.cpuset() else { return CpuSet::new() };
    cpus.iter_set().map(|cpu| usize::from(cpu) as u32).collect()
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
