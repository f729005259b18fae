//! Clears reused memory.
//!
//! Stores that bypass the cache clear cold memory up to three times as fast as `memset` on some
//! processors, and more slowly on others. On memory that is in the cache they always lose, and
//! throw it out as well. Nothing says which case a block is, so large ones try both.

use std::mem::MaybeUninit;

type Bytes = [MaybeUninit<u8>];

/// Below this a trial would cost more than it could gain.
const LEAST_TRIED: usize = 256 << 10;

#[inline(always)]
pub(super) fn clear(bytes: &mut Bytes) {
    if bytes.len() >= LEAST_TRIED { clear_large(bytes) } else { fill(bytes) }
}

#[inline(always)]
fn fill(bytes: &mut Bytes) {
    bytes.fill(MaybeUninit::new(0));
}

#[cfg(not(target_arch = "x86_64"))]
use fill as clear_large;

#[cfg(target_arch = "x86_64")]
#[inline(never)]
fn clear_large(block: &mut Bytes) {
    use crate::os::cpu::stream_zeros;
    use crate::os::process::nanos;

    /// A block is often merged from a warm part and a cold one, so each piece has its own trial.
    const PIECE: usize = 2 << 20;
    const TRIAL: usize = 32 << 10;
    /// A trial that is this quick, 25 GB/s, was served by the cache.
    const CACHED_NANOS: u64 = TRIAL as u64 / 25;

    let timed = |clear: fn(&mut Bytes), bytes: &mut Bytes| {
        let started = nanos();
        clear(bytes);
        nanos().saturating_sub(started)
    };
    for piece in block.chunks_mut(PIECE) {
        if piece.len() < LEAST_TRIED {
            return fill(piece);
        }
        let (first, rest) = piece.split_at_mut(TRIAL);
        let filling = timed(fill, first);
        if filling <= CACHED_NANOS {
            fill(rest);
            continue;
        }
        let (second, rest) = rest.split_at_mut(TRIAL);
        // Streaming must win clearly, since it leaves the caller a cold block.
        if timed(stream_zeros, second) * 3 < filling * 2 { stream_zeros(rest) } else { fill(rest) }
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;

    fn assert_clears_exactly(clear: fn(&mut Bytes), lengths: &[usize]) {
        for (&len, offset) in lengths.iter().flat_map(|len| [(len, 64), (len, 71)]) {
            let mut memory = vec![MaybeUninit::new(0xa5u8); offset + len + 64];
            clear(&mut memory[offset..][..len]);
            let expected = [vec![0xa5; offset], vec![0; len], vec![0xa5; 64]].concat();
            // SAFETY: every byte was initialised, and only zeros were written since.
            assert!(unsafe { memory.assume_init_ref() } == expected, "{len} bytes at {offset}");
        }
    }

    #[test]
    fn every_length_is_cleared_and_nothing_beside_it() {
        let piece = 2 << 20;
        let lengths = [0, LEAST_TRIED - 1, LEAST_TRIED, piece + 1, 2 * piece + LEAST_TRIED + 9];
        assert_clears_exactly(clear, &lengths);
    }

    /// By itself too, because a trial may never choose it.
    #[cfg(target_arch = "x86_64")]
    #[test]
    fn streaming_clears_unaligned_ends() {
        assert_clears_exactly(crate::os::cpu::stream_zeros, &[0, 1, 63, 64, 200, 70_001]);
    }
}
