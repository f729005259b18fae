//! One thread's endless passes over its part of a buffer.

use std::ops::Range;

use super::Metric;
use super::kernels::{Block, Kernels};
use crate::vocabulary::MIB;

/// Enough to hide the fence and the reading of the clock between calls.
const BLOCKS_PER_CALL: usize = MIB / size_of::<Block>();
/// Not zero, because some CPUs drop stores of zero.
const PATTERN: u64 = 0x5aa5_c33c_0ff0_9669;

pub(super) struct Stream<'a> {
    kernels: Kernels,
    metric: Metric,
    part: &'a mut [Block],
    next: usize,
}

impl<'a> Stream<'a> {
    /// Equal parts, one for each thread. There must be two blocks for each.
    pub(super) fn divide(
        blocks: &'a mut [Block],
        threads: usize,
        kernels: Kernels,
        metric: Metric,
    ) -> impl Iterator<Item = Self> {
        let parts = blocks.chunks_exact_mut(blocks.len() / threads).take(threads);
        parts.map(move |part| Self { kernels, metric, part, next: 0 })
    }

    /// Goes further, and returns the bytes read plus the bytes written.
    pub(super) fn advance(&mut self) -> usize {
        let mut blocks = 0;
        while blocks < BLOCKS_PER_CALL {
            blocks += self.piece();
        }
        blocks * size_of::<Block>()
    }

    fn piece(&mut self) -> usize {
        if self.metric == Metric::Copy {
            let half = self.part.len() / 2;
            let range = self.next_range(half);
            let (from, to) = self.part.split_at_mut(half);
            self.kernels.copy(&from[range.clone()], &mut to[range.clone()]);
            return 2 * range.len();
        }
        let range = self.next_range(self.part.len());
        let piece = &mut self.part[range];
        match self.metric {
            Metric::Write => self.kernels.write(piece, PATTERN),
            _ => _ = self.kernels.read(piece),
        }
        piece.len()
    }

    fn next_range(&mut self, len: usize) -> Range<usize> {
        let range = self.next..len.min(self.next + BLOCKS_PER_CALL);
        self.next = range.end % len;
        range
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(blocks: usize) -> Vec<Block> {
        (0..blocks as u64).map(Block::filled).collect()
    }

    /// The bytes that each thread reports for `calls` calls, and the bytes that changed.
    fn moved(metric: Metric, blocks: usize, threads: usize, calls: usize) -> (Vec<usize>, usize) {
        let mut buffer = numbered(blocks);
        let streams = Stream::divide(&mut buffer, threads, Kernels::best(), metric);
        let reported = streams.map(|mut it| (0..calls).map(|_| it.advance()).sum()).collect();
        let changed = buffer.iter().zip(numbered(blocks)).filter(|(now, was)| *now != was).count();
        (reported, changed * size_of::<Block>())
    }

    #[test]
    fn reported_bytes_are_those_moved_and_a_copy_counts_both_ways() {
        let blocks = 12 * BLOCKS_PER_CALL;
        assert_eq!(moved(Metric::Read, blocks, 2, 2), (vec![2 * MIB; 2], 0));
        assert_eq!(moved(Metric::Write, blocks, 2, 2), (vec![2 * MIB; 2], 4 * MIB));
        assert_eq!(moved(Metric::Copy, blocks, 2, 2), (vec![4 * MIB; 2], 4 * MIB));
    }

    #[test]
    fn the_smallest_parts_are_passed_over_again_and_again() {
        assert_eq!(moved(Metric::Write, 8, 3, 1), (vec![MIB; 3], 6 * size_of::<Block>()));
        assert_eq!(moved(Metric::Copy, 8, 3, 1), (vec![MIB; 3], 3 * size_of::<Block>()));
    }
}
