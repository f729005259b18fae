//! Latency while other CPUs read the same node's memory, at a rising rate.

use std::hint::spin_loop;
use std::time::{Duration, Instant};

use super::Figure;
use super::chain::Chain;
use super::crew::Crew;
use super::kernels::{Block, Kernels};
use super::sampler::{Samples, Schedule, sample};
use crate::types::{Error, KIB};

/// The paces between idle and full, as shares of the full rate.
const SHARES: [f64; 4] = [0.25, 0.5, 0.75, 0.9];
pub(super) const STEPS: usize = SHARES.len() + 2;
/// Short enough that paced bursts blur into a steady load.
const BLOCKS_PER_BURST: usize = 16 * KIB / size_of::<Block>();
const BURSTS_PER_CALL: usize = 16;
/// Bytes a second. A process that was stopped while it found the full rate must not then crawl.
const SLOWEST_PACE: f64 = 1e7;
/// A reader that fell behind makes up for no more than this.
const MOST_LAG: Duration = Duration::from_micros(100);

/// The latency of one thread's walk under a certain load.
#[derive(Clone, Copy, Debug)]
pub struct LoadPoint {
    load: Option<Figure>,
    latency: Figure,
}

impl LoadPoint {
    /// The GB/s that the other threads read meanwhile. `None` if they were idle.
    pub fn load(&self) -> Option<Figure> {
        self.load
    }

    /// Nanoseconds for one load.
    pub fn latency(&self) -> Figure {
        self.latency
    }
}

/// Reads `part` over and over, at `pace` bytes a second or else as fast as it can.
fn reader(part: &[Block], kernels: Kernels, pace: Option<f64>) -> impl FnMut() -> usize + Send {
    let (mut bursts, mut due) = (part.chunks(BLOCKS_PER_BURST).cycle(), Instant::now());
    move || {
        let mut bytes = 0;
        for burst in bursts.by_ref().take(BURSTS_PER_CALL) {
            kernels.read(burst);
            bytes += size_of_val(burst);
            let Some(pace) = pace else { continue };
            due += Duration::from_secs_f64(size_of_val(burst) as f64 / pace);
            due += due.elapsed().saturating_sub(MOST_LAG);
            while Instant::now() < due {
                spin_loop();
            }
        }
        bytes
    }
}

/// The points in order of load. The walk has one half of `blocks` and the readers the other, so
/// that they do not fetch its lines for it.
pub(super) fn measure(
    blocks: &mut [Block],
    crew: &Crew,
    kernels: Kernels,
    schedule: Schedule,
    step: &mut dyn FnMut(),
) -> Result<Vec<LoadPoint>, Error> {
    let (to_read, to_walk) = blocks.split_at_mut(blocks.len() / 2);
    let (to_read, mut chain) = (&*to_read, Chain::lay(to_walk, kernels));
    let mut point = |readers: &[u32], pace: Option<f64>| {
        step();
        type Job<'a> = Box<dyn FnMut() -> usize + Send + 'a>;
        let mut jobs: Vec<(u32, Job<'_>)> = vec![(crew.leader(), Box::new(|| chain.walk()))];
        let parts = to_read.chunks_exact(to_read.len() / crew.others.len());
        for (&cpu, part) in readers.iter().zip(parts) {
            jobs.push((cpu, Box::new(reader(part, kernels, pace))));
        }
        let samples = sample(jobs, schedule)?;
        let load = (!readers.is_empty()).then(|| Samples::total(&samples[1..]));
        let load = load.as_ref().map(Figure::gigabytes_per_second);
        Ok::<_, Error>(LoadPoint { load, latency: Figure::nanoseconds(&samples[0]) })
    };

    let full = point(&crew.others, None)?;
    let full_pace = full.load.map(|it| it.median() * 1e9 / crew.others.len() as f64);
    let mut points = vec![point(&[], None)?];
    for share in SHARES {
        points.push(point(&crew.others, full_pace.map(|it| SLOWEST_PACE.max(share * it)))?);
    }
    points.push(full);
    Ok(points)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A slow machine can only make it later.
    #[test]
    fn a_reader_never_gets_ahead_of_its_pace() {
        let (part, pace) = (vec![Block::filled(1); 3 * BLOCKS_PER_BURST], SLOWEST_PACE);
        let start = Instant::now();
        let bytes = reader(&part, Kernels::best(), Some(pace))();
        assert_eq!(bytes, BURSTS_PER_CALL * 16 * KIB);
        assert!(start.elapsed().as_secs_f64() >= 0.999 * bytes as f64 / pace);
    }
}
