//! What can be measured.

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
    /// GB/s read plus GB/s written by all threads, as they compute `a = b + 3 * c` in doubles.
    Triad,
    /// Nanoseconds for a modified cache line to go one way between a CPU of the CPU node and
    /// another of the memory node.
    Bounce,
    /// Nanoseconds for a thread to free a 64-byte block that it took from the memory node's pool.
    Free,
    /// Nanoseconds for a thread to free a 64-byte block that another thread, running on the memory
    /// node, took from that node's pool.
    ForeignFree,
}

impl Metric {
    pub(super) const BANDWIDTHS: [Self; 4] = [Self::Read, Self::Write, Self::Copy, Self::Triad];
    /// Those that need a few pages, and not a buffer.
    pub(super) const SMALL: [Self; 3] = [Self::Bounce, Self::Free, Self::ForeignFree];

    pub(super) fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Copy | Self::Triad)
    }

    pub(super) fn needs_partner(self) -> bool {
        matches!(self, Self::Bounce | Self::ForeignFree)
    }
}

/// A part of a run, for [`Bench::only`](super::Bench::only).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Measurement {
    /// One metric for every pair of nodes, a pair at a time.
    Matrix(Metric),
    /// Latency under rising load, from each node to its nearest and its farthest memory.
    Loaded,
    /// The four bandwidths with all nodes at once, each on its nearest memory.
    Together,
    /// Latency over growing sizes, from the first node to its nearest memory.
    Sizes,
}

impl From<Metric> for Measurement {
    fn from(metric: Metric) -> Self {
        Self::Matrix(metric)
    }
}
