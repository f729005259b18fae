//! A mapping's addresses, and its kind of page.

use super::Share;
use crate::os::{Advice, Extent, Kernel, refusal_from, system_failure};
use crate::sub_allocator::Paging;
use crate::types::Refusal;

/// Address space that is unmapped on drop.
pub(super) struct Space {
    pub(super) kernel: &'static dyn Kernel,
    pub(super) extent: Extent,
}

impl Space {
    pub(super) fn map(shares: &[Share], paging: Paging) -> Result<Self, Refusal> {
        let (sub, hulls) = (shares[0].sub(), shares.iter().map(|share| share.stripes.hull()));
        let (kernel, bytes) = (sub.kernel(), hulls.clone().fold(0, |end, it| it.end().max(end)));
        if paging.is_hugetlb() {
            return Ok(Self { kernel, extent: kernel.map_hugetlb(bytes).map_err(system_failure)? });
        }
        let extent = sub.map_aligned(bytes, paging.piece()).map_err(refusal_from)?;
        let hint = |from: usize, to: usize, advice| {
            let part = Extent::between(extent.start + from, extent.start + to.min(bytes));
            // SAFETY: a hint on our own mapping. Kernels without huge pages refuse it.
            let _ = unsafe { kernel.advise(part, advice) };
        };
        if let Paging::Transparent(size) = paging {
            hint(0, bytes, Advice::HugePages);
            // Under first touch nothing else keeps one huge page from spanning two nodes' shares.
            for seam in hulls.map(|hull| hull.start).filter(|seam| !seam.is_multiple_of(size)) {
                hint(seam / size * size, seam.next_multiple_of(size), Advice::NoHugePages);
            }
        } else {
            hint(0, bytes, Advice::NoHugePages);
        }
        Ok(Self { kernel, extent })
    }

    /// Makes all of it writable, and leaves no page in it.
    ///
    /// # Safety
    ///
    /// Nothing may have been put in it yet.
    pub(super) unsafe fn open(&self) -> Result<(), Refusal> {
        // SAFETY: the mapping is this value's.
        unsafe { self.kernel.make_writable(self.extent) }.map_err(refusal_from)?;
        // Under `mlockall` it has just been filled: perhaps on the wrong node, and with pages that
        // the checks for room would count a second time.
        // SAFETY: it holds nothing.
        let _ = unsafe { self.kernel.discard(self.extent) };
        Ok(())
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's, and whatever used it has ended. Unmapping can fail
        // at the limit on mappings, and then at least the memory goes back.
        let _ =
            unsafe { self.kernel.unmap(self.extent).or_else(|_| self.kernel.discard(self.extent)) };
    }
}
