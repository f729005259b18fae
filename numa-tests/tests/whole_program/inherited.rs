//! What a program is started with: `numactl`, a cpuset, or `numapool run`.

use std::process::Command;

use numa_tests::Machine::TwoNodes;
use numa_tests::guest::Cgroup;
use numa_tests::{HostFile, MIB, NUMAPOOL, Test, program_on_path, sys};

use crate::heap::{Heap, written};
use crate::launch::{LIBRARY, Plan};
use crate::plan;

/// The host's, because busybox's is static.
const DD: HostFile = HostFile::new("dd", || program_on_path("dd"));

const STRICT: &[&str] = &["NUMAPOOL_POLICY=strict"];

pub fn plans() -> Vec<Plan> {
    vec![
        plan!(everything_is_on_node_1).under_numactl(&[], "--membind=1"),
        plan!(everything_is_on_node_1).under("cpuset", |launcher| {
            Cgroup::new("one-node").set("cpuset.mems", "1").enter();
            launcher.start(&[]);
        }),
        plan!(everything_is_on_node_1).under_numactl(&[], "--preferred=1"),
        plan!(a_full_preferred_node_spills).under_numactl(STRICT, "--preferred=1"),
        plan!(a_full_bound_node_refuses).under_numactl(STRICT, "--membind=1"),
        plan!(everything_is_interleaved).under_numactl(&[], "--interleave=all"),
    ]
}

pub fn tests() -> Vec<Test> {
    let test = Test::guest_only(run_pins_and_sums_up_each_node, &[TwoNodes]);
    vec![test.with(NUMAPOOL).with(LIBRARY).with(DD)]
}

fn everything_is_on_node_1(heap: Heap) {
    written(&mut [heap.block(20 * MIB)]).assert_all_on(1);
    for node in [0, 1] {
        sys::run_on_node(node, || written(&mut heap.mixture(8 * MIB))).assert_all_on(1);
    }
}

/// Node 1 has 256 MiB.
fn a_full_preferred_node_spills(heap: Heap) {
    let mut blocks: Vec<_> = (0..300).map(|_| heap.block(MIB)).collect();
    written(&mut blocks).assert_share_on(1, 50.0);
    written(&mut [heap.block(300 * MIB)]).assert_all_on(0);
}

fn a_full_bound_node_refuses(heap: Heap) {
    let mut blocks = Vec::with_capacity(300);
    blocks.extend((0..300).map_while(|_| heap.try_block(MIB)));
    let granted = blocks.len();
    // The census needs some room of its own.
    blocks.drain(..granted / 2);
    assert!((128..256).contains(&granted), "{granted} MiB were granted");
    written(&mut blocks).assert_all_on(1);
}

fn everything_is_interleaved(heap: Heap) {
    sys::run_on_node(0, || {
        let mut blocks = heap.mixture(24 * MIB);
        let census = written(&mut blocks);
        census.assert_share_on(0, 40.0);
        census.assert_share_on(1, 40.0);
        assert!(heap.live_bytes(None) >= 23 * MIB && heap.live_bytes(Some(0)) == 0);
    });
}

fn run_pins_and_sums_up_each_node() {
    let summary = |nodes: &str| {
        let mut run = Command::new(NUMAPOOL.path());
        run.env("NUMAPOOL_LIBRARY", LIBRARY.path()).args([
            "run",
            "--summary",
            "--node",
            nodes,
            "--",
        ]);
        run.arg(DD.path()).args([
            "if=/dev/zero",
            "of=/dev/null",
            "bs=20M",
            "count=1",
            "status=none",
        ]);
        let output = run.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    for node in ["0", "1"] {
        let summary = summary(node);
        assert!(summary.starts_with(&format!("numapool: node {node}: peak 20")), "{summary}");
        assert_eq!(summary.lines().count(), 1, "{summary}");
    }
    let summary = summary("0-1");
    assert!(summary.contains("numapool: unplaced: peak 20"), "{summary}");
}
