//! What tells one site from another, packed into words, and what a sample stands for.

use std::ops::Range;

use super::layout::{ACCOUNT_WORDS, KEY_WORDS, MOST_FRAMES, Word};
use crate::os::MAX_NODES;

/// A frame is its address, with its object's number above these bits; 0 for none.
pub(super) const ADDRESS_BITS: u32 = 48;

pub(super) fn address_of(frame: u64) -> u64 {
    frame & ((1 << ADDRESS_BITS) - 1)
}

const FIRST_FRAME: usize = 1 + ACCOUNT_WORDS;

/// The first word of a key.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Tags {
    /// An index into the table of nodes.
    pub(super) node: u16,
    pub(super) asker: u16,
    pub(super) depth: u8,
    pub(super) is_cut_short: u8,
    pub(super) is_node_named: u8,
    pub(super) account_bytes: u8,
}

impl Tags {
    pub(super) fn of(key: &[Word; KEY_WORDS]) -> Self {
        bytemuck::cast(key[0].get())
    }

    pub(super) fn node_index(self) -> usize {
        usize::from(self.node).min(MAX_NODES)
    }

    pub(super) fn without_account(self) -> Self {
        Self { account_bytes: 0, ..self }
    }

    pub(super) fn without_stack(self) -> Self {
        Self { depth: 0, is_cut_short: 1, ..self.without_account() }
    }

    /// Where the frames are in a key.
    pub(super) fn frames(self) -> Range<usize> {
        FIRST_FRAME..FIRST_FRAME + usize::from(self.depth).min(MOST_FRAMES)
    }

    /// Where the words that count are in a key.
    fn parts(self) -> [Range<usize>; 2] {
        let account = usize::from(self.account_bytes).div_ceil(8).min(ACCOUNT_WORDS);
        [1..1 + account, self.frames()]
    }

    /// The hash of a key with these tags, whose other words `word` gives. Sites are told apart by
    /// this alone: among the most that there can be, two agree once in 2^35 processes.
    pub(super) fn hash(self, word: impl Fn(usize) -> u64) -> u64 {
        let [account, frames] = self.parts();
        let start = mix(0, bytemuck::cast(self));
        frames.map(&word).fold(account.map(&word).fold(start, mix), mix)
    }

    pub(super) fn write(self, key: &[Word; KEY_WORDS], word: impl Fn(usize) -> u64) {
        key[0].set(bytemuck::cast(self));
        for part in self.parts() {
            part.for_each(|index| key[index].set(word(index)));
        }
    }
}

/// Folds one more word into a hash.
pub(super) fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

/// A key outside the store.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Key {
    pub(super) tags: Tags,
    pub(super) account: [u8; 8 * ACCOUNT_WORDS],
    pub(super) frames: [u64; MOST_FRAMES],
}

impl Key {
    pub(super) fn word(&self, index: usize) -> u64 {
        bytemuck::cast_slice(std::slice::from_ref(self))[index]
    }
}

/// What one sample stands for.
#[derive(Clone, Copy)]
pub(super) struct Weight {
    pub(super) blocks: u64,
    pub(super) bytes: u64,
}

impl Weight {
    /// Blocks are counted in fractions, since a sample of a large one stands for little over one.
    pub(super) const ONE_BLOCK: u64 = 1024;

    /// A block is sampled with probability p, so counting it 1 / p times is unbiased at any size.
    pub(super) fn of(size: u64, interval: u64) -> Self {
        if interval <= 1 || size / 32 >= interval || size == 0 {
            return Self { blocks: Self::ONE_BLOCK, bytes: size };
        }
        let times = 1.0 / one_minus_exp_of_minus(size as f64 / interval as f64);
        let scaled = |figure: u64| (figure as f64 * times + 0.5) as u64;
        Self { blocks: scaled(Self::ONE_BLOCK), bytes: scaled(size) }
    }
}

/// For `x` up to 32. The library does not link to libm, so this takes a series for x / 1024 and
/// doubles that ten times.
fn one_minus_exp_of_minus(x: f64) -> f64 {
    let y = x / 1024.0;
    let small = y * (1.0 - y / 2.0 * (1.0 - y / 3.0 * (1.0 - y / 4.0)));
    (0..10).fold(small, |p, _| p * (2.0 - p))
}
