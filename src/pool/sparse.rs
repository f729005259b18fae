//! Clears and copies large blocks without giving memory to pages that their users never touched.
//!
//! Programs allocate far more than they use, and count on the rest costing nothing. A plain `memset`
//! or `memcpy` would make all of it resident. Where the kernel's pages are larger than ours, a
//! block shares its first and last with its neighbours, and those parts are simply written.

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

/// What lies before the whole pages of `bytes`, those pages, and what lies after them.
fn split_at_pages(bytes: &mut Bytes, page: usize) -> [&mut Bytes; 3] {
    let before = (bytes.as_ptr().addr().wrapping_neg() % page).min(bytes.len());
    let (head, rest) = bytes.split_at_mut(before);
    let (pages, tail) = rest.split_at_mut(rest.len() / page * page);
    [head, pages, tail]
}

#[inline(never)]
pub(super) fn clear(block: &mut Bytes) {
    let page = Linux.page_size();
    let [head, pages, tail] = split_at_pages(block, page);
    zeroing::clear(head);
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
    let [head, from, tail] = split_at_pages(from, page);
    let (to_head, to) = to.split_at_mut(head.len());
    let (to, to_tail) = to.split_at_mut(from.len());
    to_head.copy_from_slice(head);
    to_tail.copy_from_slice(tail);
    for (from, to) in from.chunks_mut(2 * MIB).zip(to.chunks_mut(2 * MIB)) {
        let mut differs = [false; 2 * MIB / (4 * KIB)];
        let pages = from.chunks_mut(page).zip(to.chunks_mut(page));
        for (differs, (from, to)) in differs.iter_mut().zip(pages) {
            *differs = !holds_only_zeros(from) || !holds_only_zeros(to);
        }
        // Long copies are much faster than a page at a time.
        for run in runs(from.len() / page, |index| differs[index]) {
            let bytes = run.start * page..run.end * page;
            to[bytes.clone()].copy_from_slice(&from[bytes]);
        }
        if gives_back {
            discard_in_place(from);
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;
    use crate::os::{Access, Advice, Mapping};

    const LEN: usize = 64;

    /// Passes `test` a block of `LEN` pages that starts in the middle of one, as blocks do where pages
    /// are larger than ours. Returns how many pages are then resident, and the block's contents.
    fn askew(test: impl FnOnce(&mut Bytes)) -> (usize, Vec<u8>) {
        let page = Linux.page_size();
        let mapping = Mapping::new(&Linux, (LEN + 1) * page, Access::ReadWrite).unwrap();
        let (extent, _) = (mapping.extent(), mapping.pages().advise(Advice::NoHugePages));
        // SAFETY: the mapping is this function's, and outlives the slice.
        let all: &mut Bytes =
            unsafe { std::slice::from_raw_parts_mut(extent.as_ptr().cast(), extent.len) };
        let neighbours = [page / 2 - 1, page / 2 + LEN * page];
        neighbours.iter().for_each(|&at| all[at] = MaybeUninit::new(9));
        test(&mut all[page / 2..][..LEN * page]);
        let mut status = [0; LEN + 1];
        sys::resident_pages(extent.start, &mut status).unwrap();
        // SAFETY: the kernel's zeros are initialised, and so is all that was written since.
        let all = unsafe { all.assume_init_ref() };
        assert_eq!(neighbours.map(|at| all[at]), [9, 9]);
        (status.iter().filter(|&it| it & 1 == 1).count(), all[page / 2..][..LEN * page].to_vec())
    }

    fn used(len: usize) -> [usize; 3] {
        [0, len / 2, len - 1]
    }

    fn use_sparsely(block: &mut Bytes) {
        used(block.len()).iter().for_each(|&at| block[at] = MaybeUninit::new(7));
    }

    #[test]
    fn clearing_a_block_that_starts_inside_a_page_leaves_untouched_pages_alone() {
        let (resident, contents) = askew(|block| {
            use_sparsely(block);
            clear(block);
        });
        assert!(resident <= 3 && contents.iter().all(|&byte| byte == 0), "{resident}");
    }

    #[test]
    fn copying_a_block_that_starts_inside_a_page_gives_its_whole_pages_back() {
        let (_, copied) = askew(|to| {
            let (resident, _) = askew(|from| {
                use_sparsely(from);
                copy(from, to, true);
            });
            assert!(resident <= 2, "{resident}");
        });
        let nonzero: Vec<_> = (0..copied.len()).filter(|&at| copied[at] != 0).collect();
        assert_eq!(nonzero, used(copied.len()));
    }
}
