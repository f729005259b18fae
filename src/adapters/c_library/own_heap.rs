//! Where this library's own Rust code allocates.
//!
//! Not with `malloc`, which is not ours after a `dlopen`: the optimiser would inline our version
//! into some calls and leave the others to libc's. And not only from the program's heap: Rust aborts
//! when it cannot allocate, and a program whose heap is full must still be able to call us.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;

use crate::os::{Access, Extent, Kernel, Linux};
use crate::pool::{self, LiveBlock, Request};
use crate::registry::global;

struct OwnHeap;

#[global_allocator]
static HEAP: OwnHeap = OwnHeap;

// SAFETY: each block is a live block of a pool or a mapping of its own, and the pagemap tells which.
unsafe impl GlobalAlloc for OwnHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match global::allocate_if_room(Request::new(layout.size(), layout.align())) {
            Some(block) => block.as_ptr(),
            None if layout.align() > Linux.page_size() => ptr::null_mut(),
            None => {
                Linux.map(layout.size(), Access::ReadWrite).map_or(ptr::null_mut(), Extent::as_ptr)
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let start = block.expose_provenance();
        // SAFETY: the caller gives up a block that `alloc` gave for this layout.
        unsafe {
            match pool::owner(start) {
                Some(_) => global::free(LiveBlock::at(start)),
                None => drop(Linux.unmap(Extent { start, len: layout.size() })),
            }
        }
    }
}
