//! Visitors see each region once on the way in and once on the way out, already on its node.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use numa_tests::Machine::{ManyNodes, OddNodes, TwoNodes};
use numa_tests::pages::Census;
use numa_tests::{Test, nodes};
use numapool::{ProcessState, Region};

use crate::block::{Block, census, mixture};

pub fn tests() -> Vec<Test> {
    vec![Test::harmless(each_region_comes_and_goes_once, &[TwoNodes, OddNodes, ManyNodes])]
}

/// The allocator catches a visitor's panic, so faults are noted and judged later.
#[derive(Default)]
struct Log {
    inside: HashSet<Region>,
    faults: Vec<String>,
}

impl Log {
    fn enter(&mut self, region: Region) {
        self.check_placement(region);
        let new = range(region);
        if self.inside.iter().any(|&old| range(old).start < new.end && new.start < range(old).end) {
            self.faults.push(format!("{region:?} overlaps a region that has not left"));
        }
        self.inside.insert(region);
    }

    fn leave(&mut self, region: Region) {
        self.check_placement(region);
        if !self.inside.remove(&region) {
            self.faults.push(format!("{region:?} left without having entered"));
        }
    }

    fn check_placement(&mut self, region: Region) {
        let census = Census::of([range(region)]);
        if census.on(region.node().get()) != census.total() {
            self.faults.push(format!("{region:?} is at {census:?}"));
        }
    }

    fn covers(&self, block: &Block, node: u32) -> bool {
        self.inside.iter().any(|&region| {
            let (outer, inner) = (range(region), block.range());
            region.node().get() == node && outer.start <= inner.start && inner.end <= outer.end
        })
    }
}

fn range(region: Region) -> Range<usize> {
    region.as_ptr().addr()..region.as_ptr().addr() + region.bytes()
}

fn each_region_comes_and_goes_once() {
    let state = ProcessState::new().unwrap();
    let log = Arc::new(Mutex::new(Log::default()));
    let (on_alloc, on_free) = (Arc::clone(&log), Arc::clone(&log));
    let enter = move |region| {
        on_alloc.lock().unwrap().enter(region);
        Ok(())
    };
    state.add_visitor(enter, move |region| on_free.lock().unwrap().leave(region)).unwrap();

    // From the top, so that a node's id differs from the order of its pool.
    let use_nodes = |state: &ProcessState| {
        for node in nodes::with_memory().into_iter().rev().take(3) {
            let blocks = mixture(state.pool(node).unwrap());
            census(&blocks).assert_all_on(node);
            let log = log.lock().unwrap();
            assert!(blocks.iter().all(|block| log.covers(block, node)), "{:?}", log.inside);
        }
    };
    let assert_all_have_left = || {
        let log = log.lock().unwrap();
        assert!(
            log.inside.is_empty() && log.faults.is_empty(),
            "{:?} {:?}",
            log.inside,
            log.faults
        );
    };

    use_nodes(&state);
    state.trim();
    assert_all_have_left();

    use_nodes(&state);
    drop(state);
    assert_all_have_left();
}
