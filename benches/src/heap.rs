//! What a workload needs of an allocator, and blocks that are safe to pass around.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

/// What `malloc` guarantees to blocks of every size, so that no allocator takes its aligned path.
const ALIGN: usize = 8;
const PAGE: usize = 4096;

/// An allocator under test. A failed allocation ends the run.
///
/// # Safety
///
/// The contract of `GlobalAlloc`, for blocks that any copy of the value may free.
pub unsafe trait Heap: Copy + Send + Sync + 'static {
    /// # Safety
    ///
    /// The size must not be zero.
    unsafe fn allocate(self, layout: Layout, zeroed: bool) -> *mut u8;

    /// # Safety
    ///
    /// The block must be live with this layout.
    unsafe fn free(self, block: NonNull<u8>, layout: Layout);

    /// # Safety
    ///
    /// The block must be live with the layout `old`, and the new size must not be zero.
    unsafe fn reallocate(self, block: NonNull<u8>, old: Layout, new: Layout) -> *mut u8;

    /// Asks the allocator to give idle memory back.
    fn trim(self);
}

/// The process's `#[global_allocator]`, with the function that trims it.
#[derive(Clone, Copy)]
pub struct Global(pub fn());

// SAFETY: these are the global allocator's own functions.
unsafe impl Heap for Global {
    #[inline(always)]
    unsafe fn allocate(self, layout: Layout, zeroed: bool) -> *mut u8 {
        // SAFETY: the size is not zero.
        unsafe { if zeroed { alloc::alloc_zeroed(layout) } else { alloc::alloc(layout) } }
    }

    #[inline(always)]
    unsafe fn free(self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block is live with this layout.
        unsafe { alloc::dealloc(block.as_ptr(), layout) }
    }

    #[inline(always)]
    unsafe fn reallocate(self, block: NonNull<u8>, old: Layout, new: Layout) -> *mut u8 {
        // SAFETY: the block is live with the old layout, and the new size is not zero.
        unsafe { alloc::realloc(block.as_ptr(), old, new.size()) }
    }

    fn trim(self) {
        self.0();
    }
}

/// A live block of at least one byte. It must be freed by hand, to the heap that it came from.
pub(crate) struct Block {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: a block is plain memory with one owner.
unsafe impl Send for Block {}

#[inline(always)]
fn layout(size: usize) -> Layout {
    // SAFETY: the alignment is a power of two, and the size fits 32 bits.
    unsafe { Layout::from_size_align_unchecked(size as u32 as usize, ALIGN) }
}

impl Block {
    #[inline(always)]
    fn checked(start: *mut u8, size: usize) -> Self {
        Self {
            start: NonNull::new(start).expect("the allocator under test is out of memory"),
            size,
        }
    }

    /// Writes the first byte, as any real caller would.
    #[inline(always)]
    pub(crate) fn new(heap: impl Heap, size: u32) -> Self {
        let size = size.max(1) as usize;
        // SAFETY: the size is not zero.
        let mut block = Self::checked(unsafe { heap.allocate(layout(size), false) }, size);
        block.write(0);
        block
    }

    pub(crate) fn zeroed(heap: impl Heap, size: u32) -> Self {
        let size = size.max(1) as usize;
        // SAFETY: the size is not zero.
        Self::checked(unsafe { heap.allocate(layout(size), true) }, size)
    }

    #[inline(always)]
    pub(crate) fn free(self, heap: impl Heap) {
        // SAFETY: the block is live, and a worker has only one heap.
        unsafe { heap.free(self.start, layout(self.size)) }
    }

    /// Frees this block, and only then allocates another in its place.
    #[inline(always)]
    pub(crate) fn renew<H: Heap>(&mut self, heap: H, make: impl FnOnce(H) -> Self) {
        // SAFETY: the freed copy is overwritten before anything can use it: a panic in `make`
        // ends the worker, and blocks have no destructor.
        unsafe { std::ptr::read(self) }.free(heap);
        *self = make(heap);
    }

    pub(crate) fn resize(&mut self, heap: impl Heap, size: u32) {
        let size = size.max(1) as usize;
        // SAFETY: the block is live, a worker has only one heap, and the size is not zero.
        let start = unsafe { heap.reallocate(self.start, layout(self.size), layout(size)) };
        *self = Self::checked(start, size);
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    fn write(&mut self, offset: usize) {
        assert!(offset < self.size);
        // SAFETY: inside the block.
        unsafe { self.start.add(offset).write_volatile(1) }
    }

    pub(crate) fn fill_with_zeros(&mut self) {
        // SAFETY: the block is this long.
        unsafe { std::hint::black_box(self.start).write_bytes(0, self.size) }
    }

    /// Writes a byte on every page from `offset` on.
    pub(crate) fn write_pages(&mut self, offset: usize) {
        (offset..self.size).step_by(PAGE).for_each(|offset| self.write(offset));
    }
}
