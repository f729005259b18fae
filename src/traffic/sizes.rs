//! The latency walk over growing sizes, which shows where each cache ends.

use std::iter::successors;
use std::time::Instant;

use super::Figure;
use super::chain::Chain;
use super::kernels::{Block, Kernels};
use super::sampler::{Schedule, on_cpu, repeat};
use crate::types::{Error, KIB};

const SMALLEST: usize = 4 * KIB;

/// The latency of a walk that stays within so many bytes.
#[derive(Clone, Copy, Debug)]
pub struct SizePoint {
    bytes: usize,
    latency: Figure,
}

impl SizePoint {
    /// The bytes that the walk covers.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Nanoseconds for one load.
    pub fn latency(&self) -> Figure {
        self.latency
    }
}

/// Each power of two below `bytes`, and then `bytes`.
pub(super) fn up_to(bytes: usize) -> impl Iterator<Item = usize> {
    let powers = successors(Some(SMALLEST), |size| size.checked_mul(2));
    powers.take_while(move |&size| size < bytes).chain([bytes])
}

pub(super) fn measure(
    blocks: &mut [Block],
    bytes: usize,
    cpu: u32,
    kernels: Kernels,
    schedule: Schedule,
) -> Result<SizePoint, Error> {
    // The end of the buffer, because a pool's first pages are not huge.
    let start = blocks.len() - bytes / size_of::<Block>();
    let samples = on_cpu(cpu, || {
        let mut chain = Chain::lay(&mut blocks[start..], kernels);
        chain.warm(kernels);
        repeat(|| chain.walk(), Instant::now(), schedule)
    })?;
    Ok(SizePoint { bytes, latency: Figure::nanoseconds(&samples) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_double_and_end_with_the_whole_buffer() {
        let kibibytes = |most| up_to(most * KIB).map(|it| it / KIB).collect::<Vec<_>>();
        assert_eq!([1, 16, 20].map(kibibytes), [&[1][..], &[4, 8, 16], &[4, 8, 16, 20]]);
        assert_eq!(up_to(usize::MAX).last(), Some(usize::MAX));
    }
}
