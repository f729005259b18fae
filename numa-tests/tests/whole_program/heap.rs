//! The two ways in to the heap behind one interface, and blocks that only their user touches.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute_copy;
use std::ops::Range;
use std::ptr;

use numa_tests::pages::Census;
use numa_tests::{MIB, sys};
use numapool::{NumaAlloc, workers};

use crate::ALLOCATOR;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heap {
    GlobalAlloc,
    /// `malloc`, whoever's that is.
    Preload,
    /// `malloc` with nothing preloaded, as a control.
    Glibc,
}

/// # Safety
///
/// `F` must be the function's type in `numapool.h`.
unsafe fn c_function<F>(name: &CStr) -> F {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!address.is_null(), "the library is not loaded");
    // SAFETY: the caller vouches for the type.
    unsafe { transmute_copy(&address) }
}

impl Heap {
    fn allocator(self) -> &'static dyn GlobalAlloc {
        match self {
            Self::GlobalAlloc => &ALLOCATOR,
            Self::Preload | Self::Glibc => &System,
        }
    }

    pub fn try_block(self, size: usize) -> Option<Block> {
        assert!(size > 0);
        // SAFETY: the size is not zero.
        let start = unsafe { self.allocator().alloc(layout(size)) };
        (!start.is_null()).then(|| Block::new(self, start, size))
    }

    pub fn block(self, size: usize) -> Block {
        self.try_block(size).unwrap_or_else(|| panic!("{size} bytes were refused"))
    }

    /// About `bytes` in all, a quarter each in tiny, small, medium and large blocks.
    pub fn mixture(self, bytes: usize) -> Vec<Block> {
        let blocks_of = |size| (0..bytes / 4 / size).map(move |_| self.block(size));
        [400, 5000, 200_000, 3 * MIB / 2].into_iter().flat_map(blocks_of).collect()
    }

    pub fn block_on(self, node: u32, size: usize) -> Block {
        if self == Self::GlobalAlloc {
            let _guard = NumaAlloc::allocate_on(node).unwrap();
            return self.block(size);
        }
        // SAFETY: as the header has it.
        let call: extern "C" fn(usize, c_int) -> *mut u8 =
            unsafe { c_function(c"numapool_alloc_on_node") };
        Block::new(self, call(size, node as c_int), size)
    }

    pub fn pin(self, node: u32) {
        if self == Self::GlobalAlloc {
            return workers::pin_current(node).unwrap().keep();
        }
        // SAFETY: as the header has it.
        let call: extern "C" fn(c_int) -> c_int = unsafe { c_function(c"numapool_pin") };
        assert_eq!(call(node as c_int), 0);
    }

    /// Runs `work` on a new thread whose very first block is from `node`. After a pin from outside,
    /// a few could come from the cache of the node where the thread happened to start.
    pub fn run_pinned<T: Send>(self, node: u32, work: impl FnOnce() -> T + Send) -> T {
        sys::run_on_node(node, || {
            self.pin(node);
            work()
        })
    }

    /// With `None`, the unplaced bytes.
    pub fn live_bytes(self, node: Option<u32>) -> usize {
        if self == Self::GlobalAlloc {
            let Some(node) = node else { return NumaAlloc::unplaced_bytes() };
            let stats = NumaAlloc::stats().into_iter().find(|stats| stats.node().get() == node);
            return stats.map_or(0, |stats| stats.live_bytes());
        }
        // SAFETY: as the header has it, with a struct that ends after its first field.
        let call: extern "C" fn(c_int, &mut u64, usize) -> c_int =
            unsafe { c_function(c"numapool_get_watermarks") };
        let mut live = 0;
        assert_eq!(call(node.map_or(-1, |node| node as c_int), &mut live, size_of::<u64>()), 0);
        live as usize
    }
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 1).unwrap()
}

pub struct Block {
    heap: Heap,
    addresses: Range<usize>,
}

impl Block {
    fn new(heap: Heap, start: *mut u8, size: usize) -> Self {
        assert!(!start.is_null(), "{size} bytes were refused");
        Self { heap, addresses: start.expose_provenance()..start.addr() + size }
    }

    fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.addresses.start)
    }

    pub fn addresses(&self) -> Range<usize> {
        self.addresses.clone()
    }

    /// Writes to every page under `part`.
    pub fn touch(&mut self, part: Range<usize>) {
        assert!(self.addresses.start <= part.start && part.end <= self.addresses.end);
        for address in part.clone().step_by(sys::page_size()).chain(part.last()) {
            // SAFETY: the address is inside this block, which nobody else is using.
            unsafe { self.start().with_addr(address).write_volatile(1) };
        }
    }

    pub fn resize(&mut self, size: usize) {
        // SAFETY: the block is live and has this layout, and the size is checked by `layout`.
        let moved = unsafe {
            let (old, new) = (layout(self.addresses.len()), layout(size.max(1)));
            self.heap.allocator().realloc(self.start(), old, new.size())
        };
        std::mem::forget(std::mem::replace(self, Self::new(self.heap, moved, size)));
    }

    /// What `numapool_node_of` says.
    pub fn reported_node(&self) -> Option<u32> {
        // SAFETY: as the header has it.
        let call: extern "C" fn(*const c_void) -> c_int =
            unsafe { c_function(c"numapool_node_of") };
        call(self.start().cast()).try_into().ok()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block is live and has this layout.
        unsafe { self.heap.allocator().dealloc(self.start(), layout(self.addresses.len())) }
    }
}

/// Writes to the blocks from the calling thread, and asks the kernel where they are.
pub fn written(blocks: &mut [Block]) -> Census {
    blocks.iter_mut().for_each(|block| block.touch(block.addresses()));
    Census::of(blocks.iter().map(Block::addresses))
}
