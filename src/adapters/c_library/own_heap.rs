//! Where the C libraries' own Rust code allocates. Rust aborts when it cannot, and a program that is out
//! of memory must still be able to call us, so a static reserve stands behind the usual source.

#[cfg(not(numapool_preload))]
use std::alloc::System as Usual;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::types::KIB;

const RESERVE_BYTES: usize = 512 * KIB;
const ONE_BLOCK: u64 = 1 << 32;

/// The reserve is handed out from its start, and reused only once all of it has come back.
struct OwnHeap {
    reserve: UnsafeCell<[u8; RESERVE_BYTES]>,
    /// The reserve's live blocks, above the bytes used. Release on a free pairs with Acquire on a reuse.
    taken: AtomicU64,
}

// SAFETY: `taken` gives each part of the reserve to one caller at a time.
unsafe impl Sync for OwnHeap {}

#[global_allocator]
static HEAP: OwnHeap = OwnHeap { reserve: UnsafeCell::new([0; _]), taken: AtomicU64::new(0) };

impl OwnHeap {
    fn take_from_reserve(&self, layout: Layout) -> Option<*mut u8> {
        let (start, mut offset) = (self.reserve.get().cast::<u8>(), 0);
        let take = |taken: u64| {
            let used = taken % ONE_BLOCK;
            offset = (start.addr() + used as usize).checked_next_multiple_of(layout.align())?;
            offset -= start.addr();
            let end = offset.checked_add(layout.size()).filter(|&end| end <= RESERVE_BYTES)?;
            Some(taken - used + ONE_BLOCK + end as u64)
        };
        self.taken.try_update(Acquire, Relaxed, take).ok().map(|_| start.wrapping_add(offset))
    }
}

// SAFETY: each block is the usual source's or a part of the reserve, and its address tells which.
unsafe impl GlobalAlloc for OwnHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        let block = Some(unsafe { Usual.alloc(layout) }).filter(|block| !block.is_null());
        block.or_else(|| self.take_from_reserve(layout)).unwrap_or(ptr::null_mut())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if block.addr().wrapping_sub(self.reserve.get().addr()) < RESERVE_BYTES {
            let give = |taken| Some(if taken < 2 * ONE_BLOCK { 0 } else { taken - ONE_BLOCK });
            let _ = self.taken.try_update(Release, Relaxed, give);
        } else {
            // SAFETY: the block came from there, with this layout.
            unsafe { Usual.dealloc(block, layout) }
        }
    }
}

/// Whether a call can count on half the reserve's size, from there or from the usual source.
pub(super) fn has_room() -> bool {
    let half = RESERVE_BYTES / 2;
    // The compiler may assume that an unused allocation succeeds.
    let probe = || std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(half).is_ok();
    HEAP.taken.load(Relaxed) % ONE_BLOCK <= half as u64 || probe()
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
