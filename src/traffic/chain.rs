//! A walk in which each load gives the address of the next, in an order no prefetcher can guess.

use std::hint::black_box;

use super::kernels::{Block, Kernels, WORDS_PER_LINE};

const LINES_PER_BLOCK: usize = Block::WORDS / WORDS_PER_LINE;
const BLOCKS_PER_BATCH: usize = 128;
/// Enough loads to hide the reading of the clock between calls.
const LOADS_PER_CALL: usize = 8192;

/// One cycle through `0..lines`, in which any line's successor can be computed on its own. So the
/// chain is written in order of address, many times faster than a shuffle could be.
struct Cycle {
    lines: u64,
    bits: u32,
}

impl Cycle {
    fn new(lines: usize) -> Self {
        Self { lines: lines as u64, bits: lines.next_power_of_two().ilog2() }
    }

    /// Its own inverse. It hides the short periods of the generator's low bits.
    fn scramble(&self, line: u64) -> u64 {
        line ^ (line >> self.bits.div_ceil(2))
    }

    fn after(&self, mut line: u64) -> u64 {
        // A multiplier of 1 modulo 4 and an odd increment visit every value of `bits` bits.
        const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
        const INCREMENT: u64 = 1_442_695_040_888_963_407;
        loop {
            let next = self.scramble(line).wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT);
            line = self.scramble(next & ((1 << self.bits) - 1));
            if line < self.lines {
                return line;
            }
        }
    }
}

/// A walker on a chain. It never starts over, so it meets a line again only after all the others.
pub(super) struct Chain<'a> {
    words: &'a [u64],
    at: usize,
}

impl<'a> Chain<'a> {
    /// Links every cache line of `blocks`, which must not be empty.
    pub(super) fn lay(blocks: &'a mut [Block], kernels: Kernels) -> Self {
        let cycle = Cycle::new(blocks.len() * LINES_PER_BLOCK);
        let mut line = 0;
        let mut batch = vec![Block::filled(0); BLOCKS_PER_BATCH];
        for target in blocks.chunks_mut(BLOCKS_PER_BATCH) {
            let batch = &mut batch[..target.len()];
            for words in bytemuck::cast_slice_mut::<_, [u64; WORDS_PER_LINE]>(batch) {
                words.fill(cycle.after(line) * WORDS_PER_LINE as u64);
                line += 1;
            }
            // Non-temporal stores leave none of the chain in this CPU's caches.
            kernels.copy(batch, target);
        }
        Self { words: bytemuck::cast_slice(blocks), at: 0 }
    }

    /// Brings as much of the chain into this CPU's caches as they hold.
    pub(super) fn warm(&self, kernels: Kernels) {
        kernels.read(bytemuck::cast_slice(self.words));
    }

    /// Goes further, and returns the number of loads.
    pub(super) fn walk(&mut self) -> usize {
        let mut at = self.at;
        for _ in 0..LOADS_PER_CALL {
            // The bounds check is predicted, so no load waits for it.
            at = self.words[at] as usize;
        }
        self.at = black_box(at);
        LOADS_PER_CALL
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::iter::successors;

    use super::*;

    /// The lines in the order walked, until the first comes again.
    fn lap(chain: &Chain<'_>) -> Vec<usize> {
        let next = |&at: &usize| Some(chain.words[at] as usize).filter(|&next| next != 0);
        successors(Some(0), next).take(chain.words.len()).map(|at| at / WORDS_PER_LINE).collect()
    }

    #[test]
    fn a_lap_visits_every_line_once() {
        for blocks in [1, 2, 3, 128, 129, 1000, 4096] {
            let mut buffer = vec![Block::filled(0); blocks];
            let mut lines = lap(&Chain::lay(&mut buffer, Kernels::best()));
            lines.sort_unstable();
            assert!(lines.into_iter().eq(0..blocks * LINES_PER_BLOCK), "{blocks} blocks");
        }
    }

    #[test]
    fn steps_have_no_common_stride_and_seldom_stay_near() {
        let mut buffer = vec![Block::filled(0); 16384];
        let lines = lap(&Chain::lay(&mut buffer, Kernels::best()));
        let mut strides: HashMap<isize, usize> = HashMap::new();
        for pair in lines.windows(2) {
            *strides.entry(pair[1] as isize - pair[0] as isize).or_default() += 1;
        }
        let within_a_page: usize = (-64..=64).filter_map(|it| strides.get(&it)).sum();
        assert!(within_a_page < lines.len() / 100, "{within_a_page}");
        assert!(strides.values().all(|&count| count < lines.len() / 1000));
    }

    #[test]
    fn a_walk_makes_the_loads_it_reports_and_the_next_goes_on_from_there() {
        let mut buffer = vec![Block::filled(0); 6000];
        let mut chain = Chain::lay(&mut buffer, Kernels::best());
        let loads = chain.walk() + chain.walk();
        assert_eq!(chain.at / WORDS_PER_LINE, lap(&chain)[loads]);
    }
}
