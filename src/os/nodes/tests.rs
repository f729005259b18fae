//! Fallback orders, GPU memory and machines without `/sys`.

use super::*;
use crate::testing::fake_kernel::FakeKernel;
use crate::types::{GIB, MIB};

/// Nodes with a CPU each, all equally far apart.
fn flat_machine(has_memory: &[bool]) -> &'static FakeKernel {
    let kernel = FakeKernel::new(4096);
    let nodes = (0..).zip(has_memory).map(|(id, &has)| (id, "0", if has { GIB } else { 0 }));
    kernel.set_nodes(&nodes.collect::<Vec<_>>());
    for from in 0..has_memory.len() {
        let row = (0..has_memory.len()).map(|to| if to == from { "10 " } else { "20 " });
        let path = format!("/sys/devices/system/node/node{from}/distance");
        kernel.set_file(&path, row.collect::<String>());
    }
    kernel
}

fn order(kernel: &FakeKernel, from: u32) -> Vec<u32> {
    by_distance(kernel, from.into(), &with_memory(kernel).unwrap()).map(NodeId::get).collect()
}

#[test]
fn equally_near_nodes_take_turns() {
    let kernel = flat_machine(&[true; 4]);
    let orders = [0, 1, 2, 3].map(|from| order(kernel, from));
    assert_eq!(orders, [[0, 1, 2, 3], [1, 2, 3, 0], [2, 3, 0, 1], [3, 0, 1, 2]]);
    let kernel = flat_machine(&[true, true, false, false]);
    assert_eq!([order(kernel, 2), order(kernel, 3)], [[0, 1], [1, 0]]);
    let kernel = flat_machine(&[true, false, true, false]);
    assert_eq!([order(kernel, 1), order(kernel, 3)], [[2, 0], [0, 2]]);
}

#[test]
fn distance_comes_before_turns_and_only_candidates_are_named() {
    let kernel = FakeKernel::new(4096);
    kernel.set_nodes(&[(1, "0", GIB), (2, "1", GIB), (4, "2", GIB), (1023, "3", GIB)]);
    assert_eq!(order(kernel, 2), [2, 1, 4, 1023]);
    let candidates = NodeMask::from_iter([1, 1023]);
    assert!(by_distance(kernel, 4.into(), &candidates).map(NodeId::get).eq([1, 1023]));
    assert_eq!(nearest(kernel, 4.into(), &NodeMask::EMPTY), None);
    assert_eq!(order(kernel, 5000).len(), 4, "a node without distances still gets every candidate");
}

#[test]
fn gpu_memory_is_told_from_other_nodes_without_cpus() {
    let kernel = FakeKernel::new(4096);
    kernel.set_nodes(&[(0, "0", GIB), (1, "", GIB), (2, "", GIB), (3, "", GIB), (4, "1", 0)]);
    assert!(device_memory(kernel).is_empty());
    kernel.set_file("/sys/devices/system/node/has_generic_initiator", "0,2\n");
    for (gpu, node) in [("0004:04:00.0", "3"), ("0004:05:00.0", "-1")] {
        let path = format!("/proc/driver/nvidia/gpus/{gpu}/numa_status");
        kernel.set_file(&path, format!("Node: {node}\nStatus: online\n"));
    }
    assert_eq!(device_memory(kernel), NodeMask::from_iter([2, 3]));
    assert_eq!(nearest(kernel, 4.into(), &with_memory(kernel).unwrap()), Some(1.into()));
    assert_eq!(nearest(kernel, 4.into(), &NodeMask::from_iter([2])), Some(2.into()));
}

#[test]
fn without_sysfs_nodes_are_known_only_if_there_is_one() {
    assert!(are_known(flat_machine(&[true, true])));
    let kernel = FakeKernel::new(4096);
    assert!(!are_known(kernel), "neither /sys nor /proc");
    kernel.set_file("/proc/self/status", "Name:\tx\n");
    assert!(are_known(kernel), "a kernel without NUMA");
    kernel.set_file("/proc/self/numa_maps", "");
    assert!(!are_known(kernel), "a kernel with NUMA and without cpusets");
    kernel.set_file("/proc/self/status", "Mems_allowed_list:\t0-1\n");
    assert!(!are_known(kernel));
    assert_eq!(cpus(kernel, 0.into()), Err(Errno::ENOENT));
    kernel.set_file("/proc/self/status", "Mems_allowed_list:\t1\n");
    assert!(are_known(kernel));
    assert_eq!(with_memory(kernel), Ok(NodeMask::from_iter([1])));
}

#[test]
fn without_sysfs_memory_is_read_from_proc() {
    let kernel = FakeKernel::new(4096);
    kernel.set_file("/proc/self/status", "Mems_allowed_list:\t0-1\n");
    kernel.set_file("/proc/meminfo", "MemTotal: 4096 kB\nMemFree: 2048 kB\n");
    assert_eq!(memory(kernel, 1.into()).unwrap().available, MIB);
    let zones = "Node 0, zone DMA32\n pages free 9\n managed 9\n\
                 Node 1, zone DMA32\n nr_inactive_file 512\n nr_dirty 256\n pages free 256\n managed 1024\n\
                 Node 1, zone Normal\n pages free 256\n managed 1024\n";
    kernel.set_file("/proc/zoneinfo", zones);
    let node = memory(kernel, 1.into()).unwrap();
    assert_eq!((node.total, node.free, node.available), (8 * MIB, 2 * MIB, 3 * MIB));
    assert_eq!(memory(kernel, 2.into()), Err(Errno::ENOENT));
}

#[test]
fn with_large_pages_the_kernels_reserve_has_a_boost_of_the_watermarks() {
    let reserve = |page_kib: usize, managed_mib: usize| {
        let [low, managed] = [10, managed_mib].map(|mib| (mib << 10) / page_kib);
        let kernel = FakeKernel::new(page_kib << 10);
        let zone =
            format!("Node 0, zone DMA\n low {low}\n managed {managed}\n protection: (0, 0)\n");
        kernel.set_file("/proc/zoneinfo", zone);
        kernel_reserve(kernel, NodeId::new(0)).unwrap() >> 20
    };
    assert_eq!(reserve(4, 256), 10);
    assert_eq!([reserve(16, 127), reserve(16, 256)], [10, 10 + 32]);
    assert_eq!([reserve(64, 2047), reserve(64, 2048)], [10, 10 + 512]);
}

#[test]
fn a_boost_of_the_watermarks_counts_once_whether_it_has_come_or_not() {
    let kept = |page_kib: usize, boost_mib: usize| {
        let [boost, low, high, managed] =
            [boost_mib, 10 + boost_mib, 12 + boost_mib, 256].map(|mib| (mib << 10) / page_kib);
        let kernel = FakeKernel::new(page_kib << 10);
        let zone = format!(
            "Node 0, zone DMA\n boost {boost}\n low {low}\n high {high}\n managed {managed}\n \
             protection: (0, 0)\n high:  378\n"
        );
        kernel.set_file("/proc/zoneinfo", zone);
        [kernel_reserve, further_boost].map(|read| read(kernel, NodeId::new(0)).unwrap() >> 20)
    };
    assert_eq!([kept(4, 0), kept(4, 2), kept(4, 18)], [[10, 18], [12, 16], [28, 0]]);
    assert_eq!([kept(16, 0), kept(16, 32)], [[42, 0]; 2]);
}
