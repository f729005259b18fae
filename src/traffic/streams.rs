//! One thread's endless passes over its part of a buffer.

use std::ops::Range;

use super::Metric;
use super::kernels::{Block, Kernels};

/// Not zero, because some CPUs drop stores of zero, and an ordinary double, because some are slow
/// on subnormal ones.
pub(super) const PATTERN: u64 = 0x5aa5_c33c_0ff0_9669;

/// The loops to try for a bandwidth.
pub(super) fn contenders(metric: Metric) -> impl Iterator<Item = Kernels> {
    Kernels::widest().take(if metric.writes() { usize::MAX } else { 1 })
}

pub(super) struct Stream<'a> {
    kernels: Kernels,
    metric: Metric,
    part: &'a mut [Block],
    blocks_per_call: usize,
    next: usize,
}

impl<'a> Stream<'a> {
    /// Equal parts, one for each thread. There must be three blocks for each.
    pub(super) fn divide(
        blocks: &'a mut [Block],
        threads: usize,
        kernels: Kernels,
        metric: Metric,
        bytes_per_call: usize,
    ) -> impl Iterator<Item = Self> {
        let parts = blocks.chunks_exact_mut(blocks.len() / threads).take(threads);
        let blocks_per_call = bytes_per_call / size_of::<Block>();
        parts.map(move |part| Self { kernels, metric, part, blocks_per_call, next: 0 })
    }

    /// Goes further, and returns the bytes read plus the bytes written.
    pub(super) fn advance(&mut self) -> usize {
        let mut blocks = 0;
        while blocks < self.blocks_per_call {
            blocks += self.piece();
        }
        blocks * size_of::<Block>()
    }

    fn piece(&mut self) -> usize {
        let arrays = match self.metric {
            Metric::Copy => 2,
            Metric::Triad => 3,
            _ => 1,
        };
        let len = self.part.len() / arrays;
        let range = self.next_range(len);
        let blocks = arrays * range.len();
        let (sources, last) = self.part.split_at_mut((arrays - 1) * len);
        let source = |array: usize| &sources[array * len..][range.clone()];
        let last = &mut last[range.clone()];
        match self.metric {
            Metric::Write => self.kernels.write(last, PATTERN),
            Metric::Copy => self.kernels.copy(source(0), last),
            Metric::Triad => self.kernels.triad(source(0), source(1), last),
            _ => _ = self.kernels.read(last),
        }
        blocks
    }

    fn next_range(&mut self, len: usize) -> Range<usize> {
        let range = self.next..len.min(self.next + self.blocks_per_call);
        self.next = range.end % len;
        range
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::MIB;

    fn numbered(blocks: usize) -> Vec<Block> {
        (0..blocks as u64).map(Block::filled).collect()
    }

    /// The bytes that each thread reports for `calls` calls, and the bytes that changed.
    fn moved(metric: Metric, blocks: usize, threads: usize, calls: usize) -> (Vec<usize>, usize) {
        let mut buffer = numbered(blocks);
        let streams = Stream::divide(&mut buffer, threads, Kernels::best(), metric, MIB);
        let reported = streams.map(|mut it| (0..calls).map(|_| it.advance()).sum()).collect();
        let changed = buffer.iter().zip(numbered(blocks)).filter(|(now, was)| *now != was).count();
        (reported, changed * size_of::<Block>())
    }

    #[test]
    fn reported_bytes_are_those_moved_and_count_both_ways() {
        let blocks = 12 * MIB / size_of::<Block>();
        assert_eq!(moved(Metric::Read, blocks, 2, 2), (vec![2 * MIB; 2], 0));
        assert_eq!(moved(Metric::Write, blocks, 2, 2), (vec![2 * MIB; 2], 4 * MIB));
        assert_eq!(moved(Metric::Copy, blocks, 2, 2), (vec![4 * MIB; 2], 4 * MIB));
        assert_eq!(moved(Metric::Triad, blocks, 2, 2), (vec![6 * MIB; 2], 4 * MIB));
    }

    #[test]
    fn the_smallest_parts_are_passed_over_again_and_again() {
        assert_eq!(moved(Metric::Write, 8, 3, 1), (vec![MIB; 3], 6 * size_of::<Block>()));
        assert_eq!(moved(Metric::Copy, 8, 3, 1), (vec![MIB; 3], 3 * size_of::<Block>()));
        assert_eq!(moved(Metric::Triad, 9, 3, 1).1, 3 * size_of::<Block>());
    }
}
