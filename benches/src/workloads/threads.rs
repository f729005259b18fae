//! Blocks that change hands.

use std::sync::mpsc;
use std::thread;

use super::churn::Population;
use super::{SMALL, time_per};
use crate::heap::{Block, Heap};
use crate::random::Random;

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
                    scope.spawn(move || population.churn(heap, OPERATIONS));
                }
            });
            populations.reverse();
        }
    })
}
