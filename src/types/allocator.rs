//! The trait that pools, scopes and buffers meet at.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;

use super::{AllocError, Cause};

/// A source of raw memory that reports how much it grants.
///
/// A request for zero bytes succeeds with an aligned, dangling block of zero bytes, and freeing
/// that block does nothing. A block is *live* from the call that returns it until it is freed or
/// successfully reallocated. Its *layout* is the one last asked for.
///
/// # Safety
///
/// A live block must be aligned as asked, at least as long as asked, valid for reads and writes
/// from any thread over the whole length returned, and disjoint from every other live block. It
/// must stay so when the allocator is moved, and for as long as the allocator or a clone of it
/// exists. Any clone must accept it back.
pub unsafe trait Allocator {
    /// Allocates uninitialised memory. The slice's length is the granted size.
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError>;

    /// Allocates memory whose first `layout.size()` bytes are zero.
    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let block = self.allocate(layout)?;
        // SAFETY: the new block is ours and at least this long.
        unsafe { block.cast::<u8>().write_bytes(0, layout.size()) };
        Ok(block)
    }

    /// Frees a block and returns its granted size.
    ///
    /// # Safety
    ///
    /// `block` must be live in this allocator, and `layout` must be its layout.
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) -> usize;

    /// The granted size of a block.
    ///
    /// # Safety
    ///
    /// As for [`deallocate`](Self::deallocate).
    unsafe fn granted_size(&self, block: NonNull<u8>, layout: Layout) -> usize;

    /// Grows or shrinks a block, in place where possible, and keeps the contents that both
    /// layouts cover. After an error the old block is live and unchanged.
    ///
    /// # Safety
    ///
    /// `block` must be live in this allocator, and `old` must be its layout.
    unsafe fn reallocate(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller's promise is the one that `move_block` asks for.
        unsafe { move_block(self, block, old, new) }
    }
}

/// The answer to a request for zero bytes.
pub(crate) fn empty_block(layout: Layout) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(layout.dangling_ptr(), 0)
}

/// Reallocates by copying.
///
/// # Safety
///
/// As for [`Allocator::reallocate`].
pub(crate) unsafe fn move_block<A: Allocator + ?Sized>(
    allocator: &A,
    block: NonNull<u8>,
    old: Layout,
    new: Layout,
) -> Result<NonNull<[u8]>, AllocError> {
    let moved = allocator.allocate(new)?;
    // SAFETY: both blocks are live, so disjoint, and each covers the shorter layout.
    unsafe {
        block.copy_to_nonoverlapping(moved.cast(), old.size().min(new.size()));
        allocator.deallocate(block, old);
    }
    Ok(moved)
}

// SAFETY: every call goes to the allocator behind the reference, which outlives it.
unsafe impl<A: Allocator + ?Sized> Allocator for &A {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        (**self).allocate(layout)
    }

    #[inline]
    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        (**self).allocate_zeroed(layout)
    }

    #[inline]
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) -> usize {
        // SAFETY: the block is live in the allocator behind the reference.
        unsafe { (**self).deallocate(block, layout) }
    }

    unsafe fn granted_size(&self, block: NonNull<u8>, layout: Layout) -> usize {
        // SAFETY: the block is live in the allocator behind the reference.
        unsafe { (**self).granted_size(block, layout) }
    }

    unsafe fn reallocate(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the block is live in the allocator behind the reference.
        unsafe { (**self).reallocate(block, old, new) }
    }
}

/// The system's allocator, which grants exactly what is asked.
// SAFETY: `System` keeps `GlobalAlloc`'s contract, and zero-size requests never reach it.
unsafe impl Allocator for System {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.size() == 0 {
            return Ok(empty_block(layout));
        }
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { self.alloc(layout) })
            .map(|block| NonNull::slice_from_raw_parts(block, layout.size()))
            .ok_or(AllocError::new(Cause::System, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) -> usize {
        if layout.size() != 0 {
            // SAFETY: a live block of non-zero size came from `alloc` with this layout.
            unsafe { self.dealloc(block.as_ptr(), layout) };
        }
        layout.size()
    }

    unsafe fn granted_size(&self, _block: NonNull<u8>, layout: Layout) -> usize {
        layout.size()
    }
}
