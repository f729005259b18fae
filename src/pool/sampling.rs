//! Chooses the blocks that the heap profiler samples.
//!
//! Samples fall on the bytes that a thread allocates, at exponentially distributed gaps, so a block of
//! `size` is chosen with probability `1 - exp(-size / interval)` whatever came before it. The fast path does
//! not count down: its allowance simply ends at the next sample. Relaxed throughout: only the owner
//! uses a countdown, and the interval publishes nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::Thread;
use super::thread_stats::ThreadStats;
use crate::os::process;

static INTERVAL: AtomicUsize = AtomicUsize::new(0);

/// The mean bytes between two samples; zero if there are none.
#[inline]
pub(crate) fn sample_interval() -> usize {
    INTERVAL.load(Relaxed)
}

/// Other threads follow at their next checkpoints.
pub(crate) fn set_sample_interval(bytes: usize) {
    INTERVAL.store(bytes, Relaxed);
    let thread = Thread::current();
    for cache in thread.caches() {
        cache
            .pool
            .get()
            .inspect(|pool| thread.pass_checkpoint(Some(&cache.stats), pool.counters()));
    }
}

/// Otherwise all children of one parent would sample the same blocks, and their errors would add up.
pub(super) fn draw_afresh_in_child() {
    let (thread, interval) = (Thread::current(), sample_interval());
    thread.random.set(0);
    if interval != 0 {
        thread.caches().for_each(|cache| cache.stats.countdown.stop());
        set_sample_interval(interval);
    }
}

pub(super) struct Countdown {
    /// The thread's total of allocated bytes at which the next sample falls.
    due_at: AtomicU64,
    /// What that was drawn for.
    interval: AtomicUsize,
}

impl Countdown {
    pub(super) const fn new() -> Self {
        Self { due_at: AtomicU64::new(0), interval: AtomicUsize::new(0) }
    }

    #[inline]
    pub(super) fn stop(&self) {
        self.interval.store(0, Relaxed);
    }

    /// How much may be allocated from `total` on without reaching a sample.
    #[inline]
    pub(super) fn room(&self, total: u64) -> usize {
        match sample_interval() {
            0 => {
                self.stop();
                usize::MAX
            }
            interval => self.gap_from(total, interval) as usize - 1,
        }
    }

    /// At least 1. Since gaps have no memory, one can be drawn afresh at any time.
    #[cold]
    fn gap_from(&self, total: u64, interval: usize) -> u64 {
        if self.interval.load(Relaxed) != interval || self.due_at.load(Relaxed) <= total {
            self.interval.store(interval, Relaxed);
            self.due_at.store(total.saturating_add(Thread::current().draw_gap(interval)), Relaxed);
        }
        self.due_at.load(Relaxed) - total
    }
}

impl Thread {
    /// Whether a sample fell on the `bytes` that have just been counted. To be asked before the checkpoint
    /// that follows, or without `stats` for an independent draw.
    #[cold]
    pub(crate) fn is_sampled(
        &self,
        stats: Option<&ThreadStats>,
        bytes: usize,
        interval: usize,
    ) -> bool {
        let gap = match stats {
            Some(stats) => {
                stats.countdown.gap_from(stats.allocated.bytes() - bytes as u64, interval)
            }
            None => self.draw_gap(interval),
        };
        gap <= bytes as u64
    }

    fn draw_gap(&self, interval: usize) -> u64 {
        if interval == 1 {
            return 1;
        }
        if self.random.get() == 0 {
            self.random.set(process::nanos() ^ (std::ptr::from_ref(self).addr() as u64) << 16);
        }
        // SplitMix64.
        self.random.set(self.random.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mix = |z: u64, shift: u32, factor: u64| (z ^ z >> shift).wrapping_mul(factor);
        let bits =
            mix(mix(self.random.get(), 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb);
        ((minus_ln(bits >> 11 | 1) * interval as f64) as u64).saturating_add(1)
    }
}

/// `-ln(n / 2^53)`, to five places. `f64::ln` would load libm into every host program.
fn minus_ln(n: u64) -> f64 {
    let exponent = n.ilog2();
    let mantissa = n as f64 / (1u64 << exponent) as f64;
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let series = [9.0, 7.0, 5.0, 3.0, 1.0].iter().fold(0.0, |sum, k| sum * z * z + 1.0 / k);
    f64::from(53 - exponent) * std::f64::consts::LN_2 - 2.0 * z * series
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logarithm_agrees_with_the_librarys() {
        for n in [1, 2, 3, 1000, 12_345_678_901, (1 << 52) - 1, 1 << 52, (1 << 53) - 1] {
            let exact = -(n as f64 / (1u64 << 53) as f64).ln();
            assert!((minus_ln(n) - exact).abs() < 1e-5, "{n}");
        }
    }

    #[test]
    fn a_block_of_one_interval_is_chosen_with_the_right_probability() {
        let chosen =
            (0..100_000).filter(|_| Thread::current().is_sampled(None, 4096, 4096)).count();
        // 1 - 1/e, within ten standard deviations.
        assert!((61_700..64_700).contains(&chosen), "{chosen}");
    }
}
