//! What hwloc knows of this machine: its caches, and device names that sysfs lacks.

use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};

use super::cache::Cache;
use super::pci::PciAddress;
use crate::types::CpuSet;

type Hwloc = hwlocality::Topology;

/// With any of these set, hwloc may describe some other machine as if it were this one.
const REDIRECTING_VARIABLES: [&str; 5] =
    ["HWLOC_XMLFILE", "HWLOC_SYNTHETIC", "HWLOC_FSROOT", "HWLOC_CPUID_PATH", "HWLOC_COMPONENTS"];

/// What `hwloc_api_version` gives for these releases. 2.2 has the interface of 2.1.
const API_2_2: usize = 0x02_01_00;
const API_2_5: usize = 0x02_05_00;
const API_3_0: usize = 0x03_00_00;

/// Since hwloc 2.5. hwlocality names it only in builds that refuse older releases.
const DONT_CHANGE_BINDING: BuildFlags = BuildFlags::from_bits_retain(1 << 6);

/// A builder that never moves the calling thread, as hwloc's x86 component would to ask each CPU
/// about itself. The version is that of the library that was loaded, not the one built against.
fn builder() -> Option<TopologyBuilder> {
    let flags = BuildFlags::INCLUDE_DISALLOWED;
    match hwlocality::hwloc_api_version() {
        API_2_5..API_3_0 => Hwloc::builder().with_flags(flags | DONT_CHANGE_BINDING).ok(),
        API_2_2..API_2_5 => {
            let builder = Hwloc::builder().with_flags(flags).ok()?;
            // Elsewhere there is no such component, and naming it is an error.
            let is_x86 = cfg!(any(target_arch = "x86", target_arch = "x86_64"));
            if is_x86 { builder.without_component("x86").ok() } else { Some(builder) }
        }
        // Also 0, which packaging/hwloc-loader.c gives on a machine without hwloc.
        _ => None,
    }
}

fn this_machine(devices: TypeFilter) -> Option<Hwloc> {
    if REDIRECTING_VARIABLES.iter().any(|name| std::env::var_os(name).is_some()) {
        return None;
    }
    builder()?.with_io_type_filter(devices).ok()?.build().ok().filter(Hwloc::is_this_system)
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
