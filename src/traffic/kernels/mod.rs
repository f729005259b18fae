//! The loops that move memory, in the widest instructions that this CPU has.

#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
mod neon;
mod scalar;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod x86;

use std::hint::black_box;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::Stores;
#[cfg(target_arch = "aarch64")]
use neon as native;
#[cfg(target_arch = "x86_64")]
use x86 as native;

#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
mod native {
    pub(super) fn available() -> impl Iterator<Item = super::Kernels> {
        std::iter::empty()
    }

    pub(super) fn is_emulated() -> bool {
        false
    }
}

pub(super) const WORDS_PER_LINE: usize = 8;
/// The triad's factor, as in STREAM.
const FACTOR: f64 = 3.0;

/// What one turn of a loop handles: four cache lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Block([u64; Block::WORDS]);

impl Block {
    pub(super) const WORDS: usize = 4 * WORDS_PER_LINE;

    pub(super) fn filled(word: u64) -> Self {
        Self([word; Self::WORDS])
    }
}

/// One instruction set's loops, with one kind of store. A value exists only if this CPU can run them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kernels {
    name: &'static str,
    stores: Stores,
    read: fn(&[Block]) -> u64,
    write: fn(&mut [Block], u64),
    copy: fn(&[Block], &mut [Block]),
    triad: fn(&[Block], &[Block], &mut [Block]),
}

/// Left to the compiler's vectoriser.
const PORTABLE: Kernels = Kernels {
    name: "portable",
    stores: Stores::Ordinary,
    read: |blocks| cast_slice::<_, u64>(blocks).iter().fold(0, |sum, &word| sum.wrapping_add(word)),
    write: |blocks, word| cast_slice_mut(blocks).fill(word),
    copy: |from, to| to.copy_from_slice(from),
    triad: |plain, scaled, to| {
        let sources = cast_slice::<_, f64>(plain).iter().zip(cast_slice::<_, f64>(scaled));
        for (to, (plain, scaled)) in cast_slice_mut::<_, f64>(to).iter_mut().zip(sources) {
            *to = plain + FACTOR * scaled;
        }
    },
};

impl Kernels {
    /// Widest first, and non-temporal before ordinary.
    fn available() -> impl Iterator<Item = Self> {
        native::available().chain([PORTABLE])
    }

    pub(super) fn best() -> Self {
        Self::available().next().unwrap_or(PORTABLE)
    }

    /// The widest loops, with each kind of store that they come in.
    pub(super) fn widest() -> impl Iterator<Item = Self> {
        Self::available().take_while(|it| it.name == Self::best().name)
    }

    pub(super) fn stores(self) -> Stores {
        self.stores
    }

    pub(super) fn name(self) -> &'static str {
        self.name
    }

    /// The wrapping sum of all words. Here and below, `black_box` keeps the optimiser from dropping
    /// or merging passes.
    pub(super) fn read(self, blocks: &[Block]) -> u64 {
        black_box((self.read)(black_box(blocks)))
    }

    pub(super) fn write(self, blocks: &mut [Block], word: u64) {
        (self.write)(blocks, black_box(word));
        black_box(blocks);
    }

    pub(super) fn copy(self, from: &[Block], to: &mut [Block]) {
        assert_eq!(from.len(), to.len());
        (self.copy)(black_box(from), to);
        black_box(to);
    }

    /// `to = plain + FACTOR * scaled`, in doubles. Nothing is fused, so every CPU rounds alike.
    pub(super) fn triad(self, plain: &[Block], scaled: &[Block], to: &mut [Block]) {
        assert_eq!([plain.len(), scaled.len()], [to.len(); 2]);
        (self.triad)(black_box(plain), black_box(scaled), to);
        black_box(to);
    }
}

/// Whether these instructions are run by QEMU's translator, and not by a CPU.
pub(super) fn is_emulated() -> bool {
    native::is_emulated()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_agrees_with_a_scalar_loop_and_stays_inside_its_slice() {
        for kernels in Kernels::available() {
            assert_eq!(kernels.first_wrong_loop(), None, "{} {:?}", kernels.name, kernels.stores);
        }
    }

    #[test]
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    fn the_widest_loops_come_with_both_kinds_of_store() {
        let stores: Vec<_> = Kernels::widest().map(Kernels::stores).collect();
        assert_eq!(stores, [Stores::NonTemporal, Stores::Ordinary]);
    }

    #[test]
    fn the_comparison_sees_a_fault_in_each_loop() {
        for (kernels, wrong) in [
            (
                Kernels { read: |blocks| PORTABLE.read(&blocks[..blocks.len() / 2]), ..PORTABLE },
                "read",
            ),
            (
                Kernels { write: |blocks, word| PORTABLE.write(blocks, word >> 1), ..PORTABLE },
                "write",
            ),
            (Kernels { copy: |_, _| (), ..PORTABLE }, "copy"),
            (Kernels { triad: |b, c, to| PORTABLE.triad(c, b, to), ..PORTABLE }, "triad"),
        ] {
            assert_eq!(kernels.first_wrong_loop(), Some(wrong));
        }
    }
}
