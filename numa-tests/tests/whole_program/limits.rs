//! A whole program at its limit on two nodes: refused, spilled or kept waiting.

use std::process::Command;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use numa_tests::Machine::TwoNodes;
use numa_tests::guest::Cgroup;
use numa_tests::{HostFile, MIB, NUMAPOOL, Test, c_program, sys};
use numapool::NumaAlloc;

use crate::heap::{Block, Heap, written};
use crate::launch::{LIBRARY, Plan};
use crate::plan;

const UNCHANGED: HostFile = HostFile::new("limits", || {
    c_program("tests/whole_program/c/limits.c", env!("CARGO_TARGET_TMPDIR"))
});
const LIMIT: &str = "NUMAPOOL_LIMIT=64M";

pub fn plans() -> Vec<Plan> {
    let with = |plan: Plan, variables: &'static [&str]| {
        plan.under("limited", move |it| it.start(variables))
    };
    vec![
        with(plan!(null_comes_near_the_limit), &[LIMIT, "NUMAPOOL_WHEN_FULL=fail"]),
        with(plan!(the_other_node_takes_over), &[LIMIT]),
        with(plan!(small_spills_are_all_counted_and_end_with_the_shortage), &[LIMIT]),
        with(plan!(a_spill_ends_when_another_thread_frees_a_span), &[LIMIT]),
        with(plan!(a_spill_ends_though_frees_keep_its_cache_stocked), &[LIMIT]),
        with(plan!(each_node_has_its_own_limit), &["NUMAPOOL_LIMIT=0=32M,1=25%"]),
        with(plan!(a_free_serves_a_waiter), &[LIMIT, "NUMAPOOL_WHEN_FULL=wait:60s"]),
        with(plan!(memory_left_to_first_touch_is_bounded), &[LIMIT]),
        plan!(strict_refuses_very_large_blocks_too).under("cgroup", |launcher| {
            Cgroup::new("small").set("memory.max", "100M").enter();
            launcher.start(&["NUMAPOOL_POLICY=strict"]);
        }),
        plan!(strict_spans_nodes_for_what_none_can_hold).under("strict", |launcher| {
            launcher.start(&["NUMAPOOL_POLICY=strict"]);
        }),
    ]
}

pub fn tests() -> Vec<Test> {
    let test = Test::guest_only(an_unchanged_c_program_is_refused_spills_and_waits, &[TwoNodes]);
    vec![test.with(NUMAPOOL).with(LIBRARY).with(UNCHANGED).timeout(Duration::from_secs(240))]
}

fn an_unchanged_c_program_is_refused_spills_and_waits() {
    for (when_full, case, expected) in [
        ("fail", "null_comes_near_the_limit", "on node 1: the pool's limit is reached"),
        ("spill", "a_full_node_spills_to_the_other", "requests spilled here"),
        ("wait:60s", "a_waiter_is_served_when_another_thread_frees", " waited"),
    ] {
        let mut run = Command::new(NUMAPOOL.path());
        run.env("NUMAPOOL_LIBRARY", LIBRARY.path()).args(["run", "--summary", "--node", "1"]);
        run.args(["--limit", "64M", "--when-full", when_full, "--"]).arg(UNCHANGED.path());
        let output = run.arg(case).output().unwrap();
        let summary = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && summary.contains(expected), "{output:?}");
    }
}

/// Takes blocks until one is refused, and then gives one back, so that the test can go on.
fn fill(heap: Heap, size: usize) -> (Vec<Block>, usize) {
    let mut blocks = Vec::with_capacity(4096);
    let touched = |mut block: Block| {
        block.touch(block.addresses());
        block
    };
    blocks.extend((0..4096).map_while(|_| heap.try_block(size).map(touched)));
    let mebibytes = blocks.len() * size / MIB;
    blocks.pop();
    (blocks, mebibytes)
}

fn null_comes_near_the_limit(heap: Heap) {
    sys::move_to_node(1);
    let (mut blocks, mebibytes) = fill(heap, 2 * MIB);
    assert!((60..=64).contains(&mebibytes), "{mebibytes} MiB");
    written(&mut blocks).assert_all_on(1);
}

fn the_other_node_takes_over(heap: Heap) {
    sys::move_to_node(1);
    let (mut blocks, mebibytes) = fill(heap, 2 * MIB);
    assert!((120..=128).contains(&mebibytes), "{mebibytes} MiB");
    written(&mut blocks[..30]).assert_all_on(1);
    written(&mut blocks[32..]).assert_all_on(0);
    drop(blocks);
    written(&mut heap.mixture(8 * MIB)).assert_all_on(1);
}

fn each_node_has_its_own_limit(heap: Heap) {
    sys::move_to_node(0);
    let (mut blocks, _) = fill(heap, 2 * MIB);
    let (census, quarter) = (written(&mut blocks), numa_tests::nodes::meminfo(1, "MemTotal") / 4);
    for (node, limit) in [(0, 32 * MIB), (1, quarter)] {
        let bytes = census.on(node) * sys::page_size();
        assert!((limit - 6 * MIB..=limit).contains(&bytes), "{bytes} bytes on node {node}");
    }
}

fn a_free_serves_a_waiter(heap: Heap) {
    sys::move_to_node(1);
    let held = heap.mixture(48 * MIB);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| heap.block(32 * MIB));
        thread::sleep(Duration::from_millis(500));
        assert!(!waiter.is_finished());
        drop(held);
        written(&mut [waiter.join().unwrap()]).assert_all_on(1);
    });
}

fn memory_left_to_first_touch_is_bounded(heap: Heap) {
    let (blocks, mebibytes) = fill(heap, 20 * MIB);
    assert_eq!((mebibytes, heap.live_bytes(None)), (120, blocks.len() * 20 * MIB));
}

fn strict_refuses_very_large_blocks_too(heap: Heap) {
    for size in [15 * MIB, 16 * MIB, 40 * MIB] {
        let (_, mebibytes) = fill(heap, size);
        assert!((40..100).contains(&mebibytes), "{mebibytes} MiB in blocks of {size}");
    }
}

/// The nodes have 1.5 GiB and 256 MiB.
fn strict_spans_nodes_for_what_none_can_hold(heap: Heap) {
    let free = |node| numa_tests::nodes::meminfo(node, "MemFree");
    let left = 200 * MIB + 2 * numa_tests::nodes::watermark_boost();
    let _most_of_node_0 = sys::run_on_node(0, || heap.block(free(0) - left));
    let mut block = [heap.block(240 * MIB)];
    let census = written(&mut block);
    assert!(census.on(0) > 0 && census.on(1) > 0, "{census:?}");
    assert!(heap.try_block(240 * MIB).is_none());
}

fn small_spills_are_all_counted_and_end_with_the_shortage(heap: Heap) {
    const SPILLED: usize = 10_000;
    sys::move_to_node(1);
    let mut small = Vec::with_capacity(SPILLED);
    let large: Vec<_> = (0..70).map(|_| heap.block(MIB)).collect();
    let _in_the_gaps: Vec<_> = (0..4000).map(|_| heap.block(700)).collect();
    // Asking allocates too.
    let spills = || {
        let nodes = NumaAlloc::stats();
        [nodes[0].spills_in(), nodes[1].spills_out()]
    };
    let before = (heap == Heap::GlobalAlloc).then(spills);
    small.extend((0..SPILLED).map(|_| heap.block(700)));
    if let Some(before) = before {
        for (after, before) in spills().into_iter().zip(before) {
            assert!(
                (SPILLED..SPILLED + 4).contains(&((after - before) as usize)),
                "{before} {after}"
            );
        }
    }
    written(&mut small).assert_all_on(0);
    small.truncate(SPILLED / 2);
    drop(large);
    written(&mut [(); 100].map(|()| heap.block(700))).assert_all_on(1);
}

fn a_spill_ends_when_another_thread_frees_a_span(heap: Heap) {
    const SIZE: usize = 64 << 10;
    sys::move_to_node(1);
    let large = heap.block(8 * MIB);
    let _filling: Vec<_> = (0..1024).map(|_| heap.block(SIZE)).collect();
    let (spilled, freed) = (Barrier::new(2), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| (spilled.wait(), drop(large), freed.wait()));
        let mut away = [(); 8].map(|()| heap.block(SIZE));
        spilled.wait();
        freed.wait();
        written(&mut [(); 8].map(|()| heap.block(SIZE))).assert_all_on(1);
        written(&mut away).assert_all_on(0);
    });
}

fn a_spill_ends_though_frees_keep_its_cache_stocked(heap: Heap) {
    const SIZE: usize = 700;
    let on_node_0 = move || {
        sys::move_to_node(0);
        (0..20_000).map(|_| heap.block(SIZE)).collect::<Vec<_>>()
    };
    let mut distant = thread::spawn(on_node_0).join().unwrap();
    sys::move_to_node(1);
    let (large, mut taken) = (heap.block(8 * MIB), Vec::with_capacity(5000));
    let (spilled, freed) = (Barrier::new(2), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| (spilled.wait(), drop(large), freed.wait()));
        let _filling: Vec<_> = (0..90_000).map(|_| heap.block(SIZE)).collect();
        spilled.wait();
        freed.wait();
        thread::sleep(Duration::from_millis(30));
        for _ in 0..5000 {
            distant.truncate(distant.len() - 4);
            taken.push(heap.block(SIZE));
        }
        written(&mut taken[1000..]).assert_all_on(1);
    });
}
