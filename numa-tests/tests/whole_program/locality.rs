//! A pinned thread's pages are on its node, in the three situations where other allocators' are not.

use std::sync::mpsc;
use std::thread;

use numa_tests::guest::{self, PageCache};
use numa_tests::{MIB, Machine, Test, balancer, sys};

use crate::heap::{Heap, written};
use crate::launch::Plan;
use crate::plan;

const PERCENT: f64 = 99.9;
const BYTES: usize = 12 * MIB;

pub fn plans() -> Vec<Plan> {
    let scenarios = || {
        [
            plan!(after_swapped_frees),
            plan!(when_the_other_node_writes_first),
            plan!(after_other_threads_exit),
        ]
    };
    let mut plans = Vec::new();
    for (label, huge_pages) in [("huge_pages", true), ("base_pages", false)] {
        plans.extend(scenarios().map(|plan| {
            plan.under(label, move |launcher| {
                guest::set_huge_pages(huge_pages);
                launcher.start(&[]);
            })
        }));
    }
    plans.push(plan!(all_three).under("strict_on_page_cache", |launcher| {
        for huge_pages in [true, false] {
            guest::set_huge_pages(huge_pages);
            let _cache = PageCache::fill(1);
            launcher.start(&["NUMAPOOL_POLICY=strict"]);
        }
    }));
    plans.push(plan!(all_three).under("mbind_denied", |launcher| {
        // Docker denies move_pages too, but that is the judge here.
        sys::deny_calls(
            &[libc::SYS_mbind, libc::SYS_set_mempolicy, libc::SYS_get_mempolicy],
            libc::EPERM,
        );
        launcher.start(&[]);
        launcher.start(&["NUMAPOOL_POLICY=strict"]);
    }));
    plans.push(plan!(the_balancer_moves_nothing).under("balancing", |launcher| {
        guest::set_balancing(true);
        launcher.start(&[]);
    }));
    plans.push(
        plan!(a_full_node_spills)
            .under("strict", |launcher| launcher.start(&["NUMAPOOL_POLICY=strict"])),
    );
    plans
}

pub fn tests() -> Vec<Test> {
    vec![Test::guest_only(glibc_falls_short, &[Machine::TwoNodes])]
}

/// Shows that it is numapool, and not the guest or the way of counting, that earns the passes.
fn glibc_falls_short() {
    let mut blocks = sys::run_on_node(1, || Heap::Preload.mixture(BYTES));
    sys::run_on_node(0, || written(&mut blocks)).assert_share_on(0, 10.0);
}

fn after_swapped_frees(heap: Heap) {
    let ((to_0, from_1), (to_1, from_0)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        for (node, outbox, inbox) in [(0, to_1, from_1), (1, to_0, from_0)] {
            scope.spawn(move || {
                sys::move_to_node(node);
                for _ in 0..3 {
                    let mut blocks = heap.mixture(BYTES);
                    written(&mut blocks).assert_share_on(node, PERCENT);
                    outbox.send(blocks).unwrap();
                    drop(inbox.recv().unwrap());
                }
            });
        }
    });
}

fn when_the_other_node_writes_first(heap: Heap) {
    for (owner, writer) in [(1, 0), (0, 1)] {
        let mut blocks = sys::run_on_node(owner, || heap.mixture(BYTES));
        // A confined thread's very large blocks are placed like any other.
        blocks.push(sys::run_on_node(owner, || heap.block(20 * MIB)));
        sys::run_on_node(writer, || written(&mut blocks)).assert_share_on(owner, PERCENT);
    }
}

fn after_other_threads_exit(heap: Heap) {
    let mut survivors = Vec::new();
    for node in [0, 1, 0, 1] {
        sys::run_on_node(node, || {
            let mut blocks = heap.mixture(BYTES);
            written(&mut blocks).assert_share_on(node, PERCENT);
            // Half-used slabs are what a later thread would be tempted to adopt.
            survivors.extend(blocks.into_iter().step_by(7));
        });
    }
}

fn all_three(heap: Heap) {
    after_swapped_frees(heap);
    when_the_other_node_writes_first(heap);
    after_other_threads_exit(heap);
}

fn the_balancer_moves_nothing(heap: Heap) {
    let mut blocks = heap.run_pinned(1, || heap.mixture(BYTES));
    balancer::draw_pages(1, 0, || blocks.iter_mut().for_each(|it| it.touch(it.addresses())));
    written(&mut blocks).assert_all_on(1);
}

/// Node 1 has 256 MiB.
fn a_full_node_spills(heap: Heap) {
    sys::run_on_node(1, || {
        let mut blocks: Vec<_> = (0..300).map(|_| heap.block(MIB)).collect();
        blocks.extend(heap.mixture(BYTES));
        let census = written(&mut blocks);
        census.assert_share_on(1, 50.0);
        // Spilt blocks are counted where they really are.
        let spilt = census.on(0) * sys::page_size();
        assert!(
            spilt > 50 * MIB && heap.live_bytes(Some(0)).abs_diff(spilt) < 4 * MIB,
            "{census:?}"
        );
        drop(blocks);
        written(&mut heap.mixture(BYTES)).assert_share_on(1, PERCENT);
    });
}
