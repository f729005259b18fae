//! The machine that the tests run on.

use std::fs;

use numapool::CpuSet;
use numapool::topology::Topology;

fn affinity() -> CpuSet {
    let status = fs::read_to_string("/proc/thread-self/status").expect("procfs");
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    list.and_then(|list| list.parse().ok()).expect("a CPU list")
}

#[test]
fn allowed_cpus_are_the_kernels_and_loading_leaves_them_alone() {
    let before = affinity();
    let topology = Topology::detect().unwrap();
    let copy = topology.clone();
    assert!(std::thread::spawn(move || copy.is_this_machine()).join().unwrap());

    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap().parse().unwrap();
    let allowed: CpuSet = topology.nodes().iter().flat_map(|it| it.allowed_cpus().iter()).collect();
    assert_eq!(allowed, before.intersection(&online));

    topology.devices().unwrap();
    assert_ne!(topology.last_level_cache_bytes(topology.nodes()[0].id()), Some(0));
    assert_eq!(affinity(), before);
}

#[test]
fn each_listed_device_is_located_by_its_address() {
    let topology = Topology::detect().unwrap();
    for device in topology.devices().unwrap() {
        assert_eq!(topology.locate(device.pci()).is_ok(), device.node().is_some(), "{device:?}");
    }
    assert_eq!(topology.locate("lo").is_ok(), topology.nodes().len() == 1);
}

#[cfg(not(feature = "hwloc"))]
#[test]
fn xml_needs_the_hwloc_feature() {
    let error = Topology::from_xml_file("machine.xml").unwrap_err();
    assert_eq!(error.kind(), numapool::ErrorKind::Unsupported);
}
