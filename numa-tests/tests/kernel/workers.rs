//! Pins go where they are told, stay inside what the process was given, and come off again.

use numa_tests::Machine::{OddNodes, TwoNodes};
use numa_tests::guest::{self, Cgroup};
use numa_tests::{Machine, Test, nodes, sys};
use numapool::{ErrorKind, ProcessState, Topology, workers};

use crate::block::{census, mixture};

pub fn tests() -> Vec<Test> {
    vec![
        Test::harmless(nested_guards_restore_in_turn, &[TwoNodes]),
        Test::harmless(a_spawned_worker_runs_and_allocates_on_its_node, &[TwoNodes]),
        Test::harmless(every_node_with_cpus_gets_one_worker, Machine::ALL),
        Test::harmless(the_local_pool_follows_a_pin, &[TwoNodes]),
        Test::harmless(a_cpuless_or_unknown_node_takes_no_worker, &[OddNodes]),
        Test::harmless(a_denied_pin_reaches_the_caller, &[TwoNodes]),
        Test::harmless(taskset_is_respected, &[TwoNodes]),
        Test::guest_only(a_cpuset_is_respected, &[TwoNodes]),
        Test::guest_only(offline_cpus_are_left_out, &[TwoNodes]),
    ]
}

fn cpus_by_worker() -> Vec<(u32, Vec<u32>)> {
    let results = workers::on_every_node(|node| {
        assert_eq!(workers::current_node(), node);
        sys::affinity()
    });
    results.unwrap().into_iter().map(|(node, cpus)| (node.get(), cpus)).collect()
}

#[track_caller]
fn assert_no_worker_on(node: u32, kind: ErrorKind) {
    let before = sys::affinity();
    assert_eq!(workers::pin_current(node).unwrap_err().kind(), kind);
    assert_eq!(sys::affinity(), before);
    assert_eq!(workers::spawn_on(node, || ()).unwrap_err().kind(), kind);
}

fn nested_guards_restore_in_turn() {
    let (first, second) = nodes::two_with_cpus_and_memory();
    let (all, first_cpus, second_cpus) =
        (sys::affinity(), nodes::cpus_of(first), nodes::cpus_of(second));

    let outer = workers::pin_current(first).unwrap();
    assert_eq!(sys::affinity(), first_cpus);
    let inner = workers::pin_current(second).unwrap();
    assert_eq!(sys::affinity(), second_cpus);
    drop(inner);
    assert_eq!(sys::affinity(), first_cpus);
    drop(outer);
    assert_eq!(sys::affinity(), all);

    workers::pin_current(second).unwrap().keep();
    assert_eq!(sys::affinity(), second_cpus);
}

fn a_spawned_worker_runs_and_allocates_on_its_node() {
    let (here, there) = nodes::two_with_cpus_and_memory();
    let (own_cpus, its_cpus) = (nodes::cpus_of(here), nodes::cpus_of(there));
    let _pinned = workers::pin_current(here).unwrap();
    let work = || (sys::affinity(), mixture(ProcessState::global().unwrap().local_pool().unwrap()));
    let (cpus, blocks) = workers::spawn_on(there, work).unwrap().join().unwrap();
    assert_eq!(cpus, its_cpus);
    census(&blocks).assert_all_on(there);
    assert_eq!(sys::affinity(), own_cpus);
}

fn every_node_with_cpus_gets_one_worker() {
    let expected: Vec<_> =
        nodes::with_cpus().into_iter().map(|node| (node, nodes::cpus_of(node))).collect();
    assert_eq!(cpus_by_worker(), expected);
}

fn the_local_pool_follows_a_pin() {
    let (first, second) = nodes::two_with_cpus_and_memory();
    let state = ProcessState::new().unwrap();
    for node in [first, second, first, second] {
        let _pinned = workers::pin_current(node).unwrap();
        census(&mixture(state.local_pool().unwrap())).assert_all_on(node);
    }
}

fn a_cpuless_or_unknown_node_takes_no_worker() {
    assert_no_worker_on(nodes::cpuless().unwrap(), ErrorKind::CpulessNode);
    assert_no_worker_on(nodes::online().last().unwrap() + 1, ErrorKind::UnknownNode);
}

fn a_denied_pin_reaches_the_caller() {
    let (node, _) = nodes::two_with_cpus_and_memory();
    sys::deny_calls(&[libc::SYS_sched_setaffinity], libc::EPERM);
    assert_no_worker_on(node, ErrorKind::System);
    assert_eq!(workers::on_every_node(|_| ()).unwrap_err().kind(), ErrorKind::System);
}

/// The kernel would let a pin leave this mask.
fn taskset_is_respected() {
    let (excluded, allowed) = nodes::two_with_cpus_and_memory();
    let cpu = *nodes::cpus_of(allowed).last().unwrap();
    sys::set_affinity(&[cpu]);

    assert_eq!(cpus_by_worker(), [(allowed, vec![cpu])]);
    assert_no_worker_on(excluded, ErrorKind::NodeNotAllowed);

    // A CPU mask says nothing about memory.
    let state = ProcessState::new().unwrap();
    census(&mixture(state.pool(excluded).unwrap())).assert_all_on(excluded);
    assert_eq!(sys::affinity(), [cpu]);
}

fn a_cpuset_is_respected() {
    Cgroup::new("one-cpu").set("cpuset.cpus", "2").enter();
    assert_eq!(cpus_by_worker(), [(1, vec![2])]);
    assert_no_worker_on(0, ErrorKind::NodeNotAllowed);
}

fn offline_cpus_are_left_out() {
    for cpu in [1, 2, 3] {
        guest::set(&format!("/sys/devices/system/cpu/cpu{cpu}/online"), "0");
    }
    let topology = Topology::detect().unwrap();
    let cpus: Vec<Vec<u32>> =
        topology.nodes().iter().map(|node| node.cpus().iter().collect()).collect();
    assert_eq!(cpus, [vec![0], vec![]]);
    assert_eq!(cpus_by_worker(), [(0, vec![0])]);
    assert_no_worker_on(1, ErrorKind::CpulessNode);

    let state = ProcessState::new().unwrap();
    assert_eq!(state.pool_for("cpu:1").unwrap_err().kind(), ErrorKind::UnknownDevice);
    census(&mixture(state.pool(1).unwrap())).assert_all_on(1);
}
