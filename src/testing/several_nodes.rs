//! The registry on an invented machine.

use std::sync::{Arc, Mutex};
use std::thread;

use crate::buffers::Buffer;
use crate::config::PoolConfig;
use crate::registry::{NodePool, ProcessState};
use crate::testing::fake_kernel::FakeKernel;
use crate::types::{Amount, Cause, ErrorKind, GIB, KIB, MIB, NodeId, Region};

/// No node 0, no dense ids, one node without memory and one without CPUs. No real thread runs on
/// node 900.
const NODES: [(u32, &str, usize); 4] =
    [(1, "0-1", GIB), (4, "2", 0), (5, "3", 2 * GIB), (900, "", 4 * GIB)];

fn machine(config: PoolConfig) -> ProcessState {
    let kernel = FakeKernel::with_memory(4096);
    kernel.set_nodes(&NODES);
    ProcessState::with_kernel(kernel, config).unwrap()
}

fn buffer(pool: NodePool, bytes: usize) -> Buffer<u8> {
    Buffer::zeroed(pool, bytes).unwrap()
}

fn node_for(state: &ProcessState, name: &str) -> u32 {
    state.pool_for(name).unwrap().node().get()
}

#[test]
fn pools_are_made_in_any_order() {
    for order in [[1, 5, 900], [900, 5, 1], [5, 900, 1], [900, 1, 5]] {
        let state = machine(PoolConfig::new());
        let visited = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&visited);
        let on_alloc = move |region: Region| {
            log.lock().unwrap().push(region.node().get());
            Ok(())
        };
        state.add_visitor(on_alloc, |_| {}).unwrap();

        let _kept = order.map(|node| {
            let pool = state.pool(node).unwrap();
            (0..node).map(|_| buffer(pool, 16)).collect::<Vec<_>>()
        });
        assert_eq!(*visited.lock().unwrap(), order);
        let live: Vec<_> = state.stats().iter().map(|s| (s.node().get(), s.live_bytes())).collect();
        assert_eq!(live, [(1, 16), (5, 5 * 16), (900, 900 * 16)]);
    }
}

#[test]
fn names_lead_to_memory_and_never_to_node_0() {
    let state = machine(PoolConfig::new());
    for (name, node) in [("cpu:0", 1), ("cpu:2", 5), ("cpu:3", 5), ("node:900", 900)] {
        assert_eq!(node_for(&state, name), node, "{name}");
    }
    for (name, kind) in [
        ("node:0", ErrorKind::UnknownNode),
        ("node:4", ErrorKind::MemorylessNode),
        ("cpu:4", ErrorKind::UnknownDevice),
        ("gpu:0", ErrorKind::UnknownDevice),
    ] {
        assert_eq!(state.pool_for(name).unwrap_err().kind(), kind, "{name}");
    }
}

#[test]
fn the_latest_registration_holds_under_every_spelling() {
    let state = machine(PoolConfig::new());
    for node in [900, 5] {
        state.register("CPU: 1", node).unwrap();
        state.register("ingest", node).unwrap();
        assert_eq!(
            ["cpu:1", "ingest", "cpu:0"].map(|name| node_for(&state, name)),
            [node, node, 1]
        );
    }
    assert_eq!(state.register("ingest", 4).unwrap_err().kind(), ErrorKind::MemorylessNode);
    assert_eq!(node_for(&state, "ingest"), 5);
}

#[test]
fn each_node_has_its_own_limit() {
    let state = machine(PoolConfig::new().limit(Amount::Share(0.25)));
    state.configure(5, PoolConfig::new().limit(MIB)).unwrap();
    let pools = [1, 5, 900].map(|node| state.pool(node).unwrap());
    assert_eq!(pools.map(|pool| pool.stats().limit_bytes().unwrap()), [GIB / 4, MIB, GIB]);

    let error = Buffer::<u8>::zeroed(pools[1], 2 * MIB).unwrap_err();
    assert_eq!((error.cause(), error.node()), (Cause::TooLarge, Some(NodeId::new(5))));
    buffer(pools[0], 2 * MIB);
    assert_eq!(pools.map(|pool| pool.stats().failures()), [0, 1, 0]);
}

#[test]
fn a_visitor_is_too_late_once_any_node_has_allocated() {
    let state = machine(PoolConfig::new());
    buffer(state.pool(900).unwrap(), 1);
    assert_eq!(state.add_visitor(|_| Ok(()), |_| {}).unwrap_err().kind(), ErrorKind::TooLate);
}

#[test]
fn frees_from_another_node_are_counted_on_every_path() {
    let state = machine(PoolConfig::new());
    let pool = state.pool(900).unwrap();
    let make = |count, bytes| (0..count).map(|_| buffer(pool, bytes)).collect::<Vec<_>>();
    drop([make(1000, 64), make(10, 100 * KIB), make(1, 2 * MIB)]);
    for batch in [make(4, 64), make(500, 64)] {
        thread::spawn(|| drop(batch)).join().unwrap();
    }
    assert_eq!((pool.stats().remote_frees(), pool.stats().frees()), (1515, 1515));
}

/// No other test of the library may install a state.
#[test]
fn a_state_cannot_be_installed_after_the_default_was_used() {
    let default = ProcessState::global().unwrap();
    assert_eq!(machine(PoolConfig::new()).install().unwrap_err().kind(), ErrorKind::TooLate);
    assert!(std::ptr::eq(default, ProcessState::global().unwrap()));
}
