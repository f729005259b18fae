//! The results.

use super::Note;
use super::sampler::Samples;
use crate::vocabulary::NodeId;

pub(super) const NOISY_SPREAD_PERCENT: f64 = 10.0;

/// Something that is measured between a pair of nodes. A GB is 10<sup>9</sup> bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Metric {
    /// Nanoseconds for one load that depends on the last, with one thread running.
    Latency,
    /// GB/s read by all threads.
    Read,
    /// GB/s written by all threads.
    Write,
    /// GB/s read plus GB/s written by all threads, as they copy within the node's memory.
    Copy,
}

impl Metric {
    pub(super) const ALL: [Self; 4] = [Self::Latency, Self::Read, Self::Write, Self::Copy];
}

/// The samples of one [`Metric`], summed up.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    median: f64,
    spread_percent: f64,
    pub(super) cpu_share: f64,
}

impl Figure {
    pub(super) fn of(samples: &Samples, in_unit: impl Fn(f64) -> f64) -> Self {
        let mut values: Vec<f64> = samples.rates.iter().copied().map(in_unit).collect();
        values.sort_by(f64::total_cmp);
        let [lower, median, upper] = [1, 2, 3].map(|quarters| values[values.len() * quarters / 4]);
        let spread_percent = 100.0 * (upper - lower) / median;
        Self { median, spread_percent, cpu_share: samples.cpu_share }
    }

    /// The middle sample, in the metric's unit.
    pub fn median(&self) -> f64 {
        self.median
    }

    /// The range of the middle half of the samples, as a percentage of the median.
    pub fn spread_percent(&self) -> f64 {
        self.spread_percent
    }

    /// Whether the samples differ too much for the median to be trusted.
    pub fn is_noisy(&self) -> bool {
        self.spread_percent > NOISY_SPREAD_PERCENT
    }
}

/// One node's CPUs against one node's memory.
#[derive(Clone, Debug)]
pub struct Cell {
    pub(super) cpu_node: NodeId,
    pub(super) memory_node: NodeId,
    pub(super) threads: usize,
    pub(super) buffer_bytes: usize,
    pub(super) percent_on_node: Option<f64>,
    pub(super) figures: Vec<(Metric, Figure)>,
}

impl Cell {
    /// Where the threads ran.
    pub fn cpu_node(&self) -> NodeId {
        self.cpu_node
    }

    /// Where the buffer was put.
    pub fn memory_node(&self) -> NodeId {
        self.memory_node
    }

    /// How many threads measured bandwidth.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The size of the buffer, after any shrinking.
    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    /// The share of the buffer's pages, from 0 to 100, that the kernel found on the memory node
    /// after the last sample. `None` where it will not say.
    pub fn percent_on_node(&self) -> Option<f64> {
        self.percent_on_node
    }

    /// The result for `metric`, if the run measured it.
    pub fn figure(&self, metric: Metric) -> Option<Figure> {
        self.figures.iter().find(|(it, _)| *it == metric).map(|&(_, figure)| figure)
    }
}

/// What a [`Bench`](super::Bench) found.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) cells: Vec<Cell>,
    pub(super) notes: Vec<Note>,
    pub(super) instructions: &'static str,
}

impl Report {
    /// In order of CPU node, then of memory node. There is at least one.
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// The cell of a pair of nodes, if it was measured.
    pub fn cell(&self, cpu_node: NodeId, memory_node: NodeId) -> Option<&Cell> {
        let pair = |cell: &Cell| (cell.cpu_node, cell.memory_node);
        Some(&self.cells[self.cells.binary_search_by_key(&(cpu_node, memory_node), pair).ok()?])
    }

    /// Reasons not to take the figures at face value. Show them wherever the figures go.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// The instructions that moved the bytes: `avx512`, `avx2`, `sse2` or `portable`. More may come.
    pub fn instructions(&self) -> &str {
        self.instructions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wild_sample_each_way_moves_neither_median_nor_spread() {
        let samples = Samples { rates: vec![102.0, 1.0, 100.0, 900.0, 98.0], cpu_share: 1.0 };
        let figure = Figure::of(&samples, |rate| rate / 2.0);
        assert_eq!(
            (figure.median(), figure.spread_percent(), figure.is_noisy()),
            (50.0, 4.0, false)
        );
    }
}
