//! What every way into the global heap tries between a miss in the thread's cache and the slow path.
//!
//! Each step is a function of its own that ends by jumping to the next, so that a request saves no
//! registers for the steps that it does not take. `extern "C"` rules out unwinding, which allows that.

use super::charged::{allocate_default_charged, allocate_usually_charged};
use super::size_class::MIN_ALIGN;
use super::spill::allocate_spilled;
use super::{Block, Thread};

/// Gives `hand_out` a cached block that is charged to the thread's account, or that is from the node
/// which it spills to. Without one, `slowly` gets the size and the alignment.
///
/// `IS_PLAIN` replaces `align` with `malloc`'s, as a constant.
#[inline(always)]
pub(crate) fn allocate_after_miss<const IS_PLAIN: bool, T>(
    size: usize,
    align: usize,
    hand_out: impl FnOnce(Block) -> T,
    slowly: impl FnOnce(usize, usize) -> T,
) -> T {
    let align = if IS_PLAIN { MIN_ALIGN } else { align };
    if Thread::current().account().is_some() {
        return in_usual_account::<IS_PLAIN, T>(size, align, hand_out, slowly);
    }
    allocate_spilled(size, align).map_or_else(|| slowly(size, align), hand_out)
}

#[inline(never)]
extern "C" fn in_usual_account<const IS_PLAIN: bool, T>(
    size: usize,
    align: usize,
    hand_out: impl FnOnce(Block) -> T,
    slowly: impl FnOnce(usize, usize) -> T,
) -> T {
    let align = if IS_PLAIN { MIN_ALIGN } else { align };
    match allocate_usually_charged(size, align) {
        Some(block) => hand_out(block),
        None => in_any_account(size, align, hand_out, slowly),
    }
}

#[inline(never)]
extern "C" fn in_any_account<T>(
    size: usize,
    align: usize,
    hand_out: impl FnOnce(Block) -> T,
    slowly: impl FnOnce(usize, usize) -> T,
) -> T {
    allocate_default_charged(size, align).map_or_else(|| slowly(size, align), hand_out)
}
