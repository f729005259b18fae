//! Exact figures for one request or operation.

use std::alloc::Layout;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::stats::raise;
use crate::types::{AllocError, Allocator};

/// Total bytes, high watermark and live bytes, in one way of counting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScopeBytes {
    total: u64,
    peak: usize,
    live: usize,
}

impl ScopeBytes {
    /// All bytes ever allocated. Reallocation adds only what a block grew by.
    pub fn total_bytes(&self) -> u64 {
        self.total
    }

    /// The high watermark of live bytes.
    pub fn peak_bytes(&self) -> usize {
        self.peak
    }

    /// Bytes not yet freed.
    pub fn live_bytes(&self) -> usize {
        self.live
    }
}

/// [`ScopeBytes`] as they change. Atomics, since a lock could be left held by a `fork`. Relaxed:
/// they publish no other memory.
#[derive(Default)]
struct Count {
    total: AtomicU64,
    peak: AtomicUsize,
    live: AtomicUsize,
}

impl Count {
    fn change(&self, from: usize, to: usize) {
        if to > from {
            self.total.fetch_add((to - from) as u64, Relaxed);
            raise(&self.peak, self.live.fetch_add(to - from, Relaxed).wrapping_add(to - from));
        } else {
            self.live.update(Relaxed, Relaxed, |live| live.saturating_sub(from - to));
        }
    }

    fn read(&self) -> ScopeBytes {
        let live = self.live.load(Relaxed);
        let peak = self.peak.load(Relaxed).max(live);
        ScopeBytes { total: self.total.load(Relaxed).max(peak as u64), peak, live }
    }
}

/// A [`Scope`]'s figures at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScopeStats {
    requested: ScopeBytes,
    granted: ScopeBytes,
}

impl ScopeStats {
    /// Counting the sizes in callers' layouts.
    pub fn requested(&self) -> ScopeBytes {
        self.requested
    }

    /// Counting the sizes that the allocator granted.
    pub fn granted(&self) -> ScopeBytes {
        self.granted
    }
}

struct Shared<A> {
    allocator: A,
    requested: Count,
    granted: Count,
}

/// Wraps an allocator for one request or operation, and counts exactly what goes through it.
///
/// Clones share the figures. A collection or buffer keeps a clone, so it may outlive the scope's
/// maker, and the scope goes away with the last of them. A failed allocation changes no figure.
///
/// ```
/// use numapool::{Buffer, Scope};
///
/// let scope = Scope::new(std::alloc::System);
/// drop(Buffer::<u8, _>::zeroed(scope.clone(), 12)?);
/// let _kept = Buffer::<u8, _>::zeroed(scope.clone(), 4)?;
///
/// let bytes = scope.stats().requested();
/// assert_eq!((bytes.total_bytes(), bytes.peak_bytes(), bytes.live_bytes()), (16, 12, 4));
/// # Ok::<(), numapool::Error>(())
/// ```
pub struct Scope<A>(Arc<Shared<A>>);

impl<A: Allocator> Scope<A> {
    /// Starts counting from zero.
    pub fn new(allocator: A) -> Self {
        Self(Arc::new(Shared { allocator, requested: Count::default(), granted: Count::default() }))
    }

    /// The figures so far.
    pub fn stats(&self) -> ScopeStats {
        ScopeStats { requested: self.0.requested.read(), granted: self.0.granted.read() }
    }

    /// Each argument is a block's requested and granted size.
    fn record(&self, from: (usize, usize), to: (usize, usize)) {
        self.0.requested.change(from.0, to.0);
        self.0.granted.change(from.1, to.1);
    }
}

impl<A> Clone for Scope<A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<A: Allocator> fmt::Debug for Scope<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.stats()).finish()
    }
}

// SAFETY: every block comes from and returns to the one allocator that all clones share.
unsafe impl<A: Allocator> Allocator for Scope<A> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let outcome = self.0.allocator.allocate(layout);
        outcome.inspect(|block| self.record((0, 0), (layout.size(), block.len())))
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let outcome = self.0.allocator.allocate_zeroed(layout);
        outcome.inspect(|block| self.record((0, 0), (layout.size(), block.len())))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) -> usize {
        // SAFETY: the block is live in the wrapped allocator.
        unsafe {
            // Counted first: once freed, the memory can be another thread's, and would count twice.
            self.record((layout.size(), self.granted_size(block, layout)), (0, 0));
            self.0.allocator.deallocate(block, layout)
        }
    }

    unsafe fn granted_size(&self, block: NonNull<u8>, layout: Layout) -> usize {
        // SAFETY: the block is live in the wrapped allocator.
        unsafe { self.0.allocator.granted_size(block, layout) }
    }

    unsafe fn reallocate(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the block is live in the wrapped allocator until the second call succeeds.
        let (granted, outcome) = unsafe {
            (self.granted_size(block, old), self.0.allocator.reallocate(block, old, new))
        };
        outcome.inspect(|block| self.record((old.size(), granted), (new.size(), block.len())))
    }
}
