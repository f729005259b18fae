//! Nodes without memory or CPUs, and nodes that this process may not use.

use std::collections::HashSet;

use numa_tests::Machine::OddNodes;
use numa_tests::guest::Cgroup;
use numa_tests::{Test, nodes, sys};
use numapool::{ErrorKind, ProcessState, workers};

use crate::block::{census, mixture};

pub fn tests() -> Vec<Test> {
    vec![
        Test::harmless(cpus_of_a_memoryless_node_use_the_nearest_memory, &[OddNodes]),
        Test::harmless(a_cpuless_node_has_a_pool, &[OddNodes]),
        Test::guest_only(the_nearest_memory_is_the_nearest_allowed, &[OddNodes]),
        Test::guest_only(three_unusable_nodes_give_three_errors, &[OddNodes]),
    ]
}

fn cpus_of_a_memoryless_node_use_the_nearest_memory() {
    let memoryless = nodes::memoryless().unwrap();
    let cpu = nodes::cpus_of(memoryless)[0];
    let least =
        nodes::with_memory().into_iter().map(|node| nodes::distance(memoryless, node)).min();
    let state = ProcessState::new().unwrap();

    let _pinned = workers::pin_current(memoryless).unwrap();
    let pool = state.local_pool().unwrap();
    assert_eq!(Some(nodes::distance(memoryless, pool.node().get())), least);
    assert_eq!(state.pool_for(&format!("cpu:{cpu}")).unwrap(), pool);
    census(&mixture(pool)).assert_all_on(pool.node().get());
}

fn a_cpuless_node_has_a_pool() {
    let node = nodes::cpuless().unwrap();
    let state = ProcessState::new().unwrap();
    census(&mixture(state.pool(node).unwrap())).assert_all_on(node);
}

fn the_nearest_memory_is_the_nearest_allowed() {
    Cgroup::new("without-node-2").set("cpuset.mems", "0,3").enter();
    let state = ProcessState::new().unwrap();
    for cpu_node in [1, 2] {
        let blocks = sys::run_on_node(cpu_node, || mixture(state.local_pool().unwrap()));
        census(&blocks).assert_all_on(3);
    }
}

/// The kernel answers all three with `EINVAL`.
fn three_unusable_nodes_give_three_errors() {
    Cgroup::new("without-node-2").set("cpuset.mems", "0,3").enter();
    let state = ProcessState::new().unwrap();
    let mut messages = HashSet::new();
    let cases = [
        (1, ErrorKind::MemorylessNode),
        (2, ErrorKind::NodeNotAllowed),
        (4, ErrorKind::UnknownNode),
    ];
    for (node, kind) in cases {
        let error = state.pool(node).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(&format!("node {node}")), "{error}");
        assert_eq!(state.pool_for(&format!("node:{node}")).unwrap_err().kind(), kind);
        messages.insert(error.to_string().replace(char::is_numeric, ""));
    }
    assert_eq!(messages.len(), 3, "{messages:?}");
}
