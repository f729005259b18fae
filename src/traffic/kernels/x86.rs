//! The x86-64 loops. Their stores are non-temporal, so a line is written without being read first.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_ref};

use super::{Block, Kernels};

macro_rules! kernels {
    ($name:literal, $feature:tt, $vector:ty, $add:ident, $stream:ident) => {{
        const WORDS: usize = size_of::<$vector>() / size_of::<u64>();
        const VECTORS: usize = Block::WORDS / WORDS;

        #[target_feature(enable = $feature)]
        fn read(blocks: &[Block]) -> u64 {
            // Separate sums, so that no load waits for another's addition.
            let mut sums = [splat(0); 4];
            for block in blocks {
                for &[a, b, c, d] in vectors(block).as_chunks().0 {
                    sums = [$add(sums[0], a), $add(sums[1], b), $add(sums[2], c), $add(sums[3], d)];
                }
            }
            cast::<_, [u64; 4 * WORDS]>(sums).into_iter().fold(0, u64::wrapping_add)
        }

        #[target_feature(enable = $feature)]
        fn write(blocks: &mut [Block], word: u64) {
            let vector = splat(word);
            for block in blocks {
                let start = std::ptr::from_mut(block).cast::<$vector>();
                for index in 0..VECTORS {
                    // SAFETY: the place is aligned and inside the block, and the fence comes
                    // before any other access to it.
                    unsafe { $stream(start.add(index), vector) };
                }
            }
            _mm_sfence();
        }

        #[target_feature(enable = $feature)]
        fn copy(from: &[Block], to: &mut [Block]) {
            for (from, to) in from.iter().zip(to) {
                let start = std::ptr::from_mut(to).cast::<$vector>();
                for (index, &vector) in vectors(from).iter().enumerate() {
                    // SAFETY: the target has as many aligned vectors as the source, and is not
                    // read before the fence.
                    unsafe { $stream(start.add(index), vector) };
                }
            }
            _mm_sfence();
        }

        #[inline(always)]
        fn splat(word: u64) -> $vector {
            cast([word; WORDS])
        }

        #[inline(always)]
        fn vectors(block: &Block) -> &[$vector; VECTORS] {
            cast_ref(block)
        }

        is_x86_feature_detected!($feature).then_some(Kernels { name: $name, read, write, copy })
    }};
}

pub(super) fn available() -> impl Iterator<Item = Kernels> {
    let widest_first = [
        kernels!("avx512", "avx512f", __m512i, _mm512_add_epi64, _mm512_stream_si512),
        kernels!("avx2", "avx2", __m256i, _mm256_add_epi64, _mm256_stream_si256),
        kernels!("sse2", "sse2", __m128i, _mm_add_epi64, _mm_stream_si128),
    ];
    widest_first.into_iter().flatten()
}

pub(super) fn is_emulated() -> bool {
    const HYPERVISOR_LEAF: u32 = 0x4000_0000;
    let vendor = __cpuid(HYPERVISOR_LEAF);
    cast::<_, [u8; 12]>([vendor.ebx, vendor.ecx, vendor.edx]) == *b"TCGTCGTCGTCG"
}
