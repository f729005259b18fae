use std::os::unix::fs::symlink;

use super::tree::Tree;
use super::{assert_error, id};
use crate::topology::DeviceKind;
use crate::types::{ErrorKind, GIB, MIB};

const NODES: [(u32, &str, usize); 3] = [(0, "0-1", GIB), (2, "2-3", GIB), (3, "4", 0)];

fn server() -> Tree {
    let tree = Tree::new();
    tree.function("0000:00:01.0", "0x060400", "0x8086", "0");
    tree.function("0000:00:02.0", "0x030000", "0x8086", "0");
    tree.function("0000:03:00.0", "0x030000", "0x1a03", "0");
    tree.function("0000:04:00.0", "0x068000", "0x10de", "0");
    tree.function("0000:3b:00.0", "0x030000", "0x10de", "2");
    tree.function("0001:5e:00.0", "0x120000", "0x1002", "0");
    tree.function("0002:5e:00.0", "0x030200", "0x10de", "3");

    let nic = tree.function("0000:18:00.0", "0x020000", "0x15b3", "2");
    let eth0 = tree.named("net", nic.join("net/eth0"), &[]);
    tree.named("infiniband", nic.join("infiniband/mlx5_0"), &[]);
    let virtio = tree.function("0000:19:00.0", "0x020000", "0x1af4", "0");
    let eth1 = tree.named("net", virtio.join("virtio1/net/eth1"), &[]);
    let unplaced = tree.function("0000:1a:00.0", "0x020000", "0x8086", "-1");
    tree.named("net", unplaced.join("net/eth2"), &[]);
    tree.named("net", "devices/virtual/net/lo", &[]);
    let vlan = tree.named("net", "devices/virtual/net/eth0.7", &[]);
    symlink(&eth0, vlan.join("lower_eth0")).unwrap();
    let bond = tree.named("net", "devices/virtual/net/bond0", &[]);
    symlink(&eth0, bond.join("lower_eth0")).unwrap();
    symlink(&eth1, bond.join("lower_eth1")).unwrap();

    let drive = tree.function("10000:81:00.0", "0x010802", "0x144d", "2");
    let controller = tree.named("nvme", drive.join("nvme/nvme0"), &[]);
    tree.named("block", controller.join("nvme0c0n1"), &[("hidden", "1")]);
    let subsystem = tree.dir("devices/virtual/nvme-subsystem/nvme-subsys0", &[]);
    tree.link(&subsystem, &controller);
    let namespace = tree.named("block", subsystem.join("nvme0n1"), &[]);
    let partition = tree.named("block", namespace.join("nvme0n1p2"), &[("partition", "2")]);
    let volume = tree.named("block", "devices/virtual/block/dm-0", &[]);
    tree.link(volume.join("slaves"), &partition);

    let region = tree.dir("devices/ndbus0/region0", &[("numa_node", "2")]);
    tree.named("block", region.join("block/pmem0"), &[]);
    tree
}

#[test]
fn every_spelling_of_a_device_gives_its_node_and_one_key() {
    let tree = server();
    let topology = tree.topology(&NODES);
    let drive = ["81:00.0", "nvme0", "nvme0n1", "/dev/nvme0n1", "nvme0n1p2", "dm-0"];
    for (key, node, spellings) in [
        ("0000:3b:00.0", 2, &["gpu:0", " GPU:0 ", "3B:00.0", "00000000:3B:00.0"][..]),
        ("0001:5e:00.0", 0, &["gpu:1"]),
        ("0000:18:00.0", 2, &["eth0", "eth0\n", "mlx5_0", "eth0.7"]),
        ("0000:19:00.0", 0, &["eth1"]),
        ("10000:81:00.0", 2, &drive),
        ("pmem0", 2, &["/dev/pmem0"]),
        ("node:2", 2, &["Node: 02"]),
    ] {
        for name in spellings.iter().chain([&key]) {
            assert_eq!(topology.locate(name).unwrap(), id(node), "{name}");
            assert_eq!(topology.canonical_device_name(name), key, "{name}");
        }
    }
    assert_eq!(topology.canonical_device_name(" My Queue "), "My Queue");
}

#[test]
fn the_list_has_kinds_and_names_and_no_bridges() {
    use DeviceKind::{Display, Gpu, Network, Other, Storage};
    let tree = server();
    let topology = tree.topology(&NODES);
    let devices = topology.devices().unwrap();
    let kinds: Vec<_> = devices.iter().map(|device| device.kind()).collect();
    assert_eq!(kinds, [Display, Display, Other, Network, Network, Network, Gpu, Gpu, Gpu, Storage]);
    assert_eq!(devices[3].names(), ["eth0", "mlx5_0"]);
    assert_eq!(devices[9].names(), ["nvme0", "nvme0n1"]);
    assert_eq!(devices[5].node(), None);
}

#[test]
fn a_device_on_a_memoryless_node_gets_the_nearest_memory() {
    let tree = server();
    let topology = tree.topology(&NODES);
    assert_eq!(topology.devices().unwrap()[8].node(), Some(id(3)));
    assert_eq!(topology.locate("gpu:2").unwrap(), id(2));
}

#[test]
fn unknown_locality_is_an_error_unless_there_is_one_node() {
    let tree = server();
    let (several, single) = (tree.topology(&NODES), tree.topology(&[(5, "0", GIB)]));
    for name in ["eth2", "1a:00.0", "lo", "bond0"] {
        assert_error(several.locate(name), ErrorKind::UnknownLocality, name);
        assert_eq!(single.locate(name).unwrap(), id(5));
    }
}

#[test]
fn names_that_match_nothing_are_unknown_devices() {
    let tree = server();
    let topology = tree.topology(&NODES);
    let long = "x".repeat(1 << 20);
    let names = ["", ".", "..", "../net/eth0", "eth0/", "eth9", "a\0b", "/dev/", "gpu:-1", "node:"];
    for name in names.into_iter().chain(["0000:81:00.0", "cpu:4294967296", "nvme0n1p9", &long]) {
        assert_error(topology.locate(name), ErrorKind::UnknownDevice, "no device");
    }
    assert_error(topology.locate("gpu:3"), ErrorKind::UnknownDevice, "gpu:0 to gpu:2");
    assert_error(topology.locate("5e:00.0"), ErrorKind::UnknownDevice, "add the PCI domain");
}

#[test]
fn a_nodes_last_level_caches_are_each_counted_once() {
    let tree = Tree::new();
    for (cpu, sharing) in [("0", "0-1"), ("1", "0-1"), ("2", "2"), ("3", "3")] {
        for (level, size, cpus) in [("2", "512K", cpu), ("3", "32768K", sharing)] {
            let files =
                [("type", "Unified"), ("level", level), ("size", size), ("shared_cpu_list", cpus)];
            tree.dir(format!("devices/system/cpu/cpu{cpu}/cache/index{level}"), &files);
        }
    }
    let topology = tree.topology(&NODES);
    let sizes = [0, 2, 3].map(|node| topology.last_level_cache_bytes(id(node)));
    assert_eq!(sizes, [Some(32 * MIB), Some(64 * MIB), None]);
    assert!(topology.devices().unwrap().is_empty(), "a machine may have no PCI bus");
}

#[test]
fn a_device_file_is_known_by_its_number_and_not_its_name() {
    let tree = server();
    let topology = tree.topology(&NODES);
    // Without privilege no device file can be made, so /dev/null (1:3) plays the renamed one.
    let dev = tree.dir("../dev", &[]);
    symlink("/dev/null", dev.join("pmem0")).unwrap();
    assert_error(topology.locate("/dev/pmem0"), ErrorKind::UnknownDevice, "no device");
    let render = tree.dir("devices/pci/0001:5e:00.0/drm/renderD129", &[]);
    symlink(render, tree.dir("dev/char", &[]).join("1:3")).unwrap();
    assert_eq!(topology.canonical_device_name("/dev/pmem0"), "0001:5e:00.0");
    assert_eq!(topology.locate("/dev/pmem0").unwrap(), id(0));
    assert_eq!(topology.locate("pmem0").unwrap(), id(2));
}
