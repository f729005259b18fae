//! Clears reused memory.
//!
//! Stores that bypass the cache clear cold memory up to three times as fast as `memset` on some
//! processors, and more slowly on others. On memory that is in the cache they always lose, and
//! throw it out as well. Nothing says which case a block is, so large ones try both.

#[cfg(target_arch = "x86_64")]
use streaming::clear_large;

/// Below this a trial would cost more than it could gain.
#[cfg(any(test, target_arch = "x86_64"))]
const LEAST_TRIED: usize = 256 << 10;

/// # Safety
///
/// The `bytes` from `start` must be writable, and nobody else's.
#[inline(always)]
pub(super) unsafe fn clear(start: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if bytes >= LEAST_TRIED {
            return clear_large(start, bytes);
        }
        start.write_bytes(0, bytes);
    }
}

#[cfg(target_arch = "x86_64")]
mod streaming {
    use std::arch::x86_64::{__m128i, _mm_setzero_si128, _mm_sfence, _mm_stream_si128};
    use std::mem::MaybeUninit;
    use std::time::{Duration, Instant};

    type Bytes = [MaybeUninit<u8>];

    /// A block is often merged from a warm part and a cold one, so each piece has its own trial.
    const PIECE: usize = 2 << 20;
    const TRIAL: usize = 32 << 10;
    /// A trial that is this quick, 25 GB/s, was served by the cache.
    const CACHED: Duration = Duration::from_nanos(TRIAL as u64 / 25);

    #[repr(C, align(64))]
    struct Line([__m128i; 4]);

    /// # Safety
    ///
    /// As for [`clear`](super::clear).
    #[inline(never)]
    pub(super) unsafe fn clear_large(start: *mut u8, bytes: usize) {
        // SAFETY: the caller has the memory to itself.
        let block: &mut Bytes = unsafe { std::slice::from_raw_parts_mut(start.cast(), bytes) };
        for piece in block.chunks_mut(PIECE) {
            if piece.len() < super::LEAST_TRIED {
                return fill(piece);
            }
            let (first, rest) = piece.split_at_mut(TRIAL);
            let filling = timed(fill, first);
            if filling <= CACHED {
                fill(rest);
                continue;
            }
            let (second, rest) = rest.split_at_mut(TRIAL);
            // Streaming must win clearly, since it leaves the caller a cold block.
            if timed(stream, second) * 3 < filling * 2 { stream(rest) } else { fill(rest) }
        }
    }

    fn timed(clear: fn(&mut Bytes), bytes: &mut Bytes) -> Duration {
        let started = Instant::now();
        clear(bytes);
        started.elapsed()
    }

    fn fill(bytes: &mut Bytes) {
        bytes.fill(MaybeUninit::new(0));
    }

    pub(super) fn stream(bytes: &mut Bytes) {
        // SAFETY: any bytes are a `MaybeUninit`.
        let (head, lines, tail) = unsafe { bytes.align_to_mut::<MaybeUninit<Line>>() };
        fill(head);
        fill(tail);
        // SAFETY: every x86-64 has SSE2, and each store is aligned and inside its line. The fence
        // orders the stores before any later access.
        unsafe {
            for line in lines {
                let line = line.as_mut_ptr().cast::<__m128i>();
                (0..4).for_each(|part| _mm_stream_si128(line.add(part), _mm_setzero_si128()));
            }
            _mm_sfence();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_clears_exactly(clear: impl Fn(*mut u8, usize), lengths: &[usize]) {
        for (&len, offset) in lengths.iter().flat_map(|len| [(len, 64), (len, 71)]) {
            let mut memory = vec![0xa5u8; offset + len + 64];
            clear(memory[offset..].as_mut_ptr(), len);
            let expected = [vec![0xa5; offset], vec![0; len], vec![0xa5; 64]].concat();
            assert!(memory == expected, "{len} bytes at {offset}");
        }
    }

    #[test]
    fn every_length_is_cleared_and_nothing_beside_it() {
        let piece = 2 << 20;
        let lengths = [0, LEAST_TRIED - 1, LEAST_TRIED, piece + 1, 2 * piece + LEAST_TRIED + 9];
        // SAFETY: the range lies inside a vector.
        assert_clears_exactly(|start, len| unsafe { clear(start, len) }, &lengths);
    }

    /// By itself too, because a trial may never choose it.
    #[cfg(target_arch = "x86_64")]
    #[test]
    fn streaming_clears_unaligned_ends() {
        let stream = |start: *mut u8, len| {
            // SAFETY: the range lies inside a vector, and stays initialised.
            streaming::stream(unsafe { std::slice::from_raw_parts_mut(start.cast(), len) });
        };
        assert_clears_exactly(stream, &[0, 1, 63, 64, 200, 70_001]);
    }
}
