//! `NumaAlloc` has one heap for the process, so no other test in this binary may allocate from it.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use numapool::{AllocError, Allocator, Cause, NumaAlloc, Stats};

use super::suite::{self, Figures, Subject};
use crate::support::wait_until;

static HEAP: NumaAlloc = NumaAlloc::new();

/// `GlobalAlloc` does not say what it grants, so this claims only what was asked for.
struct ThroughGlobalAlloc;

fn block(start: *mut u8, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
    let start = NonNull::new(start).ok_or(AllocError::new(Cause::System, layout.size()))?;
    Ok(NonNull::slice_from_raw_parts(start, layout.size()))
}

// SAFETY: `GlobalAlloc` promises the same, and requests for zero bytes never reach it.
unsafe impl Allocator for ThroughGlobalAlloc {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        match layout.size() {
            0 => block(layout.dangling_ptr().as_ptr(), layout),
            // SAFETY: the size is not zero.
            _ => block(unsafe { HEAP.alloc(layout) }, layout),
        }
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        match layout.size() {
            0 => self.allocate(layout),
            // SAFETY: the size is not zero.
            _ => block(unsafe { HEAP.alloc_zeroed(layout) }, layout),
        }
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) -> usize {
        if layout.size() > 0 {
            // SAFETY: a live block of more than zero bytes came from the heap with this layout.
            unsafe { HEAP.dealloc(start.as_ptr(), layout) };
        }
        layout.size()
    }

    unsafe fn granted_size(&self, _: NonNull<u8>, layout: Layout) -> usize {
        layout.size()
    }

    unsafe fn reallocate(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        let kept = old.size().min(new.size());
        if kept > 0 && old.align() == new.align() {
            // SAFETY: the block came from the heap with this layout, and the size is not zero.
            return block(unsafe { HEAP.realloc(start.as_ptr(), old, new.size()) }, new);
        }
        let moved = self.allocate(new)?;
        // SAFETY: both blocks are live, and each covers the shorter layout.
        unsafe {
            start.copy_to_nonoverlapping(moved.cast(), kept);
            self.deallocate(start, old);
        }
        Ok(moved)
    }
}

fn sum(figure: fn(&Stats) -> usize) -> usize {
    NumaAlloc::stats().iter().map(figure).sum()
}

impl Subject for ThroughGlobalAlloc {
    fn allocator(&self) -> &dyn Allocator {
        self
    }

    fn check(&self, expected: &Figures) {
        assert!(sum(Stats::live_bytes) + NumaAlloc::unplaced_bytes() >= expected.requested.live);
        let live_blocks = sum(|stats| (stats.allocations() - stats.frees()) as usize);
        assert_eq!(live_blocks as u64, expected.allocations - expected.frees);
    }

    fn trim(&self, expected: &Figures) {
        // Another thread's decay may be giving the same memory back.
        wait_until(|| {
            NumaAlloc::trim();
            expected.granted.live > 0 || sum(Stats::held_bytes) == 0
        });
    }
}

#[test]
fn numa_alloc() {
    suite::run(|| ThroughGlobalAlloc);

    let small = Layout::new::<u64>();
    let vast = Layout::from_size_align(isize::MAX as usize - 7, 8).unwrap();
    // SAFETY: no size is zero, and the one block stays live until it is freed.
    unsafe {
        assert!(HEAP.alloc(vast).is_null() && HEAP.alloc_zeroed(vast).is_null());
        assert!(HEAP.alloc(small.align_to(1 << 62).unwrap()).is_null());
        let word = HEAP.alloc(small).cast::<u64>();
        word.write(7);
        assert!(HEAP.realloc(word.cast(), small, vast.size()).is_null());
        assert_eq!(word.read(), 7);
        HEAP.dealloc(word.cast(), small);
    }
}
