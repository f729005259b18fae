//! Stops the process on a free that would corrupt the heap.

use crate::os::process::die;

#[cold]
pub(super) fn not_a_live_block(address: usize) -> ! {
    die(format_args!(
        "double free or foreign pointer: {address:#x} is not a live block of any pool; aborting"
    ))
}

#[cold]
pub(super) fn corrupt_slab(slab: usize) -> ! {
    die(format_args!("heap corruption: the records of the slab at {slab:#x} disagree; aborting"))
}

/// With the `hardened` feature, a bit per small block says whether a caller holds it. Relaxed: the
/// bit publishes nothing, and of two racing frees only one can find it set.
#[cfg(feature = "hardened")]
pub(super) mod small {
    use std::sync::atomic::Ordering::Relaxed;

    use super::not_a_live_block;
    use crate::pool::pagemap::handed_out_bit;
    use crate::pool::size_class::MIN_ALIGN;

    pub(in crate::pool) fn hand_out(block: usize) {
        let (word, bit) = handed_out_bit(block);
        word.fetch_or(bit, Relaxed);
    }

    pub(in crate::pool) fn check(block: usize) {
        let (word, bit) = handed_out_bit(block);
        if !block.is_multiple_of(MIN_ALIGN) || word.load(Relaxed) & bit == 0 {
            not_a_live_block(block);
        }
    }

    pub(in crate::pool) fn take_back(block: usize) {
        let (word, bit) = handed_out_bit(block);
        if !block.is_multiple_of(MIN_ALIGN) || word.fetch_and(!bit, Relaxed) & bit == 0 {
            not_a_live_block(block);
        }
    }
}

#[cfg(not(feature = "hardened"))]
pub(super) mod small {
    #[inline(always)]
    pub(in crate::pool) fn hand_out(_block: usize) {}

    #[inline(always)]
    pub(in crate::pool) fn check(_block: usize) {}

    #[inline(always)]
    pub(in crate::pool) fn take_back(_block: usize) {}
}
