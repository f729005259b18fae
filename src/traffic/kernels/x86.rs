//! The x86-64 loops.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_ref};

use super::{Block, FACTOR, Kernels, Stores};

/// Prefetchers keep more lines in flight for several streams than for one.
const LANES: usize = 4;

/// Visits `0..len`, taking from each of so many parts in turn.
#[inline(always)]
fn in_lanes(lanes: usize, len: usize, mut visit: impl FnMut(usize)) {
    let part = len / lanes;
    for at in 0..part {
        for lane in 0..lanes {
            visit(lane * part + at);
        }
    }
    for at in lanes * part..len {
        visit(at);
    }
}

macro_rules! kernels {
    ($name:literal, $feature:tt, $vector:ty, $add:ident, $stream:ident, $fadd:ident, $fmul:ident) => {{
        const WORDS: usize = size_of::<$vector>() / size_of::<u64>();
        const VECTORS: usize = Block::WORDS / WORDS;

        #[target_feature(enable = $feature)]
        fn read(blocks: &[Block]) -> u64 {
            // Separate sums, so that no load waits for another's addition.
            let mut sums = [splat(0); 4];
            in_lanes(LANES, blocks.len(), |at| {
                for &[a, b, c, d] in vectors(&blocks[at]).as_chunks().0 {
                    sums = [$add(sums[0], a), $add(sums[1], b), $add(sums[2], c), $add(sums[3], d)];
                }
            });
            cast::<_, [u64; 4 * WORDS]>(sums).into_iter().fold(0, u64::wrapping_add)
        }

        /// Gives each vector of `blocks` the value for its block's index and its own.
        #[inline]
        #[target_feature(enable = $feature)]
        fn store<const STREAMS: bool>(
            lanes: usize,
            blocks: &mut [Block],
            value: impl Fn(usize, usize) -> $vector,
        ) {
            in_lanes(lanes, blocks.len(), |at| {
                let start = std::ptr::from_mut(&mut blocks[at]).cast::<$vector>();
                for index in 0..VECTORS {
                    let value = value(at, index);
                    // SAFETY: the place is aligned and inside the block, and the fence comes
                    // before any other access to it.
                    unsafe {
                        match STREAMS {
                            true => $stream(start.add(index), value),
                            // Volatile, or the compiler may call `memcpy`, which picks its own.
                            false => start.add(index).write_volatile(value),
                        }
                    }
                }
            });
            _mm_sfence();
        }

        #[target_feature(enable = $feature)]
        fn write<const STREAMS: bool>(blocks: &mut [Block], word: u64) {
            // Non-temporal stores fetch nothing, and are fastest in order.
            store::<STREAMS>(if STREAMS { 1 } else { LANES }, blocks, |_, _| splat(word));
        }

        #[target_feature(enable = $feature)]
        fn copy<const STREAMS: bool>(from: &[Block], to: &mut [Block]) {
            let from = &from[..to.len()];
            store::<STREAMS>(LANES, to, |at, index| vectors(&from[at])[index]);
        }

        #[target_feature(enable = $feature)]
        fn triad<const STREAMS: bool>(plain: &[Block], scaled: &[Block], to: &mut [Block]) {
            let (plain, scaled) = (&plain[..to.len()], &scaled[..to.len()]);
            store::<STREAMS>(LANES, to, |at, index| {
                let product = $fmul(cast([FACTOR; WORDS]), cast(vectors(&scaled[at])[index]));
                cast($fadd(cast(vectors(&plain[at])[index]), product))
            });
        }

        #[inline(always)]
        fn splat(word: u64) -> $vector {
            cast([word; WORDS])
        }

        #[inline(always)]
        fn vectors(block: &Block) -> &[$vector; VECTORS] {
            cast_ref(block)
        }

        /// Closures inherit the feature and, unlike the functions, are then safe to call anywhere.
        #[target_feature(enable = $feature)]
        fn with<const STREAMS: bool>() -> Kernels {
            Kernels {
                name: $name,
                stores: if STREAMS { Stores::NonTemporal } else { Stores::Ordinary },
                read: |blocks| read(blocks),
                write: |blocks, word| write::<STREAMS>(blocks, word),
                copy: |from, to| copy::<STREAMS>(from, to),
                triad: |plain, scaled, to| triad::<STREAMS>(plain, scaled, to),
            }
        }

        // SAFETY: it runs only if the CPU has the feature.
        is_x86_feature_detected!($feature).then(|| unsafe { [with::<true>(), with::<false>()] })
    }};
}

#[rustfmt::skip]
pub(super) fn available() -> impl Iterator<Item = Kernels> {
    let widest_first = [
        kernels!("avx512", "avx512f", __m512i, _mm512_add_epi64, _mm512_stream_si512, _mm512_add_pd, _mm512_mul_pd),
        kernels!("avx2", "avx2", __m256i, _mm256_add_epi64, _mm256_stream_si256, _mm256_add_pd, _mm256_mul_pd),
        kernels!("sse2", "sse2", __m128i, _mm_add_epi64, _mm_stream_si128, _mm_add_pd, _mm_mul_pd),
    ];
    widest_first.into_iter().flatten().flatten()
}

pub(super) fn is_emulated() -> bool {
    const HYPERVISOR_LEAF: u32 = 0x4000_0000;
    let vendor = __cpuid(HYPERVISOR_LEAF);
    cast::<_, [u8; 12]>([vendor.ebx, vendor.ecx, vendor.edx]) == *b"TCGTCGTCGTCG"
}
