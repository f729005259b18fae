//! From a device to the pool of its node.

use numa_tests::Machine::{PciDevice, TwoNodes};
use numa_tests::{Test, nodes};
use numapool::{ErrorKind, ProcessState};

use crate::block::{census, mixture};

pub fn tests() -> Vec<Test> {
    vec![
        Test::harmless(a_disk_leads_to_its_node_by_address_and_name, &[PciDevice]),
        Test::harmless(a_cpu_leads_to_its_node, &[TwoNodes]),
        Test::guest_only(unknown_locality_is_an_error_until_registered, &[PciDevice]),
    ]
}

fn a_disk_leads_to_its_node_by_address_and_name() {
    let disk = nodes::disk_off_the_first_node().unwrap();
    let state = ProcessState::new().unwrap();
    for name in [&disk.pci, &disk.name, &format!("/dev/{}", disk.name)] {
        census(&mixture(state.pool_for(name).unwrap())).assert_all_on(disk.node.unwrap());
    }
}

fn a_cpu_leads_to_its_node() {
    let state = ProcessState::new().unwrap();
    for node in nodes::with_cpus_and_memory() {
        for cpu in nodes::cpus_of(node) {
            assert_eq!(state.pool_for(&format!("cpu:{cpu}")).unwrap().node().get(), node);
        }
    }
}

fn unknown_locality_is_an_error_until_registered() {
    let disk = nodes::disks().into_iter().find(|disk| disk.node.is_none()).unwrap();
    let state = ProcessState::new().unwrap();
    for name in [&disk.pci, &disk.name] {
        assert_eq!(state.pool_for(name).unwrap_err().kind(), ErrorKind::UnknownLocality);
    }
    assert_eq!(state.pool_for("nvme9n1").unwrap_err().kind(), ErrorKind::UnknownDevice);

    state.register(&disk.name, 1).unwrap();
    census(&mixture(state.pool_for(&disk.pci).unwrap())).assert_all_on(1);
}
