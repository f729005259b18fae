//! The conformance suite on the bare pool and on each stack of layers over it.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use super::suite::{self, Figures, Subject};
use crate::budget::{Bookings, Budget};
use crate::os::Linux;
use crate::pool::{self, Block, CachedLayer, Layer, LiveBlock, Pool, Request, Resized, Thread};
use crate::stack::{Callbacks, Retry, Stats, Tracking, Watch, Watermarks, explain};
use crate::sub_allocator::SubAllocatorSettings;
use crate::topology::Topology;
use crate::types::{AllocError, Allocator, MIB, Policy, empty_block, move_block};

/// Drives a stack through its fast and slow paths, as a handle does.
struct Stacked<L: 'static> {
    stack: &'static L,
    is_tracked: bool,
}

impl<L: CachedLayer> Stacked<L> {
    fn new(wrap: fn(&'static Pool) -> L, is_tracked: bool, limit: Option<usize>) -> Self {
        let settings = SubAllocatorSettings {
            kernel: &Linux,
            bookings: Box::leak(Box::new(Bookings::new())),
            node: Topology::detect().unwrap().memory_nodes().iter().next().unwrap(),
            policy: Some(Policy::Preferred),
            require_binding: false,
            huge_pages: false,
            keep_free: 0,
            budget: Budget::new(&Linux, limit).unwrap(),
            visitors: None,
        };
        Self { stack: Pool::create(settings, Duration::MAX, wrap).unwrap(), is_tracked }
    }

    fn block(&self, layout: Layout) -> Result<Block, AllocError> {
        let (pool, size, align) = (self.stack.pool(), layout.size(), layout.align());
        let slowly = || self.stack.allocate(Thread::current(), Request::new(size, align));
        pool::allocate_cached::<L>(pool.key(), size, align)
            .map_or_else(slowly, Ok)
            .map_err(|refusal| explain(pool, refusal, size, Duration::ZERO))
    }
}

// SAFETY: every block is a pool's, and a pool never unmaps a live one.
unsafe impl<L: CachedLayer> Allocator for Stacked<L> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        match layout.size() {
            0 => Ok(empty_block(layout)),
            _ => self.block(layout).map(Block::into_slice),
        }
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        match layout.size() {
            0 => Ok(empty_block(layout)),
            size => self.block(layout).map(|block| block.zeroed(size).into_slice()),
        }
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) -> usize {
        let (key, address) = (self.stack.pool().key(), block.addr().get());
        match layout.size() {
            0 => 0,
            // SAFETY: the caller gives the block up, and at most one of the two calls takes it.
            _ => unsafe {
                pool::free_cached::<L>(key, address).unwrap_or_else(|| pool::free(address))
            },
        }
    }

    unsafe fn granted_size(&self, block: NonNull<u8>, layout: Layout) -> usize {
        // SAFETY: a live block of more than zero bytes is the pool's.
        if layout.size() == 0 { 0 } else { unsafe { LiveBlock::at(block.addr().get()) }.size() }
    }

    unsafe fn reallocate(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        if old.size() > 0 && new.size() > 0 && block.addr().get().is_multiple_of(new.align()) {
            // SAFETY: the caller holds the block, and it is the pool's.
            let mut live = unsafe { LiveBlock::at(block.addr().get()) };
            match pool::resize(&mut live, new.size(), new.align()) {
                Resized::No if new.size() > live.size() => {}
                // SAFETY: both blocks are live, and the new one is the longer.
                Resized::Into(idle) => unsafe {
                    block.as_ptr().copy_to_nonoverlapping(idle.as_ptr(), old.size());
                    self.deallocate(block, old);
                    return Ok(idle.into_slice());
                },
                _ => return Ok(NonNull::slice_from_raw_parts(block, live.size())),
            }
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { move_block(self, block, old, new) }
    }
}

impl<L: CachedLayer> Subject for Stacked<L> {
    fn allocator(&self) -> &dyn Allocator {
        self
    }

    fn check(&self, expected: &Figures) {
        let check = if self.is_tracked { suite::check_tracked } else { suite::check_held };
        check(&Stats::read(self.stack.pool()), expected);
    }

    fn trim(&self, expected: &Figures) {
        let pool = self.stack.pool();
        suite::check_trim(|| Stats::read(pool), || pool.trim(), expected);
    }

    fn limit(&self) -> Option<usize> {
        self.stack.pool().sub_allocator().budget().limit()
    }
}

fn conforms<L: CachedLayer>(wrap: fn(&'static Pool) -> L, is_tracked: bool) {
    for limit in [None, Some(4 * MIB)] {
        suite::run(|| Stacked::new(wrap, is_tracked, limit));
    }
}

/// With a callback, and marks that the suite keeps crossing.
fn watch<L: Layer>(inner: L) -> Watch<L> {
    let callbacks: &Callbacks = Box::leak(Box::default());
    callbacks.add(Arc::new(|_| {}));
    Watch::new(inner, callbacks, Watermarks { high: MIB, low: MIB / 2 })
}

#[test]
fn bare_pool() {
    conforms(|pool| pool, false);
}

#[test]
fn tracking() {
    conforms(Tracking, true);
}

#[test]
fn watch_alone() {
    conforms(watch, false);
}

#[test]
fn retry_alone() {
    conforms(Retry::new, false);
}

#[test]
fn watch_over_tracking() {
    conforms(|pool| watch(Tracking(pool)), true);
}

#[test]
fn retry_over_tracking() {
    conforms(|pool| Retry::new(Tracking(pool)), true);
}

#[test]
fn retry_over_watch() {
    conforms(|pool| Retry::new(watch(pool)), false);
}

#[test]
fn retry_over_watch_over_tracking() {
    conforms(|pool| Retry::new(watch(Tracking(pool))), true);
}
