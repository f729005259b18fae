//! Granted sizes, resizing in place, and memory that idle threads must not hold back.

use proptest::prelude::{Just, Strategy};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::support::{Block, KIB, MIB, RegionBook, Sleeper, blocks, fill, open, steady};

#[test]
fn no_size_is_granted_more_than_a_quarter_extra() {
    let (_state, pool) = open(steady());
    for size in (1..2 * KIB).chain((2 * KIB..3 * MIB).step_by(1021)) {
        let granted = Block::new(pool, size).unwrap().granted();
        assert!((size..=size + (size / 4).max(15)).contains(&granted), "{granted} for {size}");
    }
}

#[test]
fn a_block_is_resized_in_place_where_it_can_be() {
    let (_state, pool) = open(steady());
    for (first, later) in [(100, [112, 60, 97]), (2 * MIB, [9 * MIB, 100 * KIB, 12 * MIB])] {
        let mut block = Block::new(pool, first).unwrap();
        let start = block.as_ptr();
        for size in later {
            block.resize(size).unwrap();
            assert_eq!(block.as_ptr(), start, "moved on the way to {size}");
            assert_eq!(pool.stats().live_bytes(), block.granted());
        }
    }
}

#[test]
fn a_growing_block_moves_to_idle_memory_and_has_room_there() {
    let (_state, pool) = open(steady());
    let idle = Block::new(pool, 64 * MIB).unwrap();
    let _divider = Block::new(pool, 2 * MIB).unwrap();
    let mut block = Block::new(pool, 2 * MIB).unwrap();
    drop(idle);
    let held = pool.stats().held_bytes();

    block.resize(8 * MIB).unwrap();
    let start = block.as_ptr();
    let _neighbour = Block::new(pool, 2 * MIB).unwrap();
    block.resize(24 * MIB).unwrap();
    assert_eq!((block.as_ptr(), pool.stats().held_bytes()), (start, held));
}

#[test]
fn a_block_can_grow_to_the_whole_limit() {
    let (_state, pool) = open(steady().limit(32 * MIB));
    let mut block = Block::new(pool, 2 * MIB).unwrap();
    (2..=16).for_each(|steps| block.resize(steps * 2 * MIB).unwrap());
    assert_eq!(block.granted(), 32 * MIB);
}

#[test]
fn a_block_grows_in_its_own_pool_through_the_handle_of_a_tighter_one() {
    let ((_first, roomy), (_second, tight)) = (open(steady()), open(steady().limit(MIB)));
    for keeps_neighbour in [false, true] {
        let neighbour = Block::new(roomy, 8 * MIB).unwrap();
        let mut block = Block::new(roomy, 2 * MIB).unwrap();
        let _kept = keeps_neighbour.then_some(neighbour);
        block.hand_to(tight);
        block.resize(6 * MIB).unwrap();
        assert_eq!(tight.stats().held_peak_bytes(), 0);
    }
}

#[test]
fn a_shrink_in_a_full_pool_succeeds() {
    let (_state, pool) = open(steady().limit(MIB));
    let mut blocks = fill(pool, 4 * KIB);
    blocks[0].resize(16).unwrap();
    assert_eq!(pool.stats().failures(), 1);
}

#[test]
fn freed_neighbours_merge() {
    let (_state, pool) = open(steady().limit(8 * MIB));
    drop(blocks(pool, 4, 2 * MIB));
    let whole = Block::new(pool, 8 * MIB).unwrap();
    assert_eq!((whole.granted(), pool.stats().held_peak_bytes()), (8 * MIB, 8 * MIB));
}

#[test]
fn a_block_returns_to_its_own_pool_through_any_handle() {
    let ((_first, own), (_second, other)) = (open(steady()), open(steady()));
    let _warm = blocks(other, 100, 64);
    let before = other.stats();
    for size in [64, 100 * KIB, 2 * MIB] {
        Block::new(own, size).unwrap().hand_to(other);
    }
    assert_eq!((own.stats().live_bytes(), own.stats().frees()), (0, 3));
    assert_eq!(other.stats(), before);
}

#[test]
fn one_thread_keeps_many_pools_apart() {
    let pools: Vec<_> = (0..70).map(|_| open(steady())).collect();
    let mut kept = Vec::new();
    for round in 1..=3 {
        for (_, pool) in &pools {
            kept.extend(blocks(*pool, 50, 48).into_iter().take(10));
            assert_eq!(pool.stats().live_bytes(), round * 10 * 48);
        }
    }
}

#[test]
fn trim_reaches_a_sleeping_threads_cache() {
    let (_state, pool) = open(steady());
    let sleeper = Sleeper::new();
    sleeper.run(move || [16, 900, 20 * KIB, 200 * KIB].map(|size| drop(blocks(pool, 20, size))));
    let held = pool.stats().held_bytes();
    assert!(held > 0);
    assert_eq!((pool.trim(), pool.stats().held_bytes(), pool.trim()), (held, 0, 0));
}

fn shuffled(blocks: Vec<Block>) -> Vec<Block> {
    let orders = Just((0..blocks.len()).collect::<Vec<_>>()).prop_shuffle();
    let order = orders.new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let mut slots: Vec<_> = blocks.into_iter().map(Some).collect();
    order.into_iter().map(|index| slots[index].take().unwrap()).collect()
}

/// The producer and the freer both sleep, caches and all, while this thread asks.
fn half_the_limit_follows_a_sleeping_producer(order: fn(Vec<Block>) -> Vec<Block>) {
    const LIMIT: usize = 8 * MIB;
    for is_visited in [false, true] {
        let (state, pool) = open(steady().limit(LIMIT));
        let _book = is_visited.then(|| RegionBook::attach(&state));
        let (producer, freer) = (Sleeper::new(), Sleeper::new());
        for next_size in [LIMIT / 2, 64, 3 * KIB] {
            let made = order(producer.run(move || fill(pool, 64)));
            assert_eq!(made.len(), LIMIT / 64);
            freer.run(move || drop(made));
            drop(blocks(pool, (LIMIT / 2).div_ceil(next_size), next_size));
        }
        assert_eq!(pool.stats().live_bytes(), 0);
    }
}

#[test]
fn half_the_limit_is_free_after_foreign_frees_in_order() {
    half_the_limit_follows_a_sleeping_producer(|blocks| blocks);
}

#[test]
fn half_the_limit_is_free_after_foreign_frees_in_any_order() {
    half_the_limit_follows_a_sleeping_producer(shuffled);
}
