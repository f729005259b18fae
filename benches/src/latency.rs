//! How long single calls take.

use std::time::{Duration, Instant};

use crate::heap::{Block, Heap};
use crate::probes::{own_memory_mib, written};
use crate::random::Random;
use crate::workloads::{KIB, SMALL};

/// Durations in steps of 50 ns, so that recording one allocates nothing.
struct Histogram {
    counts: Vec<u32>,
    worst: Duration,
}

impl Histogram {
    const STEP_NANOS: usize = 50;

    fn record(&mut self, took: Duration) {
        let last = self.counts.len() - 1;
        self.counts[(took.as_nanos() as usize / Self::STEP_NANOS).min(last)] += 1;
        self.worst = self.worst.max(took);
    }

    fn nanos_at(&self, share: f64) -> f64 {
        let total: u64 = self.counts.iter().map(|&count| u64::from(count)).sum();
        let mut seen = 0;
        let is_reached = |&count: &u32| {
            seen += u64::from(count);
            seen as f64 >= share * total as f64
        };
        ((self.counts.iter().position(is_reached).unwrap_or(0) + 1) * Self::STEP_NANOS) as f64
    }
}

/// Frees `mib` MiB of written blocks, and then replaces small blocks for `seconds`, beside `idle`
/// sleeping threads. Gives the 99.99th percentile and the worst of those steps in nanoseconds, and
/// the MiB that are resident at the end.
pub(crate) fn run(heap: impl Heap, mib: usize, idle: usize, seconds: u64) -> Vec<f64> {
    const LIVE: usize = 4096;
    let mut histogram = Histogram { counts: vec![0; 1 << 16], worst: Duration::ZERO };
    histogram.counts.fill(std::hint::black_box(0));
    crate::probes::start_idle_threads(heap, idle);
    let mut random = Random::new(0);
    let steps = random.steps(16 * LIVE, LIVE, SMALL);
    let mut blocks: Vec<_> = (0..LIVE).map(|_| Block::new(heap, random.size(SMALL))).collect();
    let mut step = |index: usize| {
        let step = steps[index % steps.len()];
        blocks[step.slot as usize].renew(heap, |heap| Block::new(heap, step.size));
    };
    (0..4 * steps.len()).for_each(&mut step);
    let freed: Vec<_> = (0..4 * mib).map(|_| written(heap, 256 * KIB)).collect();
    freed.into_iter().for_each(|block| block.free(heap));

    let mut before = Instant::now();
    let end = before + Duration::from_secs(seconds);
    for index in 0.. {
        step(index);
        let after = Instant::now();
        histogram.record(after - before);
        before = after;
        if after > end {
            break;
        }
    }
    vec![histogram.nanos_at(0.9999), histogram.worst.as_nanos() as f64, own_memory_mib("VmRSS")]
}
