//! GPUs by number and by UUID, on machines with GPU N on node N.

use super::tree::{ENVIRONMENT, Tree};
use super::{assert_error, id};
use crate::topology::Topology;
use crate::topology::sysfs::Entry;
use crate::types::{ErrorKind, GIB};

const NODES: [(u32, &str, usize); 3] = [(0, "0", GIB), (1, "1", GIB), (2, "2", GIB)];

fn address(gpu: u32) -> String {
    format!("0000:{gpu}1:00.0")
}

fn three_gpus(vendor: &str) -> Tree {
    let tree = Tree::new();
    for gpu in 0..3 {
        tree.function(&address(gpu), "0x030200", vendor, &gpu.to_string());
    }
    tree
}

/// The driver shows `gpus`. Its minor numbers run against the PCI order.
fn nvidia(gpus: &[u32]) -> Tree {
    let tree = three_gpus("0x10de");
    for &gpu in gpus {
        let text = format!("GPU UUID: \t GPU-ab{gpu}0-cd\nDevice Minor: \t {}", 2 - gpu);
        tree.dir(format!("../proc/driver/nvidia/gpus/{}", address(gpu)), &[("information", &text)]);
    }
    tree
}

/// The nodes of `prefix:0` and up, for as long as there is an answer.
fn numbered(topology: &Topology, prefix: &str, environment: &'static str) -> Vec<u32> {
    ENVIRONMENT.set(environment);
    (0..).map_while(|n| topology.locate(&format!("{prefix}:{n}")).ok()).map(u32::from).collect()
}

#[test]
fn cuda_visible_devices_renumbers_gpus() {
    let tree = nvidia(&[0, 1, 2]);
    let topology = tree.topology(&NODES);
    for (environment, nodes) in [
        ("", &[0, 1, 2][..]),
        ("HIP_VISIBLE_DEVICES=1", &[0, 1, 2]),
        ("CUDA_VISIBLE_DEVICES=2,0", &[2, 0]),
        ("CUDA_VISIBLE_DEVICES=1,-1,0", &[1]),
        ("CUDA_VISIBLE_DEVICES=GPU-ab2,GPU-ab10-cd,GPU-ab", &[2, 1]),
        ("CUDA_VISIBLE_DEVICES=MIG-GPU-ab10-cd/3/0", &[1]),
        ("CUDA_VISIBLE_DEVICES=", &[]),
    ] {
        assert_eq!(numbered(&topology, "gpu", environment), nodes, "{environment}");
        assert_eq!(numbered(&topology, "CUDA", environment), nodes, "{environment}");
    }
    ENVIRONMENT.set("CUDA_VISIBLE_DEVICES=2");
    assert_error(topology.locate("gpu:1"), ErrorKind::UnknownDevice, "CUDA_VISIBLE_DEVICES leaves");
    let numbers = topology.devices().unwrap().iter().map(|device| topology.gpu_number(device));
    assert!(numbers.eq([None, None, Some(0)]));
}

#[test]
fn a_container_counts_only_the_gpus_that_it_was_given() {
    let tree = nvidia(&[1, 2]);
    assert_eq!(numbered(&tree.topology(&NODES), "gpu", ""), [1, 2]);
    assert_eq!(numbered(&tree.topology(&NODES), "gpu", "CUDA_VISIBLE_DEVICES=1"), [2]);
    tree.dir("../dev", &[("nvidia0", "")]);
    assert_eq!(numbered(&tree.topology(&NODES), "cuda", ""), [2]);
}

#[test]
fn different_models_have_no_known_order_unless_it_is_asked_for() {
    let tree = nvidia(&[0, 1, 2]);
    tree.dir(format!("devices/pci/{}", address(1)), &[("device", "0x2330")]);
    let topology = tree.topology(&NODES);
    assert_eq!(numbered(&topology, "gpu", ""), [0, 1, 2]);
    assert_error(topology.locate("cuda:0"), ErrorKind::UnknownLocality, "PCI_BUS_ID");
    ENVIRONMENT.set("CUDA_VISIBLE_DEVICES=1,GPU-ab2");
    assert_error(topology.locate("gpu:0"), ErrorKind::UnknownLocality, "cannot be known");
    assert_eq!(topology.locate("gpu:1").unwrap(), id(2));
    assert_eq!(tree.topology(&[(5, "0", GIB)]).locate("gpu:0").unwrap(), id(5));
    assert_eq!(
        numbered(&topology, "gpu", "CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID"),
        [1]
    );
}

#[test]
fn uuids_and_device_files_name_nvidia_gpus() {
    let tree = nvidia(&[0, 1, 2]);
    let topology = tree.topology(&NODES);
    for name in ["GPU-ab20-cd", "gpu-AB2", "MIG-GPU-ab20-cd/1/0", "/dev/nvidia0"] {
        assert_eq!(topology.canonical_device_name(name), address(2), "{name}");
    }
    for name in ["GPU-", "GPU-ab", "GPU-ff", "MIG-", "/dev/nvidia7", "/dev/nvidiactl"] {
        assert_error(topology.locate(name), ErrorKind::UnknownDevice, "no device");
    }
    let by_number = topology.sysfs().unwrap().find_by_number("char", libc::makedev(195, 2));
    assert!(matches!(by_number, Entry::Named(name) if name == "nvidia2"));

    assert_error(topology.locate("MIG-77aa"), ErrorKind::UnknownLocality, "nvidia-smi -L");
    tree.dir("../proc/driver/nvidia/capabilities/gpu0/mig/gi1", &[]);
    assert_eq!(topology.locate("MIG-77aa").unwrap(), id(2));
}

#[test]
fn rocm_counts_in_its_drivers_order_and_hip_picks_from_what_rocr_leaves() {
    let tree = three_gpus("0x1002");
    tree.dir("class/kfd/kfd/topology/nodes/0", &[("properties", "location_id 0")]);
    for (agent, gpu) in [(2, 1), (9, 2), (10, 0)] {
        let (place, minor) = ((gpu * 16 + 1) << 8, 128 + gpu);
        let text = format!("location_id {place}\ndrm_render_minor {minor}\nunique_id {}", 10 + gpu);
        tree.dir(format!("class/kfd/kfd/topology/nodes/{agent}"), &[("properties", &text)]);
    }
    let topology = tree.topology(&NODES);
    assert_eq!(numbered(&topology, "cuda", ""), [1, 2, 0]);
    for (environment, nodes) in [
        ("", &[0, 1, 2][..]),
        ("HIP_VISIBLE_DEVICES=0 CUDA_VISIBLE_DEVICES=1", &[1]),
        ("CUDA_VISIBLE_DEVICES=1", &[2]),
        ("ROCR_VISIBLE_DEVICES=2,1 HIP_VISIBLE_DEVICES=1", &[2]),
        ("ROCR_VISIBLE_DEVICES=GPU-000000000000000a", &[0]),
    ] {
        assert_eq!(numbered(&topology, "gpu", environment), nodes, "{environment}");
    }
    assert_eq!(topology.locate("GPU-000000000000000b").unwrap(), id(1));
    tree.dir("../dev/dri", &[("renderD130", "")]);
    assert_eq!(numbered(&topology, "gpu", ""), [2]);
}

#[test]
fn level_zeros_mask_is_followed_where_its_order_is_known() {
    let tree = three_gpus("0x8086");
    let topology = tree.topology(&NODES);
    let ordered = "ZE_AFFINITY_MASK=2.0,1 ZE_ENABLE_PCI_ID_DEVICE_ORDER=1";
    assert_eq!(numbered(&topology, "gpu", ordered), [1, 2]);
    ENVIRONMENT.set("ZE_AFFINITY_MASK=1");
    assert_error(topology.locate("gpu:0"), ErrorKind::UnknownLocality, "ZE_ENABLE_PCI_ID");
}
