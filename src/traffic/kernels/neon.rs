//! The 64-bit Arm loops.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::{cast, cast_mut, cast_ref};

use super::{Block, FACTOR, Kernels, Stores};

/// What one instruction stores.
type Pair = [uint64x2_t; 2];
type Pairs = [Pair; size_of::<Block>() / size_of::<Pair>()];

/// `stnp` hints that the line need not be kept in a cache.
#[inline]
#[target_feature(enable = "neon")]
fn store<const STREAMS: bool>(to: &mut Pair, [low, high]: Pair) {
    macro_rules! with {
        ($instruction:literal) => {
            // SAFETY: it writes the 32 bytes of `to` and nothing else. Unlike x86's non-temporal
            // stores, `stnp` is ordered as any other store is, so no fence is due.
            unsafe {
                asm!(
                    concat!($instruction, " {low:q}, {high:q}, [{to}]"),
                    low = in(vreg) low,
                    high = in(vreg) high,
                    to = in(reg) to,
                    options(nostack, preserves_flags),
                )
            }
        };
    }
    if STREAMS { with!("stnp") } else { with!("stp") }
}

#[target_feature(enable = "neon")]
fn read(blocks: &[Block]) -> u64 {
    // Separate sums, so that no load waits for another's addition.
    let mut sums = [vdupq_n_u64(0); 4];
    for block in blocks {
        for &[[a, b], [c, d]] in cast_ref::<_, Pairs>(block).as_chunks().0 {
            let [e, f, g, h] = sums;
            sums = [vaddq_u64(e, a), vaddq_u64(f, b), vaddq_u64(g, c), vaddq_u64(h, d)];
        }
    }
    cast::<_, [u64; 8]>(sums).into_iter().fold(0, u64::wrapping_add)
}

#[target_feature(enable = "neon")]
fn write<const STREAMS: bool>(blocks: &mut [Block], word: u64) {
    let pair = [vdupq_n_u64(word); 2];
    for block in blocks {
        for to in cast_mut::<_, Pairs>(block) {
            store::<STREAMS>(to, pair);
        }
    }
}

#[target_feature(enable = "neon")]
fn copy<const STREAMS: bool>(from: &[Block], to: &mut [Block]) {
    for (from, to) in from.iter().zip(to) {
        for (&pair, to) in cast_ref::<_, Pairs>(from).iter().zip(cast_mut::<_, Pairs>(to)) {
            store::<STREAMS>(to, pair);
        }
    }
}

#[target_feature(enable = "neon")]
fn triad<const STREAMS: bool>(plain: &[Block], scaled: &[Block], to: &mut [Block]) {
    let factor = vdupq_n_f64(FACTOR);
    let one = |b: uint64x2_t, c: uint64x2_t| cast(vaddq_f64(cast(b), vmulq_f64(factor, cast(c))));
    for ((plain, scaled), to) in plain.iter().zip(scaled).zip(to) {
        let sources = cast_ref::<_, Pairs>(plain).iter().zip(cast_ref::<_, Pairs>(scaled));
        for ((b, c), to) in sources.zip(cast_mut::<_, Pairs>(to)) {
            store::<STREAMS>(to, [one(b[0], c[0]), one(b[1], c[1])]);
        }
    }
}

/// Closures inherit the feature and, unlike the functions, are then safe to call anywhere.
#[target_feature(enable = "neon")]
fn with<const STREAMS: bool>() -> Kernels {
    Kernels {
        name: "neon",
        stores: if STREAMS { Stores::NonTemporal } else { Stores::Ordinary },
        read: |blocks| read(blocks),
        write: |blocks, word| write::<STREAMS>(blocks, word),
        copy: |from, to| copy::<STREAMS>(from, to),
        triad: |plain, scaled, to| triad::<STREAMS>(plain, scaled, to),
    }
}

pub(super) fn available() -> impl Iterator<Item = Kernels> {
    is_aarch64_feature_detected!("neon")
        // SAFETY: it runs only if the CPU has the feature.
        .then(|| unsafe { [with::<true>(), with::<false>()] })
        .into_iter()
        .flatten()
}

/// QEMU's `max` CPU has no implementer, and the part number 'Q'. Its models of real CPUs pass for
/// those.
pub(super) fn is_emulated() -> bool {
    // SAFETY: it only reads the process's auxiliary vector.
    if unsafe { libc::getauxval(libc::AT_HWCAP) } & libc::HWCAP_CPUID == 0 {
        return false;
    }
    let id: u64;
    // SAFETY: `HWCAP_CPUID` says that the kernel answers reads of this register.
    unsafe { asm!("mrs {}, midr_el1", out(reg) id, options(nomem, nostack, preserves_flags)) };
    (id >> 24 & 0xff, id >> 4 & 0xfff) == (0, u64::from(b'Q'))
}
