//! Choices that the machine does not make for us: equal distances, and no `/sys` at all.

use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use numa_tests::Machine::{FlatNodes, TwoNodes};
use numa_tests::guest::Cgroup;
use numa_tests::pages::{Census, assert_on, range_of};
use numa_tests::{MIB, NUMAPOOL, Test, nodes, sys};
use numapool::{Buffer, Cause, ErrorKind, PoolConfig, ProcessState, WhenFull, workers};

use crate::program::shell;

pub fn tests() -> Vec<Test> {
    vec![
        Test::guest_only(memoryless_nodes_use_the_memory_that_the_kernel_would, &[FlatNodes]),
        Test::guest_only(without_sysfs_pools_are_still_local, &[TwoNodes]),
        Test::guest_only(without_sysfs_a_full_node_is_still_refused, &[TwoNodes]),
        Test::guest_only(without_sysfs_check_fails_and_topology_says_why, &[TwoNodes])
            .with(NUMAPOOL),
    ]
}

fn hide_sysfs() {
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    shell("mount -t tmpfs none /sys");
}

fn memoryless_nodes_use_the_memory_that_the_kernel_would() {
    let state = ProcessState::new().unwrap();
    let used = [2, 3].map(|node| {
        // Enough pages that the two at its ends, which older blocks may share, are under 1%.
        let touch = || vec![1u8; 1024 * sys::page_size()];
        let (first_touch, pool) = sys::run_on_node(node, || (touch(), state.local_pool().unwrap()));
        Census::of([range_of(&first_touch)]).assert_share_on(pool.node().get(), 99.0);
        assert_eq!(state.topology().nearest_memory(node.into()).unwrap(), pool.node());
        pool.node()
    });
    assert_ne!(used[0], used[1]);
}

fn without_sysfs_pools_are_still_local() {
    let cpus = [0, 1].map(nodes::cpus_of);
    hide_sysfs();
    let state = ProcessState::new().unwrap();
    assert!(!state.topology().nodes_are_known());
    for (node, cpus) in (0..).zip(&cpus) {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                sys::set_affinity(cpus);
                assert_on(node, &Buffer::<u8>::zeroed(state.local_pool().unwrap(), MIB).unwrap());
            });
        });
    }
    assert_eq!(workers::on_every_node(|_| ()).unwrap_err().kind(), ErrorKind::Topology);
}

/// The machine as a whole has plenty, so `/proc/meminfo` would lead to a kill.
fn without_sysfs_a_full_node_is_still_refused() {
    Cgroup::new("node-1").set("cpuset.mems", "1").enter();
    hide_sysfs();
    let state = ProcessState::with_config(PoolConfig::new().when_full(WhenFull::Fail)).unwrap();
    let (pool, mut buffers) = (state.local_pool().unwrap(), Vec::new());
    let error = loop {
        match Buffer::<u8>::zeroed(pool, 8 * MIB) {
            Ok(buffer) => buffers.push(buffer),
            Err(error) => break error,
        }
    };
    assert_eq!(error.cause(), Cause::NodeFull);
    assert!(
        buffers.len() * 8 * MIB > 160 * MIB - nodes::watermark_boost(),
        "{} buffers",
        buffers.len()
    );
}

fn without_sysfs_check_fails_and_topology_says_why() {
    hide_sysfs();
    let run = |verb| Command::new(NUMAPOOL.path()).arg(verb).output().unwrap();
    let (check, topology) = (run("check"), run("topology"));
    assert_eq!(check.status.code(), Some(1), "{check:?}");
    assert!(String::from_utf8_lossy(&check.stderr).contains("sysfs"), "{check:?}");
    let text = String::from_utf8_lossy(&topology.stdout);
    assert!(text.starts_with("2 nodes") && text.contains("sysfs"), "{topology:?}");
}
