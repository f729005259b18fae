//! The command-line tool on machines with several nodes.

use std::collections::HashSet;
use std::process::{Command, Output};

use numa_tests::Machine::{ManyNodes, OddNodes, PciDevice, TwoNodes};
use numa_tests::guest::Cgroup;
use numa_tests::{MIB, Machine, NUMAPOOL, Test, nodes, sys};
use numapool::ProcessState;
use serde_json::{Value, json};

pub fn tests() -> Vec<Test> {
    let tests = [
        Test::guest_only(topology_agrees_with_sysfs, Machine::ALL),
        Test::harmless(topology_gives_each_disks_node, &[PciDevice]),
        Test::harmless(check_places_memory_on_every_node, &[TwoNodes, OddNodes, ManyNodes]),
        Test::guest_only(check_tells_three_unusable_nodes_apart, &[OddNodes]),
        Test::guest_only(check_is_refused_by_a_full_node_or_cgroup, &[TwoNodes]),
        Test::harmless(check_reports_first_touch_under_dockers_filter, &[TwoNodes, OddNodes]),
    ];
    tests.map(|test| test.with(NUMAPOOL)).into()
}

pub fn numapool(arguments: &str) -> Output {
    Command::new(NUMAPOOL.path()).args(arguments.split(' ')).output().unwrap()
}

/// The JSON of a command that succeeds.
#[track_caller]
pub fn document(arguments: &str) -> Value {
    let output = numapool(&format!("{arguments} --json"));
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn rows(arguments: &str, key: &str) -> Vec<Value> {
    document(arguments)[key].as_array().expect(key).clone()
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

/// The message of a command that cannot do what it was asked.
#[track_caller]
pub fn refusal(arguments: &str) -> String {
    let output = numapool(arguments);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn ids(rows: &[Value]) -> Vec<u32> {
    rows.iter().map(|row| row["id"].as_u64().unwrap() as u32).collect()
}

fn check_places_memory_on_every_node() {
    let checked = rows("check --size 1M", "nodes");
    assert_eq!(ids(&checked), nodes::with_memory());
    for node in checked {
        assert_eq!(node["policy"], "strict", "{node}");
        assert_eq!(node["pages_on_node_pct"], 100.0, "{node}");
        assert!(node["peak_bytes"].as_u64().unwrap() >= MIB as u64, "{node}");
    }
}

fn check_tells_three_unusable_nodes_apart() {
    Cgroup::new("without-node-2").set("cpuset.mems", "0,3").enter();
    let mut messages = HashSet::new();
    for node in [1, 2, 4] {
        let message = refusal(&format!("check --node {node} --size 1M"));
        let library = ProcessState::new().unwrap().pool(node).unwrap_err().to_string();
        assert!(message.contains(&library), "{message:?} lacks {library:?}");
        messages.insert(message.replace(char::is_numeric, ""));
    }
    assert_eq!(messages.len(), 3, "{messages:?}");
    assert_eq!(ids(&rows("check", "nodes")), [0, 3]);
}

fn check_is_refused_by_a_full_node_or_cgroup() {
    let message = refusal("check --node 1 --size 400M");
    assert!(message.contains("400 MiB on node 1"), "{message}");

    Cgroup::new("small").set("memory.max", "64M").enter();
    let message = refusal("check --node 0,1 --size 40M");
    assert!(message.contains("cgroup"), "{message}");
}

fn check_reports_first_touch_under_dockers_filter() {
    sys::deny_calls(sys::DENIED_BY_DOCKER, libc::EPERM);
    let checked = rows("check", "nodes");
    assert_eq!(ids(&checked), nodes::with_cpus_and_memory());
    for node in checked {
        assert_eq!(node["policy"], "first-touch", "{node}");
        assert_eq!(node.get("pages_on_node_pct"), Some(&Value::Null), "{node}");
    }
    assert!(refusal("check --strict").contains("mbind"));
}
