//! Blocks that change hands.

use std::sync::{Barrier, Mutex, mpsc};
use std::thread;

use super::churn::Population;
use super::{SMALL, time_per};
use crate::heap::{Block, Heap};
use crate::random::Random;
use crate::worker::begin_thread;

/// The queue carries batches, so that it costs little beside the allocator.
pub(super) fn handoff(heap: impl Heap) -> f64 {
    const BATCH: usize = 1024;
    const BATCHES: usize = 6000;
    const IN_FLIGHT: usize = 16;
    let mut random = Random::new(0);
    let sizes: Vec<u32> = (0..64 * BATCH).map(|_| random.size(SMALL)).collect();
    let (send_full, full) = mpsc::sync_channel::<Vec<Block>>(IN_FLIGHT);
    let (send_empty, empty) = mpsc::sync_channel(IN_FLIGHT);
    (0..IN_FLIGHT).for_each(|_| _ = send_empty.send(Vec::with_capacity(BATCH)));
    time_per(BATCH * BATCHES, || {
        let consumer = thread::spawn(move || {
            begin_thread();
            for mut batch in full {
                batch.drain(..).for_each(|block| block.free(heap));
                let _ = send_empty.send(batch);
            }
        });
        for (sizes, mut batch) in sizes.chunks(BATCH).cycle().take(BATCHES).zip(&empty) {
            batch.extend(sizes.iter().map(|&size| Block::new(heap, size)));
            let _ = send_full.send(batch);
        }
        drop(send_full);
        consumer.join().expect("a workload panicked");
    })
}

/// Two lines of short-lived threads, each of which works on what the other line's last one left.
pub(super) fn server(heap: impl Heap) -> f64 {
    const GENERATIONS: usize = 200;
    const OPERATIONS: usize = 50_000;
    let mut populations = [0, 1].map(|seed| Population::new(heap, seed, 5000, SMALL));
    time_per(GENERATIONS * OPERATIONS, || {
        for _ in 0..GENERATIONS {
            thread::scope(|scope| {
                for population in &mut populations {
                    scope.spawn(move || {
                        begin_thread();
                        population.churn(heap, OPERATIONS);
                    });
                }
            });
            populations.reverse();
        }
    })
}

/// In each round a thread frees a run of its blocks and allocates as many. In every other round it
/// leaves the run to its neighbour, unless that one has fallen far behind.
pub(super) fn bursts(heap: impl Heap) -> f64 {
    const THREADS: usize = 8;
    const LIVE: usize = 1000;
    const BURST: usize = 100;
    const ROUNDS: usize = 10_000;
    let inboxes: [_; THREADS] = std::array::from_fn(|_| Mutex::new(Vec::with_capacity(LIVE)));
    let inbox = |thread: usize| inboxes[thread % THREADS].lock().expect("a workload panicked");
    let work = |thread| {
        begin_thread();
        let mut random = Random::new(thread);
        let sizes: Vec<_> = (0..16 * LIVE).map(|_| random.even_size((8, 16_000))).collect();
        let mut sizes = sizes.iter().cycle();
        let mut blocks: Vec<_> =
            sizes.by_ref().take(LIVE).map(|&it| Block::new(heap, it)).collect();
        let mut burst: Vec<Block> = Vec::with_capacity(LIVE + BURST);
        for round in 0..ROUNDS {
            let start = random.below(LIVE - BURST);
            burst.extend(blocks.drain(start..start + BURST));
            if round % 2 == 1
                && let mut neighbours = inbox(thread + 1)
                && neighbours.len() < LIVE
            {
                neighbours.append(&mut burst);
            }
            burst.append(&mut inbox(thread));
            burst.drain(..).for_each(|block| block.free(heap));
            blocks.extend(sizes.by_ref().take(BURST).map(|&size| Block::new(heap, size)));
        }
    };
    time_per(THREADS * ROUNDS * BURST, || {
        thread::scope(|scope| {
            (0..THREADS).for_each(|thread| _ = scope.spawn(move || work(thread)))
        });
    })
}

/// Pairs of threads, each of which frees the batches that the other allocates. `operations` is for
/// each thread.
pub(crate) fn pairs(heap: impl Heap, threads: usize, operations: usize) -> f64 {
    const BATCH: usize = 2000;
    let trays: Vec<_> = (0..threads).map(|_| Mutex::new(Vec::with_capacity(BATCH))).collect();
    let turns: Vec<_> = (0..threads / 2).map(|_| Barrier::new(2)).collect();
    let tray = |thread: usize| trays[thread].lock().expect("a workload panicked");
    let work = |thread: usize| {
        begin_thread();
        let mut random = Random::new(thread);
        let sizes: Vec<u32> = (0..BATCH).map(|_| random.size(SMALL)).collect();
        for _ in 0..operations / BATCH {
            tray(thread).extend(sizes.iter().map(|&size| Block::new(heap, size)));
            turns[thread / 2].wait();
            tray(thread ^ 1).drain(..).for_each(|block| block.free(heap));
            turns[thread / 2].wait();
        }
    };
    time_per(operations, || {
        thread::scope(|scope| {
            for thread in 0..threads / 2 * 2 {
                let builder = thread::Builder::new().stack_size(128 << 10);
                builder.spawn_scoped(scope, move || work(thread)).expect("too many threads");
            }
        });
    })
}
