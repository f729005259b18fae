//! How long the samples are, and how large the buffers.

use std::time::Duration;

use super::sampler::Schedule;
use crate::types::MIB;

/// Shorter samples of memory would measure the scheduler.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(4);
const FEWEST_SAMPLES: usize = 5;
/// Small walks, bounces and frees settle sooner, so their samples are this many times shorter.
const BRIEF: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Effort {
    samples: usize,
    longest_sample: Duration,
    /// Samples shorten so that all of them together take no longer.
    budget: Duration,
    cache_multiple: usize,
    least_bytes: usize,
    most_bytes: usize,
}

/// How many series of samples a run takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Steps {
    pub(super) long: usize,
    pub(super) brief: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedules {
    pub(super) long: Schedule,
    pub(super) brief: Schedule,
    /// The time of all samples, warm-ups included.
    pub(super) total: Duration,
}

impl Effort {
    pub(super) const QUICK: Self = Self {
        samples: FEWEST_SAMPLES,
        longest_sample: Duration::from_millis(50),
        budget: Duration::from_secs(4),
        cache_multiple: 4,
        least_bytes: 256 * MIB,
        // Filling more would take longer than the samples do.
        most_bytes: 2048 * MIB,
    };
    pub(super) const FULL: Self = Self {
        samples: 9,
        longest_sample: Duration::from_millis(250),
        budget: Duration::from_secs(60),
        cache_multiple: 8,
        least_bytes: 1024 * MIB,
        most_bytes: usize::MAX,
    };

    pub(super) fn lasting(self, budget: Duration) -> Self {
        Self { budget, longest_sample: Duration::MAX, ..self }
    }

    pub(super) fn bytes_past(self, cache_bytes: usize) -> usize {
        cache_bytes.saturating_mul(self.cache_multiple).clamp(self.least_bytes, self.most_bytes)
    }

    /// Samples shorten to fit the budget, and then become fewer.
    pub(super) fn schedules(self, steps: Steps) -> Schedules {
        let weight = steps.long as f64 + steps.brief.max(1) as f64 / f64::from(BRIEF);
        let length_of = |samples: usize| self.budget.div_f64(weight * (samples + 1) as f64);
        let samples =
            if length_of(self.samples) < SHORTEST_SAMPLE { FEWEST_SAMPLES } else { self.samples };
        let length = length_of(samples).clamp(SHORTEST_SAMPLE, self.longest_sample);
        let [long, brief] = [length, length / BRIEF].map(|length| Schedule { samples, length });
        let total = long.end().mul_f64(steps.long as f64) + brief.end().mul_f64(steps.brief as f64);
        Schedules { long, brief, total }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_shorten_and_then_become_fewer_as_the_run_grows() {
        let of = |long| {
            let Schedule { samples, length } =
                Effort::FULL.schedules(Steps { long, brief: 4 }).long;
            (samples, length.as_millis())
        };
        assert_eq!([9, 99, 1999, 9999].map(of), [(9, 250), (9, 60), (5, 5), (5, 4)]);
    }

    #[test]
    fn a_chosen_time_is_spent_in_full() {
        let time = Duration::from_secs(600);
        let total = Effort::QUICK.lasting(time).schedules(Steps { long: 3, brief: 7 }).total;
        assert!(total.abs_diff(time) < Duration::from_millis(1), "{total:?}");
    }
}
