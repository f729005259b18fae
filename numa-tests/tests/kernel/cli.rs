//! The command-line tool on machines with several nodes.

use std::process::{Command, Output};

use numa_tests::Machine::PciDevice;
use numa_tests::{Machine, NUMAPOOL, Test, nodes};
use serde_json::{Value, json};

pub fn tests() -> Vec<Test> {
    let tests = [
        Test::guest_only(topology_agrees_with_sysfs, Machine::ALL),
        Test::harmless(topology_gives_each_disks_node, &[PciDevice]),
    ];
    tests.map(|test| test.with(NUMAPOOL)).into()
}

fn numapool(arguments: &str) -> Output {
    Command::new(NUMAPOOL.path()).args(arguments.split(' ')).output().unwrap()
}

/// The list under `key` in the JSON of a command that succeeds.
#[track_caller]
fn rows(arguments: &str, key: &str) -> Vec<Value> {
    let output = numapool(&format!("{arguments} --json"));
    assert!(output.status.success(), "{output:?}");
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    document[key].as_array().expect(key).clone()
}

fn topology_agrees_with_sysfs() {
    let facts = |node: &Value| json!([node["id"], node["cpus"], node["memory_bytes"]]);
    let sysfs = |node| json!([node, nodes::cpus_of(node), nodes::meminfo(node, "MemTotal")]);
    assert_eq!(
        rows("topology", "nodes").iter().map(facts).collect::<Vec<_>>(),
        nodes::online().into_iter().map(sysfs).collect::<Vec<_>>()
    );
}

fn topology_gives_each_disks_node() {
    let devices = rows("topology", "devices");
    for disk in nodes::disks() {
        let device = devices.iter().find(|device| device["pci"] == disk.pci).expect(&disk.pci);
        assert_eq!(device["node"], json!(disk.node), "{device}");
        assert!(device["names"].as_array().unwrap().contains(&json!(disk.name)), "{device}");
    }
}
