//! Asking 256 MiB for 400 MiB gives an error. The harness fails any test in which a process dies.

use std::sync::Barrier;
use std::thread;

use numa_tests::Machine::TwoNodes;
use numa_tests::guest::{self, Cgroup, PageCache};
use numa_tests::{Child, Exit, MIB, Test, nodes, pages, sys};
use numapool::{Cause, NodePool, PoolConfig, ProcessState, WhenFull};

use crate::block::{Block, census, impatient_state, until_refused};

/// What holds the test to 256 MiB.
#[derive(Clone, Copy, PartialEq)]
enum Bound {
    Node,
    /// The kernel has no other node to fall back on.
    Cpuset,
    /// On the roomy node, so that only the cgroup can refuse.
    ParentCgroup,
}

impl Bound {
    /// Returns the node to allocate on.
    fn enter(self) -> u32 {
        match self {
            Self::Node => 1,
            Self::Cpuset => {
                Cgroup::new("node-1-alone").set("cpuset.mems", "1").enter();
                1
            }
            Self::ParentCgroup => {
                Cgroup::new("parent").set("memory.max", "256M").child("unlimited").enter();
                0
            }
        }
    }

    fn cause(self) -> Cause {
        if self == Self::ParentCgroup { Cause::Cgroup } else { Cause::NodeFull }
    }
}

pub fn tests() -> Vec<Test> {
    let scenarios = [
        ("alone", alone as fn(Bound)),
        ("beside_a_neighbour", beside_a_neighbour),
        ("full_of_page_cache", full_of_page_cache),
    ];
    let bounds =
        [("node", Bound::Node), ("cpuset", Bound::Cpuset), ("parent_cgroup", Bound::ParentCgroup)];
    let mut tests = vec![
        Test::guest_only(two_nodes_share_one_cgroup_limit, &[TwoNodes]),
        Test::guest_only(small_blocks_fill_a_node_without_a_kill, &[TwoNodes]),
        Test::guest_only(memory_to_keep_free_stays_free, &[TwoNodes]),
    ];
    for (bound_name, bound) in bounds {
        for (scenario_name, scenario) in scenarios {
            for (pages_name, huge_pages) in [("huge_pages", true), ("base_pages", false)] {
                let body = move || {
                    guest::set_huge_pages(huge_pages);
                    scenario(bound);
                };
                let name = format!("full_nodes::{bound_name}::{scenario_name}::{pages_name}");
                tests.push(Test::guest_only(body, &[TwoNodes]).named(name));
            }
        }
    }
    tests
}

/// One thread for each pool given, released together, asks for 400 MiB in all or is refused.
fn race(pools: [NodePool; 4], cause: Cause) -> [Vec<Block>; 4] {
    let start = &Barrier::new(pools.len());
    thread::scope(|scope| {
        let racers = [0, 1, 2, 3].map(|racer| {
            scope.spawn(move || {
                let piece = [MIB, 2 * MIB, 5 * MIB, 20 * MIB][racer];
                start.wait();
                let (blocks, error) = until_refused(pools[racer], piece, 400 * MIB);
                assert_eq!(error.cause(), cause, "{error}");
                blocks
            })
        });
        racers.map(|racer| racer.join().unwrap())
    })
}

/// Refusing too early would be a fault too, so `least` bytes must be granted.
fn assert_400_mib_is_refused(pool: NodePool, bound: Bound, least: usize) {
    let least = if bound == Bound::ParentCgroup { least } else { least - nodes::watermark_boost() };
    let node = pool.node().get();
    let error = Block::written(pool, 400 * MIB).unwrap_err();
    assert_eq!((error.cause(), error.node()), (Cause::TooLarge, Some(pool.node())), "{error}");

    let mut blocks: Vec<_> = race([pool; 4], bound.cause()).into_iter().flatten().collect();
    // If the kernel has taken any page back meanwhile, this is where it kills.
    blocks.iter_mut().for_each(Block::write);
    census(&blocks).assert_all_on(node);
    let granted = pool.stats().live_bytes();
    println!("{} MiB granted", granted / MIB);
    assert!((least..256 * MIB).contains(&granted), "{:?}", pool.stats());

    drop(blocks);
    Block::written(pool, least / 2).unwrap().census().assert_all_on(node);
}

fn alone(bound: Bound) {
    let node = bound.enter();
    let state = impatient_state();
    assert_400_mib_is_refused(state.pool(node).unwrap(), bound, 160 * MIB);
}

/// The neighbour is the larger process, so it is the one that the kernel would kill.
fn beside_a_neighbour(bound: Bound) {
    let node = bound.enter();
    let neighbour = Child::start(|parent| {
        sys::bind_memory_to(node);
        let held = vec![1_u8; 120 * MIB];
        parent.send(0);
        parent.receive();
        pages::assert_on(node, &held[MIB..]);
    });
    neighbour.link.receive().unwrap();

    let state = impatient_state();
    let pool = state.pool(node).unwrap();
    let error = Block::written(pool, 180 * MIB).unwrap_err();
    assert_eq!(error.cause(), bound.cause(), "{error}");
    assert_400_mib_is_refused(pool, bound, 40 * MIB);
    assert_eq!(neighbour.wait(), Exit::Success);
}

fn full_of_page_cache(bound: Bound) {
    let node = bound.enter();
    let _cache = match bound {
        Bound::ParentCgroup => PageCache::read_on(node, 280 * MIB),
        Bound::Node | Bound::Cpuset => PageCache::fill(node),
    };
    let state = impatient_state();
    let pool = state.pool(node).unwrap();
    Block::written(pool, 120 * MIB).unwrap().census().assert_all_on(node);
    assert_400_mib_is_refused(pool, bound, 160 * MIB);
}

fn two_nodes_share_one_cgroup_limit() {
    Cgroup::new("shared").set("memory.max", "128M").enter();
    let state = impatient_state();
    let pools = [0, 1, 0, 1].map(|node| state.pool(node).unwrap());
    let _blocks = race(pools, Cause::Cgroup);
    let granted: usize = state.stats().iter().map(|stats| stats.live_bytes()).sum();
    assert!((96 * MIB..128 * MIB).contains(&granted), "{:?}", state.stats());
}

/// The pool's own records live on the node too, and grow with the number of slabs.
fn small_blocks_fill_a_node_without_a_kill() {
    sys::move_to_node(0);
    let state = impatient_state();
    let (blocks, error) = until_refused(state.pool(1).unwrap(), 1000, 400 * MIB);
    assert_eq!(error.cause(), Cause::NodeFull, "{error}");
    assert!(error.live_bytes() >= 160 * MIB - nodes::watermark_boost(), "{error}");
    census(&blocks).assert_all_on(1);
}

fn memory_to_keep_free_stays_free() {
    let config = PoolConfig::new().keep_free(100 * MIB).when_full(WhenFull::Fail);
    let state = ProcessState::with_config(config).unwrap();
    let (blocks, error) = until_refused(state.pool(1).unwrap(), 4 * MIB, 256 * MIB);
    assert_eq!(error.cause(), Cause::NodeFull, "{error}");
    assert!(blocks.len() * 4 >= 60, "{error}");
    assert!(nodes::meminfo(1, "MemFree") >= 100 * MIB);
}
