//! Replaces live blocks with new ones of random size.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use super::{KIB, time_per};
use crate::heap::{Block, Heap};
use crate::random::{Random, Step};
use crate::worker::begin_thread;

/// Far more than a branch predictor can learn.
const MOST_STEPS: usize = 1 << 16;

/// One thread's blocks and the steps that it repeats on them.
pub(crate) struct Population {
    blocks: Vec<Block>,
    steps: Vec<Step>,
}

impl Population {
    pub(crate) fn new(heap: impl Heap, seed: usize, live: usize, sizes: (u32, u32)) -> Self {
        let mut random = Random::new(seed);
        let steps = random.steps((16 * live).clamp(MOST_STEPS / 4, 16 * MOST_STEPS), live, sizes);
        Self { blocks: (0..live).map(|_| Block::new(heap, random.size(sizes))).collect(), steps }
    }

    #[inline(never)]
    pub(crate) fn churn(&mut self, heap: impl Heap, operations: usize) {
        let blocks = self.blocks.as_mut_slice();
        for done in (0..operations).step_by(self.steps.len()) {
            for step in &self.steps[..self.steps.len().min(operations - done)] {
                blocks[step.slot as usize].renew(heap, |heap| Block::new(heap, step.size));
            }
        }
    }

    pub(crate) fn free(self, heap: impl Heap) {
        self.blocks.into_iter().for_each(|block| block.free(heap));
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Churn {
    pub(crate) threads: usize,
    pub(crate) live: usize,
    pub(crate) sizes: (u32, u32),
    /// For each thread.
    pub(crate) operations: usize,
}

impl Churn {
    /// Once warm: from the first thread's start to the last one's end, per operation of a thread.
    pub(crate) fn run(self, heap: impl Heap) -> f64 {
        let all_warm = Barrier::new(self.threads);
        let work = |seed| {
            begin_thread();
            let mut population = Population::new(heap, seed, self.live, self.sizes);
            population.churn(heap, 16 * self.live);
            all_warm.wait();
            let started = Instant::now();
            population.churn(heap, self.operations);
            let ended = Instant::now();
            population.free(heap);
            (started, ended)
        };
        let times: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> =
                (0..self.threads).map(|seed| scope.spawn(move || work(seed))).collect();
            threads.into_iter().map(|thread| thread.join().expect("a workload panicked")).collect()
        });
        let (started, ended) =
            times.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("no threads");
        (ended - started).as_nanos() as f64 / self.operations as f64
    }
}

pub(super) fn shifting(heap: impl Heap) -> f64 {
    const LIVE: usize = 200_000;
    const MIXES: [(u32, u32); 6] =
        [(16, 64), (256, KIB), (32, 256), (KIB, 4 * KIB), (16, 2 * KIB), (64, 128)];
    let mut random = Random::new(0);
    let phases = MIXES.map(|sizes| random.steps(2 * LIVE, LIVE, sizes));
    let mut population = Population::new(heap, 1, LIVE, MIXES[0]);
    let cycles = 2;
    time_per(cycles * MIXES.len() * 2 * LIVE, || {
        for steps in phases.iter().cycle().take(cycles * MIXES.len()) {
            population.steps.clone_from(steps);
            population.churn(heap, steps.len());
        }
    })
}

/// As a request or a compiler pass does. Each length of batch gets the same number of operations.
pub(super) fn batches(heap: impl Heap) -> f64 {
    const LENGTHS: [usize; 4] = [100, 1_000, 10_000, 100_000];
    const EACH: usize = 4_000_000;
    let mut random = Random::new(0);
    let sizes: Vec<u32> = (0..LENGTHS[3]).map(|_| random.size((16, 256))).collect();
    let mut blocks = Vec::with_capacity(sizes.len());
    time_per(LENGTHS.len() * EACH, || {
        for length in LENGTHS {
            for batch in sizes.chunks(length).cycle().take(EACH / length) {
                blocks.extend(batch.iter().map(|&size| Block::new(heap, size)));
                blocks.drain(..).for_each(|block| block.free(heap));
            }
        }
    })
}

/// As an interpreter's or a solver's temporaries. An operation is one block's whole life.
pub(super) fn strings(heap: impl Heap) -> f64 {
    const LIVE: usize = 64;
    const ROUNDS: usize = 200;
    let steps = Random::new(0).steps(MOST_STEPS, LIVE, (8, 200));
    let mut blocks: Vec<_> = (0..LIVE).map(|_| Block::new(heap, 8)).collect();
    time_per(ROUNDS * steps.len(), || {
        for step in (0..ROUNDS).flat_map(|_| &steps) {
            let block = &mut blocks[step.slot as usize];
            block.renew(heap, |heap| Block::new(heap, step.size));
            if step.slot % 4 == 0 {
                block.resize(heap, step.size + 8);
                block.resize(heap, 2 * step.size + 8);
            }
        }
    })
}
