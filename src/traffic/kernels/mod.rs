//! The loops that move memory, in the widest instructions that this CPU has.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::hint::black_box;

use bytemuck::{Pod, Zeroable};

pub(super) const WORDS_PER_LINE: usize = 8;

/// What one turn of a loop handles: eight cache lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(64))]
pub(super) struct Block([u64; Self::WORDS]);

impl Block {
    pub(super) const WORDS: usize = 8 * WORDS_PER_LINE;

    pub(super) fn filled(word: u64) -> Self {
        Self([word; Self::WORDS])
    }
}

// SAFETY: an array of integers may be all zero.
unsafe impl Zeroable for Block {}
// SAFETY: any bits are valid integers, and the size is a multiple of the alignment, so there is no
// padding.
unsafe impl Pod for Block {}

/// One instruction set's loops. A value exists only if this CPU can run them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kernels {
    name: &'static str,
    read: unsafe fn(&[Block]) -> u64,
    write: unsafe fn(&mut [Block], u64),
    copy: unsafe fn(&[Block], &mut [Block]),
}

/// Left to the compiler's vectoriser, with ordinary stores.
const PORTABLE: Kernels = Kernels {
    name: "portable",
    read: |blocks| {
        bytemuck::cast_slice::<_, u64>(blocks).iter().fold(0, |sum, &word| sum.wrapping_add(word))
    },
    write: |blocks, word| bytemuck::cast_slice_mut(blocks).fill(word),
    copy: |from, to| to.copy_from_slice(from),
};

impl Kernels {
    /// Widest first.
    fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        return x86::available().chain([PORTABLE]);
        #[cfg(not(target_arch = "x86_64"))]
        [PORTABLE].into_iter()
    }

    pub(super) fn best() -> Self {
        Self::available().next().unwrap_or(PORTABLE)
    }

    pub(super) fn name(self) -> &'static str {
        self.name
    }

    /// The wrapping sum of all words. Here and below, `black_box` keeps the optimiser from dropping
    /// or merging passes.
    pub(super) fn read(self, blocks: &[Block]) -> u64 {
        // SAFETY: `available` found the instructions that this loop loads with.
        black_box(unsafe { (self.read)(black_box(blocks)) })
    }

    pub(super) fn write(self, blocks: &mut [Block], word: u64) {
        // SAFETY: `available` found the instructions that this loop stores with.
        unsafe { (self.write)(blocks, black_box(word)) };
        black_box(blocks);
    }

    pub(super) fn copy(self, from: &[Block], to: &mut [Block]) {
        assert_eq!(from.len(), to.len());
        // SAFETY: `available` found the instructions that this loop loads and stores with.
        unsafe { (self.copy)(black_box(from), to) };
        black_box(to);
    }
}

/// Whether these instructions are run by QEMU's translator, and not by a CPU.
pub(super) fn is_emulated() -> bool {
    #[cfg(target_arch = "x86_64")]
    return x86::is_emulated();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn distinct_words(blocks: usize) -> Vec<Block> {
        let word = |index: usize| (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let block = |at: usize| Block(std::array::from_fn(|it| word(at * Block::WORDS + it)));
        (0..blocks).map(block).collect()
    }

    #[test]
    fn every_kernel_agrees_with_a_scalar_loop_and_stays_inside_its_slice() {
        for (kernels, len) in Kernels::available().flat_map(|it| [0, 1, 2, 37].map(|n| (it, n))) {
            let case = format!("{} on {len} blocks", kernels.name());
            let (source, inner) = (distinct_words(len + 2), 1..=len);
            let (mut written, mut copied) = (source.clone(), vec![Block::filled(7); len + 2]);
            let (mut sum, mut to_write, mut to_copy) = (0u64, written.clone(), copied.clone());
            for (block, word) in inner.clone().flat_map(|b| (0..Block::WORDS).map(move |w| (b, w)))
            {
                sum = sum.wrapping_add(source[block].0[word]);
                to_write[block].0[word] = 0x0123_4567_89ab_cdef;
                to_copy[block].0[word] = source[block].0[word];
            }

            assert_eq!(kernels.read(&source[inner.clone()]), sum, "{case}");
            kernels.write(&mut written[inner.clone()], 0x0123_4567_89ab_cdef);
            assert!(written == to_write, "{case}");
            kernels.copy(&source[inner.clone()], &mut copied[inner]);
            assert!(copied == to_copy, "{case}");
        }
    }
}
