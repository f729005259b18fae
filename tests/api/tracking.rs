//! A node's figures.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use numapool::{Stats, workers};

use crate::support::{Block, KIB, MIB, Sleeper, blocks, open, steady};

const SLACK_PER_THREAD: usize = 256 * KIB;

fn flows(stats: Stats) -> (usize, u64, u64, u64) {
    (stats.live_bytes(), stats.total_bytes(), stats.allocations(), stats.frees())
}

#[test]
fn every_figure_follows_a_short_story() {
    let _pinned = workers::pin_current(workers::current_node()).unwrap();
    let (state, pool) = open(steady().limit(8 * MIB));
    let fresh = pool.stats();
    assert_eq!((flows(fresh), fresh.peak_bytes(), fresh.held_peak_bytes()), ((0, 0, 0, 0), 0, 0));

    let _small = Block::new(pool, 60).unwrap();
    drop(Block::new(pool, 4 * MIB).unwrap());
    let _large = Block::new(pool, 2 * MIB).unwrap();
    Block::new(pool, 7 * MIB).unwrap_err();

    let stats = pool.stats();
    assert_eq!((stats.node(), stats.limit_bytes()), (pool.node(), Some(8 * MIB)));
    assert_eq!(flows(stats), (2 * MIB + 64, 6 * MIB as u64 + 64, 3, 1));
    assert_eq!((stats.peak_bytes(), stats.largest_block_bytes()), (4 * MIB + 64, 4 * MIB));
    assert!((stats.live_bytes()..=stats.held_peak_bytes()).contains(&stats.held_bytes()));
    assert!((stats.peak_bytes()..=8 * MIB).contains(&stats.held_peak_bytes()));
    assert_eq!((stats.failures(), stats.remote_frees()), (1, 0));
    assert_eq!((stats.waits(), stats.waiters(), stats.wait_time()), (0, 0, Duration::ZERO));
    assert_eq!((stats.spills_in(), stats.spills_out()), (0, 0));
    assert_eq!(state.stats(), [stats]);
}

#[test]
fn a_peak_that_nobody_watched_is_within_its_bound() {
    for (threads, size) in [(1, 64), (4, 16), (4, 1024), (6, 32 * KIB), (3, 128 * KIB)] {
        let (_state, pool) = open(steady());
        let sleepers: Vec<_> = (0..threads).map(|_| Sleeper::new()).collect();
        let count = 1400 * KIB / size;
        // Each round's blocks are freed by a neighbour, so that balances drift both ways.
        for _ in 0..3 {
            let make = |sleeper: &Sleeper| sleeper.run(move || blocks(pool, count, size));
            let mut made: Vec<_> = sleepers.iter().map(make).collect();
            made.rotate_left(1);
            sleepers.iter().zip(made).for_each(|(sleeper, made)| sleeper.run(move || drop(made)));
        }
        let (peak, truth) = (pool.stats().peak_bytes(), threads * count * size);
        assert!(peak.abs_diff(truth) <= threads * SLACK_PER_THREAD, "{peak} for {truth}");
        assert_eq!(pool.stats().live_bytes(), 0);
    }
}

#[test]
fn a_reset_lowers_the_peaks_and_nothing_else() {
    let (_state, pool) = open(steady());
    let _kept = blocks(pool, 10, 1024);
    drop(Block::new(pool, 8 * MIB));
    pool.trim();
    let before = pool.stats();

    pool.reset_peaks();
    let after = pool.stats();
    assert_eq!((after.peak_bytes(), after.held_peak_bytes()), (10 * KIB, before.held_bytes()));
    assert!(after.held_peak_bytes() < MIB);
    assert_eq!((flows(after), after.largest_block_bytes()), (flows(before), 8 * MIB));

    drop(Block::new(pool, 2 * MIB));
    assert_eq!(pool.stats().peak_bytes(), 2 * MIB + 10 * KIB);
}

#[test]
fn figures_are_exact_after_threads_end() {
    let (_state, pool) = open(steady());
    let mut kept = Vec::new();
    for round in 1..=20 {
        let worker = thread::spawn(move || blocks(pool, 100, 32).split_off(90));
        kept.extend(worker.join().unwrap());
        assert_eq!(flows(pool.stats()), (kept.len() * 32, round * 3200, round * 100, round * 90));
    }
    thread::spawn(move || drop(kept)).join().unwrap();
    assert_eq!(flows(pool.stats()), (0, 64_000, 2000, 2000));
}

#[test]
fn frees_by_a_thread_locals_destructor_count() {
    thread_local! {
        static KEPT: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) };
    }
    let (_state, pool) = open(steady());
    thread::spawn(move || KEPT.set(blocks(pool, 100, 64))).join().unwrap();
    assert_eq!(flows(pool.stats()), (0, 6400, 100, 100));
    pool.trim();
    assert_eq!(pool.stats().held_bytes(), 0);
}

#[test]
fn figures_read_under_traffic_are_in_order_and_never_run_backwards() {
    let (_state, pool) = open(steady());
    let (batches, inbox) = mpsc::sync_channel(2);
    let is_done = &AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(move || (0..500).for_each(|_| batches.send(blocks(pool, 200, 256)).unwrap()));
        scope.spawn(move || {
            inbox.into_iter().for_each(drop);
            is_done.store(true, Relaxed);
        });
        let mut last = pool.stats();
        while !is_done.load(Relaxed) {
            let now = pool.stats();
            assert!(now.live_bytes() <= now.peak_bytes().min(now.held_bytes()), "{now:?}");
            assert!(now.peak_bytes() <= now.held_peak_bytes(), "{now:?}");
            assert!(now.total_bytes() >= last.total_bytes() && now.frees() >= last.frees());
            assert!(now.peak_bytes() >= last.peak_bytes(), "{last:?} then {now:?}");
            last = now;
        }
    });
    assert_eq!(flows(pool.stats()), (0, 25_600_000, 100_000, 100_000));
    assert!(pool.stats().peak_bytes() <= 4 * 200 * 256 + 2 * SLACK_PER_THREAD);
}
