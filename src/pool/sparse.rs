//! Clears and copies large blocks without giving memory to pages that their users never touched.
//!
//! Programs allocate far more than they use, and count on the rest costing nothing. A plain `memset`
//! or `memcpy` would make all of it resident. Where the kernel's pages are larger than ours, a
//! block may not start on one, and is then cleared in full.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::zeroing;
use crate::os::{Kernel, Linux, discard_in_place, holds_only_zeros, sys};
use crate::types::{KIB, MIB};

type Bytes = [MaybeUninit<u8>];

/// How many pages are looked at together.
const PAGES: usize = 1024;

/// The ranges of `0..count` in which `test` is true throughout.
fn runs(count: usize, mut test: impl FnMut(usize) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut rest = 0..count;
    std::iter::from_fn(move || {
        let start = rest.find(|&index| test(index))?;
        Some(start..rest.find(|&index| !test(index)).unwrap_or(count))
    })
}

#[inline(never)]
pub(super) fn clear(block: &mut Bytes) {
    let page = Linux.page_size();
    let (pages, tail) = block.split_at_mut(block.len() / page * page);
    zeroing::clear(tail);
    for piece in pages.chunks_mut(PAGES * page) {
        let mut status = [0; PAGES];
        let status = &mut status[..piece.len() / page];
        // Where the kernel may not be asked, all count as absent, and go back as glibc's would.
        let _ = sys::resident_pages(piece.as_ptr().addr(), status);
        let bytes = |pages: Range<usize>| pages.start * page..pages.end * page;
        for absent in runs(status.len(), |index| status[index] & 1 == 0).map(bytes) {
            // They may only be swapped out.
            if !discard_in_place(&mut piece[absent.clone()]) {
                zeroing::clear(&mut piece[absent]);
            }
        }
        for resident in runs(status.len(), |index| status[index] & 1 == 1).map(bytes) {
            clear_resident(&mut piece[resident], page);
        }
    }
}

/// A page that has only been read counts as resident too, though it is the kernel's shared page of
/// zeros. So unless a few samples are all in use, each is looked at before it is written.
fn clear_resident(pages: &mut Bytes, page: usize) {
    let step = (pages.len() / page).div_ceil(4);
    if pages.chunks_mut(page).step_by(step).all(|sample| !holds_only_zeros(sample)) {
        return zeroing::clear(pages);
    }
    for page in pages.chunks_mut(page) {
        if !holds_only_zeros(page) {
            zeroing::clear(page);
        }
    }
}

/// Copies `from` to `to`, which is as long. With `gives_back`, the pages of `from` return to the
/// kernel as it goes, so that the process never has two copies.
#[inline(never)]
pub(super) fn copy(from: &mut Bytes, to: &mut Bytes, gives_back: bool) {
    let page = Linux.page_size();
    for (from, to) in from.chunks_mut(2 * MIB).zip(to.chunks_mut(2 * MIB)) {
        let mut differs = [false; 2 * MIB / (4 * KIB)];
        let pages = from.chunks_mut(page).zip(to.chunks_mut(page));
        for (differs, (from, to)) in differs.iter_mut().zip(pages) {
            *differs = !holds_only_zeros(from) || !holds_only_zeros(to);
        }
        // Long copies are much faster than a page at a time.
        for run in runs(from.len().div_ceil(page), |index| differs[index]) {
            let bytes = run.start * page..from.len().min(run.end * page);
            to[bytes.clone()].copy_from_slice(&from[bytes]);
        }
        if gives_back {
            discard_in_place(from);
        }
    }
}
