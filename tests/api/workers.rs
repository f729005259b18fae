//! Pinning, with the kernel's own list of a thread's CPUs as the judge.

use std::panic::{catch_unwind, resume_unwind};
use std::sync::{Barrier, mpsc};

use numapool::{CpuSet, ErrorKind, NodeId, Topology, workers};

use crate::support::assert_error;

fn own_cpus() -> CpuSet {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    list.unwrap().trim().parse().unwrap()
}

fn nodes_and_cpus() -> Vec<(NodeId, CpuSet)> {
    let machine = Topology::detect().unwrap();
    let cpus = |node| machine.node(node).unwrap().allowed_cpus().clone();
    machine.worker_nodes().iter().map(|node| (node, cpus(node))).collect()
}

fn one_cpu() -> CpuSet {
    own_cpus().iter().take(1).collect()
}

#[test]
fn nested_guards_restore_what_each_found() {
    let (before, narrow) = (own_cpus(), one_cpu());
    let outer = workers::pin_current_to_cpus(&narrow).unwrap();
    for (node, cpus) in nodes_and_cpus() {
        let inner = workers::pin_current(node).unwrap();
        assert_eq!((own_cpus(), workers::current_node()), (cpus, node));
        drop(inner);
        assert_eq!(own_cpus(), narrow);
    }
    drop(outer);
    assert_eq!(own_cpus(), before);
}

#[test]
fn a_kept_pin_stays() {
    let pinned = std::thread::spawn(|| {
        workers::pin_current_to_cpus(&one_cpu()).unwrap().keep();
        own_cpus()
    });
    assert_eq!(pinned.join().unwrap(), one_cpu());
}

#[test]
fn a_failed_pin_says_why_and_moves_nothing() {
    let before = own_cpus();
    assert_error(workers::pin_current(4000), ErrorKind::UnknownNode, "node 4000");
    for cpus in [CpuSet::new(), [u32::MAX].into_iter().collect()] {
        assert_error(workers::pin_current_to_cpus(&cpus), ErrorKind::NodeNotAllowed, "cannot pin");
    }
    assert_eq!(own_cpus(), before);
}

#[test]
fn a_worker_has_its_nodes_cpus_whatever_its_parents_pin() {
    let _narrow = workers::pin_current_to_cpus(&one_cpu()).unwrap();
    for (node, cpus) in nodes_and_cpus() {
        assert_eq!(workers::spawn_on(node, own_cpus).unwrap().join().unwrap(), cpus);
    }
    assert_eq!(workers::on_every_node(|_| own_cpus()).unwrap(), nodes_and_cpus());
}

#[test]
fn a_worker_that_cannot_be_pinned_never_works() {
    let (report, reports) = mpsc::channel();
    let outcome = workers::spawn_on(4000, move || report.send(()));
    assert_error(outcome, ErrorKind::UnknownNode, "node 4000");
    reports.recv().unwrap_err();
}

#[test]
fn every_node_works_at_the_same_time_on_borrowed_data() {
    let together = Barrier::new(nodes_and_cpus().len());
    let found = workers::on_every_node(|node| {
        together.wait();
        (node, workers::current_node())
    });
    let expected: Vec<_> = nodes_and_cpus().iter().map(|&(node, _)| (node, (node, node))).collect();
    assert_eq!(found.unwrap(), expected);
}

#[test]
fn a_panic_reaches_the_caller() {
    let fail = || -> u8 { resume_unwind(Box::new(7u8)) };
    let worker = workers::spawn_on(workers::current_node(), fail).unwrap();
    let everywhere = catch_unwind(|| workers::on_every_node(|_| fail()));
    for payload in [worker.join().unwrap_err(), everywhere.unwrap_err()] {
        assert_eq!(payload.downcast_ref(), Some(&7u8));
    }
}
