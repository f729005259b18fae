//! Instructions that steer the CPU's caches.

/// Starts to fetch the line at `address`, which need not be mapped. x86-64 and aarch64 act on it.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, which neither faults nor changes memory.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above, for every aarch64 CPU. It asks for the line in order to write to it.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Zeroes `bytes` with stores that bypass the caches.
#[cfg(target_arch = "x86_64")]
pub(crate) fn stream_zeros(bytes: &mut [std::mem::MaybeUninit<u8>]) {
    use std::arch::x86_64::{__m128i, _mm_setzero_si128, _mm_sfence, _mm_stream_si128};
    use std::mem::MaybeUninit;

    #[repr(C, align(64))]
    struct Line([__m128i; 4]);

    // SAFETY: any bytes are a `MaybeUninit`.
    let (head, lines, tail) = unsafe { bytes.align_to_mut::<MaybeUninit<Line>>() };
    head.fill(MaybeUninit::new(0));
    tail.fill(MaybeUninit::new(0));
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
