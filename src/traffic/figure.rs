//! Samples, summed up.

use super::sampler::Samples;

pub(super) const NOISY_SPREAD_PERCENT: f64 = 10.0;
const GIGA: f64 = 1e9;

/// How a bandwidth's loop wrote to memory. Which is faster depends on the CPU and on the number of
/// threads, so both are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stores {
    /// Past the caches, so that a line is written without being read first.
    NonTemporal,
    /// Through the caches. The CPU may read a line before it writes it; that read is not counted.
    Ordinary,
}

/// The samples of one quantity, summed up.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    median: f64,
    mean: f64,
    spread_percent: f64,
    pub(super) cpu_share: f64,
    stalled: bool,
    stores: Option<Stores>,
}

impl Figure {
    /// For samples that count operations.
    pub(super) fn nanoseconds(samples: &Samples) -> Self {
        Self::of(samples, |per_second| GIGA / per_second)
    }

    /// For samples that count bytes.
    pub(super) fn gigabytes_per_second(samples: &Samples) -> Self {
        Self::of(samples, |per_second| per_second / GIGA)
    }

    fn of(samples: &Samples, in_unit: impl Fn(f64) -> f64) -> Self {
        let mean = in_unit(samples.rates.iter().sum::<f64>() / samples.rates.len() as f64);
        let mut values: Vec<f64> = samples.rates.iter().copied().map(in_unit).collect();
        values.sort_by(f64::total_cmp);
        let [lower, median, upper] = [1, 2, 3].map(|quarters| values[values.len() * quarters / 4]);
        let spread_percent = 100.0 * (upper - lower) / median;
        let Samples { cpu_share, stalled, .. } = *samples;
        Self { median, mean, spread_percent, cpu_share, stalled, stores: None }
    }

    pub(super) fn with_stores(self, stores: Option<Stores>) -> Self {
        Self { stores, ..self }
    }

    /// The middle sample, in the metric's unit.
    pub fn median(&self) -> f64 {
        self.median
    }

    /// What all samples together give, disturbed ones included. It compares with tools that time
    /// one long run.
    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// The range of the middle half of the samples, as a percentage of the median.
    pub fn spread_percent(&self) -> f64 {
        self.spread_percent
    }

    /// For write, copy and triad, the kind of store that gave this figure: the faster one.
    pub fn stores(&self) -> Option<Stores> {
        self.stores
    }

    /// Whether the median is not to be trusted: the samples differ too much, or a thread stalled
    /// through half of them.
    pub fn is_noisy(&self) -> bool {
        self.stalled || self.spread_percent > NOISY_SPREAD_PERCENT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wild_sample_each_way_moves_only_the_mean() {
        let samples =
            Samples { rates: vec![102.0, 1.0, 100.0, 899.0, 98.0], cpu_share: 1.0, stalled: false };
        let figure = Figure::of(&samples, |rate| rate / 2.0);
        assert_eq!([figure.median(), figure.spread_percent(), figure.mean()], [50.0, 4.0, 120.0]);
        assert!(!figure.is_noisy());
    }
}
