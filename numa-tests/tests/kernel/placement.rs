//! Every page is on the node asked for, whoever allocates, writes or frees it.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use numa_tests::Machine::{ManyNodes, OddNodes, TwoNodes};
use numa_tests::guest::{self, PageCache};
use numa_tests::pages::{self, Census, range_of};
use numa_tests::{MIB, Machine, Test, nodes, sys};
use numapool::{Buffer, NodePool, Placement, Policy, PoolConfig, ProcessState, allocator_api2};

use crate::block::{Block, census, mixture, unwritten_mixture};

pub fn tests() -> Vec<Test> {
    vec![
        Test::harmless(small_and_large_blocks_from_every_cpu_node, &[TwoNodes, OddNodes]),
        Test::harmless(pools_first_asked_for_in_descending_order, Machine::ALL),
        Test::harmless(every_policy_places_what_another_node_writes, &[TwoNodes]),
        Test::harmless(strict_pages_are_placed_before_any_write, &[TwoNodes]),
        Test::harmless(lazy_policies_reach_nodes_above_63, &[ManyNodes]),
        Test::harmless(resized_blocks_stay_on_their_node, &[TwoNodes]),
        Test::harmless(buffers_and_collections_are_on_their_node, &[TwoNodes]),
        Test::harmless(after_threads_free_each_others_blocks, &[TwoNodes]),
        Test::harmless(after_threads_of_another_node_exit, &[TwoNodes]),
        Test::harmless(frees_from_another_node_are_counted, &[TwoNodes]),
        Test::harmless(the_placement_query_agrees_with_the_kernel, &[TwoNodes, ManyNodes]),
        Test::harmless(pages_on_the_move_are_not_called_untouched, &[TwoNodes]),
        Test::guest_only(after_a_trim_on_a_node_full_of_page_cache, &[TwoNodes]),
    ]
}

fn small_and_large_blocks_from_every_cpu_node() {
    for cpu_node in nodes::with_cpus() {
        sys::run_on_node(cpu_node, || {
            let state = ProcessState::new().unwrap();
            for node in nodes::with_memory() {
                let pool = state.pool(node).unwrap();
                assert_eq!(pool.policy(), Policy::Strict);
                census(&mixture(pool)).assert_all_on(node);
            }
        });
    }
}

fn pools_first_asked_for_in_descending_order() {
    let state = ProcessState::new().unwrap();
    let mut held = Vec::new();
    for node in nodes::with_memory().into_iter().rev() {
        let pool = state.pool_for(&format!("node:{node}")).unwrap();
        assert_eq!(pool.node().get(), node);
        held.push((node, [64, 5000, MIB].map(|bytes| Block::written(pool, bytes).unwrap())));
    }
    for (node, blocks) in held {
        census(&blocks).assert_all_on(node);
        assert_eq!(state.pool(node).unwrap().stats().allocations(), 3);
    }
}

fn every_policy_places_what_another_node_writes() {
    let (here, there) = nodes::two_with_cpus_and_memory();
    for policy in [Policy::Strict, Policy::Preferred, Policy::Bind, Policy::FirstTouch] {
        println!("{policy}");
        let state = ProcessState::with_config(PoolConfig::new().policy(policy)).unwrap();
        let blocks = sys::run_on_node(here, || mixture(state.pool(there).unwrap()));
        census(&blocks).assert_all_on(there);
    }
}

fn strict_pages_are_placed_before_any_write() {
    let (here, there) = nodes::two_with_cpus_and_memory();
    let state = ProcessState::new().unwrap();
    sys::move_to_node(here);
    census(&unwritten_mixture(state.pool(there).unwrap())).assert_all_on(there);
}

/// A mask that is a bit short loses its node, and "preferred" then means "local" without an error.
fn lazy_policies_reach_nodes_above_63() {
    for policy in [Policy::Preferred, Policy::Bind] {
        let state = ProcessState::with_config(PoolConfig::new().policy(policy)).unwrap();
        for node in nodes::with_memory().into_iter().filter(|&node| node >= 62) {
            Block::written(state.pool(node).unwrap(), MIB).unwrap().census().assert_all_on(node);
        }
    }
}

fn resized_blocks_stay_on_their_node() {
    let (here, there) = nodes::two_with_cpus_and_memory();
    let state = ProcessState::new().unwrap();
    sys::move_to_node(here);
    let mut block = Block::written(state.pool(there).unwrap(), 8).unwrap();
    for bytes in [100, 20_000, MIB, 9 * MIB, 3 * MIB, 12 * MIB, 50] {
        block.resize(bytes);
        block.write();
        block.census().assert_all_on(there);
    }
}

fn buffers_and_collections_are_on_their_node() {
    let (here, there) = nodes::two_with_cpus_and_memory();
    let state = ProcessState::new().unwrap();
    let pool = state.pool(there).unwrap();
    sys::move_to_node(here);

    let mut zeros = Buffer::<u64>::zeroed(pool, 400_000).unwrap();
    assert!(zeros.iter().all(|&word| word == 0));
    zeros.fill(1);
    pages::assert_on(there, &zeros);

    let mut grown = allocator_api2::vec::Vec::new_in(pool);
    (0..400_000_u64).for_each(|number| grown.push(number));
    pages::assert_on(there, &grown);
}

fn after_threads_free_each_others_blocks() {
    const ROUNDS: usize = 100;
    fn trade(pool: NodePool, theirs: Receiver<Vec<Block>>, mine: Sender<Vec<Block>>) {
        let node = pool.node().get();
        sys::move_to_node(node);
        for round in 0..ROUNDS {
            let small = (0..500).map(|index| 16 + (index * 37 + round) % 1000);
            let sizes = small.chain([20_000, 70_000, 300_000, MIB]);
            let blocks: Vec<_> = sizes.map(|bytes| Block::written(pool, bytes).unwrap()).collect();
            census(&blocks).assert_all_on(node);
            mine.send(blocks).unwrap();
            drop(theirs.recv().unwrap());
        }
    }

    let (first, second) = nodes::two_with_cpus_and_memory();
    let state = ProcessState::new().unwrap();
    let [first, second] = [first, second].map(|node| state.pool(node).unwrap());
    let ((to_first, for_first), (to_second, for_second)) = (channel(), channel());
    let traders = [
        thread::spawn(move || trade(first, for_first, to_second)),
        thread::spawn(move || trade(second, for_second, to_first)),
    ];
    traders.into_iter().for_each(|trader| trader.join().unwrap());

    for stats in state.stats() {
        assert_eq!((stats.live_bytes(), stats.frees()), (0, stats.allocations()));
        // Otherwise the rounds above saw only fresh memory.
        assert!(stats.held_peak_bytes() as u64 * 4 < stats.total_bytes(), "{stats:?}");
    }
}

/// A new thread may inherit a finished thread's record, but never memory of the wrong node.
fn after_threads_of_another_node_exit() {
    let (first, second) = nodes::two_with_cpus_and_memory();
    let state = ProcessState::new().unwrap();
    let mut left_behind = Vec::new();
    for node in [first, second].repeat(4) {
        left_behind = sys::run_on_node(node, || {
            drop(left_behind);
            let mut blocks = mixture(state.local_pool().unwrap());
            census(&blocks).assert_all_on(node);
            let mut keep = false;
            blocks.retain(|_| {
                keep = !keep;
                keep
            });
            blocks
        });
        census(&left_behind).assert_all_on(node);
    }
    drop(left_behind);
    assert!(state.stats().iter().all(|stats| stats.live_bytes() == 0), "{:?}", state.stats());
}

fn frees_from_another_node_are_counted() {
    let (home, away) = nodes::two_with_cpus_and_memory();
    let state = ProcessState::new().unwrap();
    let pool = state.pool(home).unwrap();
    let mut expected = 0;
    for (allocating, freeing) in [(home, home), (home, away), (away, home)] {
        let blocks = sys::run_on_node(allocating, || mixture(pool));
        expected += if freeing == away { blocks.len() as u64 } else { 0 };
        sys::run_on_node(freeing, || drop(blocks));
        assert_eq!(pool.stats().remote_frees(), expected, "from {allocating} to {freeing}");
    }
    // The thread's own cache takes these, and must count them too.
    expected += sys::run_on_node(away, || mixture(pool).len() as u64);
    assert_eq!(pool.stats().remote_frees(), expected);
    assert_eq!(state.pool(away).unwrap().stats().frees(), 0);
}

fn the_placement_query_agrees_with_the_kernel() {
    // Memory of the system's allocator: a part on each of two nodes, and a part untouched.
    let (first, last) = (nodes::with_memory()[0], *nodes::with_memory().last().unwrap());
    let mut memory = vec![0_u8; 40 * MIB];
    for (node, part) in [(first, 0..5 * MIB), (last, 16 * MIB..19 * MIB)] {
        sys::bind_memory_to(node);
        memory[part].fill(1);
    }
    let slice = &memory[123..memory.len() - 4567];
    let kernel = Census::of([range_of(slice)]);
    assert!(kernel.on(first) > 0 && kernel.on(last) > 0 && kernel.absent > 0, "{kernel:?}");

    let placement = Placement::of(slice).unwrap();
    let on_node = placement.by_node().map(|(node, pages)| (node.get(), pages)).collect();
    assert_eq!(Census { on_node, absent: placement.untouched_pages() }, kernel);
    assert_eq!(placement.pages(), kernel.total());
    assert_eq!(Census::of([range_of(slice)]), kernel, "the query touched pages");
}

fn pages_on_the_move_are_not_called_untouched() {
    let (first, second) = nodes::two_with_cpus_and_memory();
    // So few pages that each is soon on its way again.
    let memory = vec![1_u8; 128 * sys::page_size()];
    let move_to = |node| sys::move_range_to(node, range_of(&memory));
    thread::scope(|scope| {
        let mover = scope.spawn(|| [first, second].repeat(50).into_iter().for_each(move_to));
        while !mover.is_finished() {
            assert_eq!(Placement::of(&memory).unwrap().untouched_pages(), 0);
        }
    });
    assert!(Placement::of(&memory).unwrap().percent_on(second) > 90.0, "nothing was moved");
}

fn after_a_trim_on_a_node_full_of_page_cache() {
    for huge_pages in [true, false] {
        guest::set_huge_pages(huge_pages);
        let state = ProcessState::new().unwrap();
        let pool = state.pool(1).unwrap();
        let allocate = || {
            let mut blocks = mixture(pool);
            blocks.push(Block::written(pool, 90 * MIB).unwrap());
            census(&blocks).assert_all_on(1);
            blocks.iter().map(Block::range).collect::<Vec<_>>()
        };
        let freed = sys::run_on_node(0, allocate);
        pool.trim();
        assert_eq!(pool.stats().held_bytes(), 0);
        assert_eq!(Census::of(freed).on(1), 0, "the trim left pages behind");

        let _cache = PageCache::fill(1);
        sys::run_on_node(0, allocate);
    }
}
