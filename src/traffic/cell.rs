//! The results for one pair of nodes.

use super::{Figure, LoadPoint, Metric, SizePoint};
use crate::types::NodeId;

/// One node's CPUs against one node's memory.
#[derive(Clone, Debug)]
pub struct MatrixCell {
    pub(super) cpu_node: NodeId,
    pub(super) memory_node: NodeId,
    pub(super) threads: usize,
    pub(super) buffer_bytes: usize,
    pub(super) percent_on_node: Option<f64>,
    pub(super) figures: Vec<(Metric, Figure)>,
    pub(super) loaded: Vec<LoadPoint>,
    pub(super) sizes: Vec<SizePoint>,
}

impl MatrixCell {
    pub(super) fn new(cpu_node: NodeId, memory_node: NodeId, threads: usize) -> Self {
        Self {
            cpu_node,
            memory_node,
            threads,
            buffer_bytes: 0,
            percent_on_node: None,
            figures: Vec::new(),
            loaded: Vec::new(),
            sizes: Vec::new(),
        }
    }

    /// Keeps the worst answer that the kernel has given.
    pub(super) fn found_on_node(&mut self, percent: Option<f64>) {
        self.percent_on_node = self.percent_on_node.into_iter().chain(percent).reduce(f64::min);
    }

    pub(super) fn every_figure(&self) -> impl Iterator<Item = Figure> + '_ {
        let loaded = self.loaded.iter().flat_map(|it| it.load().into_iter().chain([it.latency()]));
        let sizes = self.sizes.iter().map(SizePoint::latency);
        self.figures.iter().map(|&(_, figure)| figure).chain(loaded).chain(sizes)
    }

    /// Where the threads ran.
    pub fn cpu_node(&self) -> NodeId {
        self.cpu_node
    }

    /// Where the memory was put.
    pub fn memory_node(&self) -> NodeId {
        self.memory_node
    }

    /// How many threads measured bandwidth.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The size of the buffer, after any shrinking. It is 0 if no measurement used one.
    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    /// The share of pages, from 0 to 100, that the kernel found on the memory node after the last
    /// sample: the least among the buffer, the bounced line and the freed blocks. `None` where it
    /// will not say.
    pub fn percent_on_node(&self) -> Option<f64> {
        self.percent_on_node
    }

    /// The result for `metric`, if the run measured it.
    pub fn figure(&self, metric: Metric) -> Option<Figure> {
        self.figures.iter().find(|(it, _)| *it == metric).map(|&(_, figure)| figure)
    }

    /// Latency from no load to full load. Empty for pairs that
    /// [`Measurement::Loaded`](super::Measurement::Loaded) leaves out.
    pub fn loaded(&self) -> &[LoadPoint] {
        &self.loaded
    }

    /// Latency from a small walk to one over the whole buffer. Empty for pairs that
    /// [`Measurement::Sizes`](super::Measurement::Sizes) leaves out.
    pub fn sizes(&self) -> &[SizePoint] {
        &self.sizes
    }
}
