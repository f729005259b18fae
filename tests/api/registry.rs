//! From nodes and names to pools. Machines with several nodes are in the library's own tests.

use std::sync::Barrier;
use std::thread;

use numapool::{Amount, ErrorKind, NumaAlloc, Policy, ProcessState};

use crate::support::{Block, MIB, PATIENT, assert_error, open, steady};

#[test]
fn a_pool_is_made_once_on_first_use() {
    let state = ProcessState::new().unwrap();
    assert_eq!((state.pools().count(), state.stats().len(), state.trim()), (0, 0, 0));
    let node = state.topology().memory_nodes().iter().next_back().unwrap();
    let together = Barrier::new(4);
    let ask = || {
        together.wait();
        state.pool(node).unwrap()
    };
    let pools =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(ask)).map(|t| t.join().unwrap()));
    assert_eq!(state.pools().collect::<Vec<_>>(), pools[..1]);
    assert!(pools.iter().all(|pool| pool.when_full(PATIENT) == pools[0] && pool.node() == node));
    assert_ne!(ProcessState::new().unwrap().pool(node).unwrap(), pools[0]);
}

#[test]
fn nodes_and_cpus_go_by_the_kernels_numbers() {
    let state = ProcessState::new().unwrap();
    for id in state.topology().memory_nodes().iter() {
        let cpus = state.topology().node(id).unwrap().cpus().iter().map(|cpu| format!("cpu:{cpu}"));
        for name in cpus.chain([format!("node:{id}"), format!(" Node: {id}\n")]) {
            assert_eq!(state.pool_for(&name).unwrap(), state.pool(id).unwrap(), "{name}");
        }
    }
}

#[test]
fn an_unknown_node_is_named_in_the_error() {
    let state = ProcessState::new().unwrap();
    for node in [1023, 1024, u32::MAX] {
        let (kind, words) = (ErrorKind::UnknownNode, &format!("node {node}"));
        assert_error(state.pool(node), kind, words);
        assert_error(state.pool_for(&format!("node:{node}")), kind, words);
        assert_error(state.configure(node, steady()), kind, words);
        assert_error(state.register("ingest", node), kind, words);
        assert_error(NumaAlloc::allocate_on(node), kind, words);
    }
    assert_eq!(state.pools().count(), 0);
}

#[test]
fn an_unknown_device_is_named_in_the_error() {
    let state = ProcessState::new().unwrap();
    for name in ["", "no-such0", "gpu:9999", "cpu:99999", "ffff:ff:1f.7", "node:-1", "a\0\x1b[2J"] {
        assert_error(state.pool_for(name), ErrorKind::UnknownDevice, &format!("{name:?}"));
    }
    assert!(state.pool_for(&"x".repeat(MIB)).unwrap_err().to_string().len() < 1000);
}

#[test]
fn a_registered_name_belongs_to_one_state() {
    let ((state, pool), (other, _)) = (open(steady()), open(steady()));
    state.register(" ingest ", pool.node()).unwrap();
    assert_eq!(state.pool_for("ingest").unwrap(), pool);
    assert_error(other.pool_for("ingest"), ErrorKind::UnknownDevice, "ingest");
    for name in ["", "  ", &format!("NODE:{}", pool.node()), "node:999", "Node : 999"] {
        assert_error(state.register(name, pool.node()), ErrorKind::InvalidInput, "registered");
    }
}

#[test]
fn a_node_is_configured_before_its_first_use() {
    let state = ProcessState::with_config(steady().limit(MIB)).unwrap();
    let node = state.topology().memory_nodes().iter().next().unwrap();
    state.configure(node, steady().limit(Amount::Share(0.5)).policy(Policy::FirstTouch)).unwrap();
    let pool = state.pool(node).unwrap();
    let node_bytes = state.topology().node(node).unwrap().memory_bytes().unwrap();
    assert_eq!(pool.stats().limit_bytes(), Some(node_bytes / 2));
    assert_eq!(pool.policy(), Policy::FirstTouch);
    assert_error(state.configure(node, steady()), ErrorKind::TooLate, "before first use");
}

/// No other test in this binary may touch the installed state.
#[test]
fn the_first_state_installed_is_the_global_one() {
    let (state, pool) = open(steady().limit(3 * MIB));
    let installed = state.install().unwrap();
    assert!(std::ptr::eq(installed, ProcessState::global().unwrap()));
    let second = ProcessState::new().unwrap().install();
    assert_error(second, ErrorKind::TooLate, "installed already");
    assert_eq!(ProcessState::global().unwrap().pool(pool.node()).unwrap(), pool);
    Block::new(pool, MIB).unwrap();
}
