//! Machines that have been up for months, or tuned: fragmented nodes, and other overcommit modes.
//! Each of these also runs on glibc's `malloc`, as the control.

use std::time::Duration;
use std::{fs, thread};

use numa_tests::{MIB, guest, nodes, sys};

use crate::heap::{Heap, written};
use crate::launch::Plan;
use crate::plan;

const OVERCOMMIT: &str = "/proc/sys/vm/overcommit_memory";

pub fn plans() -> Vec<Plan> {
    let with_overcommit = |plan: Plan, mode: &'static str| {
        plan.under("overcommit", move |launcher| {
            guest::set(OVERCOMMIT, mode);
            launcher.start(&[]);
        })
    };
    let plans = [
        plan!(small_local_pages_beat_huge_remote_ones).under("fragmented", |launcher| {
            guest::set_huge_pages(true);
            let _pins = guest::fragment(1);
            launcher.start(&[]);
            launcher.start(&["NUMAPOOL_POLICY=strict"]);
        }),
        with_overcommit(plan!(a_block_may_be_larger_than_the_machine), "1"),
        with_overcommit(plan!(a_freed_block_is_no_longer_charged), "2"),
    ];
    plans.into_iter().map(Plan::beside_glibc).collect()
}

fn small_local_pages_beat_huge_remote_ones(heap: Heap) {
    sys::move_to_node(1);
    let mut blocks = Vec::new();
    // Written as they come, so that they prove dense.
    for size in [4000, 100_000, 3 * MIB] {
        for _ in 0..24 * MIB / size {
            let mut block = heap.block(size);
            block.touch(block.addresses());
            blocks.push(block);
        }
    }
    written(&mut blocks).assert_share_on(1, 99.0);
}

fn a_block_may_be_larger_than_the_machine(heap: Heap) {
    let mut block = heap.block(16 << 30);
    let end = block.addresses().end;
    block.touch(end - MIB..end);
}

fn a_freed_block_is_no_longer_charged(heap: Heap) {
    let charged = || {
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
        let kib = meminfo.split("Committed_AS:").nth(1).unwrap().split_whitespace().next();
        kib.unwrap().parse::<usize>().unwrap() << 10
    };
    let other_cpus = nodes::cpus_of(1);
    sys::move_to_node(0);
    let before = charged();
    drop(heap.block(300 * MIB));
    let is_uncharged = (0..3000).any(|_| {
        drop(heap.block(64 << 10));
        thread::sleep(Duration::from_millis(10));
        charged() < before + 50 * MIB
    });
    assert!(is_uncharged, "{} MiB more are charged", (charged() - before) / MIB);
    // What was mapped over is still bound to the node.
    if heap != Heap::Glibc {
        let mut again = [heap.block(40 * MIB)];
        sys::set_affinity(&other_cpus);
        written(&mut again).assert_all_on(0);
    }
}
