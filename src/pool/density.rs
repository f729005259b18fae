//! Decides which new memory gets transparent huge pages.
//!
//! A huge page saves 511 faults if it is all used, and wastes 2 MiB if one byte is. Programs differ,
//! and so do their small and large blocks. So for each range of sizes a pool leaves a sample on small
//! pages, and when it next grows asks the kernel how much of that was touched.

use super::Request;
use crate::os::{Extent, LeafLock, sys};
use crate::sub_allocator::HUGE_PAGE;
use crate::types::{KIB, MIB};

/// Huge pages are used only where base pages have this size.
const BASE_PAGE: usize = 4 * KIB;
/// A block this small is nearly all used if it is used at all.
const ALWAYS_DENSE: usize = 8 * KIB;
/// The largest blocks of each range but the last. Large zeroed blocks, which are often sparse
/// tables, are a range of their own after that.
const RANGES: [usize; 2] = [64 * KIB, MIB];
/// Huge pages go to blocks up to twice the largest that proved dense, or up to this size.
const TRUSTED_ANYWAY: usize = 32 * MIB;

#[derive(Clone, Copy, Default)]
struct Evidence {
    /// On small pages and not yet judged, with the size of the block that it was committed for.
    sample: Option<(Extent, usize)>,
    /// The largest block that proved dense since the last sparse sample; zero if there is none.
    proven: usize,
    /// How much more may be committed before the next sample.
    until_sample: usize,
}

#[derive(Default)]
pub(super) struct Density(LeafLock<[Evidence; RANGES.len() + 2]>);

impl Density {
    /// The part of `extent`, which is being committed for `request`, that should have huge
    /// pages. `committed` is what the pool has already.
    pub(super) fn huge_part(&self, extent: Extent, request: Request, committed: usize) -> Extent {
        self.huge_part_by(extent, request, committed, is_mostly_resident)
    }

    fn huge_part_by(
        &self,
        extent: Extent,
        Request { size, is_zeroed, .. }: Request,
        committed: usize,
        is_dense: fn(Extent) -> bool,
    ) -> Extent {
        if size <= ALWAYS_DENSE {
            return extent;
        }
        let range = RANGES.iter().filter(|&&largest| size > largest).count()
            + usize::from(is_zeroed && size > MIB);
        // Judged with the lock released. Threads that race may each take a sample, which is harmless.
        let mut evidence = self.0.lock()[range];
        if let Some((sample, its_size)) = evidence.sample.take() {
            evidence.proven = if is_dense(sample) { evidence.proven.max(its_size) } else { 0 };
            evidence.until_sample = (committed / 4).max(16 * MIB);
        }
        let is_trusted = evidence.proven > 0 && size <= (2 * evidence.proven).max(TRUSTED_ANYWAY);
        let first_huge_page = (extent.start + MIB).next_multiple_of(HUGE_PAGE).min(extent.end());
        let huge_from = match evidence.until_sample.checked_sub(extent.len) {
            Some(rest) if is_trusted => {
                evidence.until_sample = rest;
                extent.start
            }
            _ => {
                evidence.sample = Some((Extent::between(extent.start, first_huge_page), size));
                if is_trusted { first_huge_page } else { extent.end() }
            }
        };
        self.0.lock()[range] = evidence;
        Extent::between(huge_from, extent.end())
    }
}

/// The sample may have been freed or even unmapped since. It then reads as sparse, which is safe.
#[inline(never)]
fn is_mostly_resident(sample: Extent) -> bool {
    let mut pages = [0u8; (HUGE_PAGE + MIB) / BASE_PAGE];
    let pages = &mut pages[..sample.len / BASE_PAGE];
    // Rounding to size classes alone leaves up to a fifth untouched.
    sys::resident_pages(sample.start, pages).is_ok()
        && 3 * pages.iter().filter(|&page| page & 1 == 1).count() >= 2 * pages.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The MiB with huge pages in each of several commits of 8 MiB.
    fn grow(
        density: &Density,
        size: usize,
        commits: usize,
        is_dense: fn(Extent) -> bool,
    ) -> Vec<usize> {
        let extent = Extent { start: 1 << 30, len: size.max(8 * MIB) };
        (0..commits)
            .map(|_| density.huge_part_by(extent, Request::new(size, 1), 0, is_dense).len / MIB)
            .collect()
    }

    #[test]
    fn huge_pages_follow_the_latest_sample_of_each_range_of_sizes() {
        let density = Density::default();
        assert_eq!(grow(&density, 100, 1, |_| false), [8]);
        assert_eq!(grow(&density, 256 * KIB, 3, |_| false), [0, 0, 0]);
        assert_eq!(grow(&density, 256 * KIB, 4, |_| true), [8, 8, 6, 8]);
        assert_eq!(grow(&density, 2 * MIB, 2, |_| true), [0, 8]);
        assert_eq!(grow(&density, 256 * KIB, 4, |_| false), [8, 6, 0, 0]);
    }

    #[test]
    fn a_block_far_larger_than_any_that_proved_dense_is_not_trusted() {
        let density = Density::default();
        grow(&density, 16 * MIB, 2, |_| true);
        assert_eq!(grow(&density, 1024 * MIB, 2, |_| true), [0, 1022]);
    }
}
