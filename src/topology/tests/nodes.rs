use super::{assert_error, id, kernel};
use crate::os::{Errno, NodeMask};
use crate::testing::fake_kernel::FakeKernel;
use crate::topology::Topology;
use crate::topology::detect::{Inherited, read_nodes};
use crate::types::{ErrorKind, GIB};

fn machine(nodes: &[(u32, &str, usize)]) -> Topology {
    Topology::read(kernel(nodes)).unwrap()
}

#[test]
fn sparse_high_ids_without_node_zero_keep_their_numbers_and_distances() {
    let topology = machine(&[(1, "0-1", GIB), (64, "2-3", 2 * GIB), (1023, "4", GIB)]);
    assert_eq!(topology.memory_nodes().to_string(), "1,64,1023");
    assert_eq!(topology.node(id(64)).unwrap().memory_bytes(), Some(2 * GIB));
    assert_eq!(topology.distance(id(64), id(64)), Some(10));
    assert_eq!(topology.distance(id(64), id(1023)), Some(20 + 959));
    assert_eq!(topology.distance(id(64), id(0)), None);
    assert_eq!(topology.memory_nodes_by_distance(id(1023)), [id(1023), id(64), id(1)]);
    assert_error(topology.require_memory(id(0)), ErrorKind::UnknownNode, "1,64,1023");
    assert_error(topology.locate("node:0"), ErrorKind::UnknownNode, "node 0");
}

#[test]
fn cpus_above_1024_are_found() {
    let topology = machine(&[(0, "0-2047", GIB), (1, "2048-8191", GIB)]);
    assert_eq!(topology.require_cpus(id(1)).unwrap().allowed_cpus().len(), 6144);
    assert_eq!(topology.node_of_cpu(2047), Some(id(0)));
    assert_eq!(topology.locate("cpu:8191").unwrap(), id(1));
}

#[test]
fn offline_cpus_belong_to_no_node() {
    let kernel = kernel(&[(0, "0-3", GIB), (1, "4-7", GIB)]);
    kernel.set_file("/sys/devices/system/cpu/online", "1,3\n");
    let topology = Topology::read(kernel).unwrap();
    assert_eq!(topology.nodes()[0].cpus().to_string(), "1,3");
    assert_error(topology.locate("cpu:0"), ErrorKind::UnknownDevice, "1,3");
    assert_error(topology.require_cpus(id(1)), ErrorKind::CpulessNode, "online");
}

#[test]
fn the_cpus_of_a_memoryless_node_use_the_nearest_memory() {
    let kernel = kernel(&[(0, "0", GIB), (4, "1", 0), (5, "2", GIB)]);
    kernel.set_file("/proc/self/status", "Mems_allowed_list:\t0,5\n");
    let topology = Topology::read(kernel).unwrap();
    assert_eq!(topology.nodes()[1].memory_bytes(), Some(0));
    assert_eq!(topology.memory_nodes().to_string(), "0,5");
    assert_eq!(topology.worker_nodes().to_string(), "0,4-5");
    assert_eq!(topology.node_of_cpu(1), Some(id(4)));
    assert_eq!(topology.locate(" CPU : 1\n").unwrap(), id(5));
    assert_eq!(topology.locate("node:4").unwrap(), id(4));
    assert_error(topology.require_memory(id(4)), ErrorKind::MemorylessNode, "use node 5");
}

#[test]
fn a_cpuless_node_has_memory_and_no_workers() {
    let topology = machine(&[(0, "0-1", GIB), (2, "", GIB)]);
    assert_eq!(topology.nearest_memory(id(2)).unwrap(), id(2));
    assert_eq!(topology.require_memory(id(2)).unwrap().id(), id(2));
    assert_eq!(topology.worker_nodes().to_string(), "0");
    assert_error(topology.require_cpus(id(2)), ErrorKind::CpulessNode, "node 2");
}

#[test]
fn the_cpuset_numactl_and_the_cpu_mask_are_each_named_as_the_cause() {
    let kernel = kernel(&[(0, "0-1", GIB), (1, "2-3", GIB), (2, "4-5", GIB)]);
    kernel.set_file("/proc/self/status", "Name:\tx\nMems_allowed_list:\t1-2\n");
    let bound_nodes = Some(NodeMask::from_iter([2]));
    let inherited = Inherited { cpus: Some("1-3".parse().unwrap()), bound_nodes };
    let topology = Topology::described(read_nodes(kernel, &inherited).unwrap(), vec![], vec![]);
    assert_error(topology.require_memory(id(0)), ErrorKind::NodeNotAllowed, "cpuset.mems");
    assert_error(topology.require_memory(id(1)), ErrorKind::NodeNotAllowed, "--membind");
    assert_error(topology.require_cpus(id(2)), ErrorKind::NodeNotAllowed, "taskset");
    assert_eq!(topology.require_cpus(id(0)).unwrap().allowed_cpus().to_string(), "1");
    assert_eq!(topology.nearest_memory(id(0)).unwrap(), id(2));
    assert_eq!(topology.locate("cpu:0").unwrap(), id(0), "a forbidden node is not swapped quietly");
}

#[test]
fn a_kernel_without_numa_is_one_node() {
    let kernel = FakeKernel::new(4096);
    kernel.set_file("/sys/devices/system/cpu/online", "0-3\n");
    let topology = Topology::read(kernel).unwrap();
    assert_eq!(topology.nodes()[0].memory_bytes(), None);
    assert_eq!(topology.memory_nodes().to_string(), "0");

    kernel.set_file("/proc/meminfo", "MemTotal: 1048576 kB\nMemFree: 4 kB\n");
    let topology = Topology::read(kernel).unwrap();
    let [node] = topology.nodes() else { panic!("{topology:?}") };
    assert_eq!((node.cpus().len(), node.memory_bytes()), (4, Some(GIB)));
    assert_eq!(topology.distance(id(0), id(0)), Some(10));
}

#[test]
fn an_unreadable_or_empty_node_list_is_an_error() {
    assert_error(Topology::read(kernel(&[])), ErrorKind::Topology, "node/online");
    let kernel = kernel(&[(0, "0", GIB)]);
    kernel.set_fault(|_| Some(Errno::EACCES));
    assert_error(Topology::read(kernel), ErrorKind::Topology, "Permission denied");
}

#[test]
fn a_gpus_memory_serves_only_those_who_name_it() {
    let kernel = kernel(&[(0, "0", GIB), (2, "", GIB), (3, "", GIB), (4, "1", 0)]);
    kernel.set_file("/sys/devices/system/node/has_generic_initiator", "3\n");
    let topology = Topology::read(kernel).unwrap();
    assert_eq!(topology.default_memory_nodes().to_string(), "0,2");
    assert_eq!(topology.memory_nodes_by_distance(id(2)), [id(2), id(0)]);
    assert_eq!(topology.nearest_memory(id(4)).unwrap(), id(2));
    assert_eq!(topology.memory_nodes_by_distance(id(3)), [id(3), id(2), id(0)]);
    assert!(topology.require_memory(id(3)).unwrap().is_device_memory());
}

#[test]
fn without_sysfs_the_nodes_are_the_cpusets_and_their_cpus_are_unknown() {
    let kernel = FakeKernel::new(4096);
    kernel.set_file("/proc/self/status", "Mems_allowed_list:\t1,3\n");
    let topology = Topology::read(kernel).unwrap();
    assert!(!topology.nodes_are_known());
    assert_eq!(topology.memory_nodes().to_string(), "1,3");
    assert_eq!(topology.nearest_memory(id(3)).unwrap(), id(3));
    assert_error(topology.require_cpus(id(1)), ErrorKind::Topology, "mount sysfs");
    assert_error(topology.require_worker_nodes(), ErrorKind::Topology, "mount sysfs");
    assert_error(topology.locate("cpu:0"), ErrorKind::Topology, "mount sysfs");
}
