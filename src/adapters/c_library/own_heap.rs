//! Where the C libraries' own Rust code allocates. Rust aborts when it cannot, and a program that is out
//! of memory must still be able to call us, so a static reserve stands behind the usual source.

#[cfg(not(numapool_preload))]
use std::alloc::System as Usual;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::LeafLock;
use crate::types::KIB;

const RESERVE_BYTES: usize = 512 * KIB;
const CHUNK: usize = 64;
const CHUNKS: usize = RESERVE_BYTES / CHUNK;

struct OwnHeap {
    reserve: UnsafeCell<[u8; RESERVE_BYTES]>,
    /// One flag for each chunk of the reserve.
    is_taken: LeafLock<[bool; CHUNKS]>,
    /// Relaxed: it only saves `has_room` a probe.
    taken_bytes: AtomicUsize,
}

// SAFETY: `is_taken` gives each chunk to one caller at a time.
unsafe impl Sync for OwnHeap {}

#[global_allocator]
static HEAP: OwnHeap = OwnHeap {
    reserve: UnsafeCell::new([0; _]),
    is_taken: LeafLock::new([false; _]),
    taken_bytes: AtomicUsize::new(0),
};

impl OwnHeap {
    /// First fit. The chunks have the alignment of the reserve's start, so a block may begin inside one.
    #[cold]
    fn take_from_reserve(&self, layout: Layout) -> Option<*mut u8> {
        let (start, mut is_taken) = (self.reserve.get().cast::<u8>(), self.is_taken.lock());
        let offset = (0..CHUNKS).find_map(|first| {
            let address =
                (start.addr() + first * CHUNK).checked_next_multiple_of(layout.align())?;
            let offset = address - start.addr();
            (!is_taken.get(chunks(offset, layout)?)?.contains(&true)).then_some(offset)
        })?;
        is_taken.get_mut(chunks(offset, layout)?)?.fill(true);
        self.taken_bytes.fetch_add(layout.size() + CHUNK, Relaxed);
        Some(start.wrapping_add(offset))
    }
}

/// Those that a block at `offset` touches.
fn chunks(offset: usize, layout: Layout) -> Option<std::ops::Range<usize>> {
    Some(offset / CHUNK..offset.checked_add(layout.size())?.div_ceil(CHUNK))
}

// SAFETY: each block is the usual source's or a part of the reserve, and its address tells which.
unsafe impl GlobalAlloc for OwnHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        let block = Some(unsafe { Usual.alloc(layout) }).filter(|block| !block.is_null());
        block.or_else(|| self.take_from_reserve(layout)).unwrap_or(ptr::null_mut())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let offset = block.addr().wrapping_sub(self.reserve.get().addr());
        if offset >= RESERVE_BYTES {
            // SAFETY: the block came from there, with this layout.
            unsafe { Usual.dealloc(block, layout) }
        } else if let Some(chunks) = chunks(offset, layout) {
            self.is_taken.lock()[chunks].fill(false);
            self.taken_bytes.fetch_sub(layout.size() + CHUNK, Relaxed);
        }
    }
}

/// Whether a call can count on half the reserve's size, from there or from the usual source.
pub(super) fn has_room() -> bool {
    let half = RESERVE_BYTES / 2;
    // The compiler may assume that an unused allocation succeeds.
    let probe = || std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(half).is_ok();
    HEAP.taken_bytes.load(Relaxed) <= half || probe()
}

/// The program's heap while it has room, and then mappings. Not `malloc`, which is not ours after a
/// `dlopen`: the optimiser would inline our version into some calls and leave the others to libc's.
#[cfg(numapool_preload)]
struct Usual;

#[cfg(numapool_preload)]
mod preload {
    use super::{GlobalAlloc, Layout, Usual, ptr};
    use crate::os::{Access, Extent, Kernel, Linux};
    use crate::pool::{self, LiveBlock, Request};
    use crate::registry::global;

    // SAFETY: each block is a live block of a pool or a mapping of its own, and the pagemap tells which.
    unsafe impl GlobalAlloc for Usual {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            match global::allocate_if_room(Request::new(layout.size(), layout.align())) {
                Some(block) => block.as_ptr(),
                None if layout.align() > Linux.page_size() => ptr::null_mut(),
                None => Linux
                    .map(layout.size(), Access::ReadWrite)
                    .map_or(ptr::null_mut(), Extent::as_ptr),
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
}
