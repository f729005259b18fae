//! Compares the vector loops with plain ones. Every run does so, because no test machine has every
//! instruction set.

use super::{Block, FACTOR, Kernels};

const WORD: u64 = 0x0123_4567_89ab_cdef;

/// Distinct doubles with full mantissas.
fn distinct(blocks: usize, seed: f64) -> Vec<Block> {
    let word = |index: usize| (index as f64 + seed).sqrt().to_bits();
    let block = |at: usize| Block(std::array::from_fn(|it| word(at * Block::WORDS + it)));
    (0..blocks).map(block).collect()
}

impl Kernels {
    /// The name of a loop that gives a wrong result or strays from its slice.
    pub(in crate::traffic) fn first_wrong_loop(self) -> Option<&'static str> {
        [0, 1, 3, 4, 7, 38].into_iter().find_map(|len| self.wrong_loop_on(len))
    }

    fn wrong_loop_on(self, len: usize) -> Option<&'static str> {
        // A block on either side shows a stray store.
        let [first, second, target] = [0.25, 0.5, 0.75].map(|seed| distinct(len + 2, seed));
        let (plain, scaled) = (&first[1..=len], &second[1..=len]);
        let places = || (0..len).flat_map(|block| (0..Block::WORDS).map(move |it| (block, it)));
        let stores = |vector: &dyn Fn(&mut [Block]), scalar: fn(u64, u64) -> u64| {
            let (mut found, mut expected) = (target.clone(), target.clone());
            vector(&mut found[1..=len]);
            for (block, word) in places() {
                expected[block + 1].0[word] = scalar(plain[block].0[word], scaled[block].0[word]);
            }
            found == expected
        };
        let sum = places().fold(0, |sum: u64, (block, it)| sum.wrapping_add(plain[block].0[it]));
        let triad = |b, c| (f64::from_bits(b) + FACTOR * f64::from_bits(c)).to_bits();
        let verdicts = [
            ("read", self.read(plain) == sum),
            ("write", stores(&|to| self.write(to, WORD), |_, _| WORD)),
            ("copy", stores(&|to| self.copy(plain, to), |word, _| word)),
            ("triad", stores(&|to| self.triad(plain, scaled, to), triad)),
        ];
        verdicts.into_iter().find_map(|(name, is_right)| (!is_right).then_some(name))
    }
}
