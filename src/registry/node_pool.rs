//! The handle through which users allocate on a node.

use std::alloc::Layout;
use std::fmt;
use std::ptr::NonNull;

use super::entry::Entry;
use crate::config::WhenFull;
use crate::pool::{self, Block, Key, LiveBlock, Pool, Request, Thread};
use crate::stack::{self, Refused, Replacement, tracking};
use crate::stats::Stats;
use crate::types::{AllocError, Allocator, NodeId, Policy, empty_block, move_block};

/// One node's pool, with tracking and retry. Get one from a [`ProcessState`], or
/// [build it by hand](crate::Pool).
///
/// The handle is cheap to copy and may be used from any thread. Any handle frees any pool's
/// block: the block goes back to the node that it came from.
///
/// Allocate through [`Buffer`], through the collections of `allocator-api2`, or through the raw
/// [`Allocator`] trait.
///
/// [`ProcessState`]: crate::ProcessState
/// [`Buffer`]: crate::Buffer
#[derive(Clone, Copy)]
pub struct NodePool {
    entry: &'static Entry,
    /// The pool's key, and above it a `WhenFull`. In two words a handle travels in registers.
    packed: u64,
}

impl NodePool {
    pub(super) fn new(entry: &'static Entry, when_full: WhenFull) -> Self {
        let key = entry.pool.key().to_bits();
        Self { entry, packed: u64::from(when_full.pack()) << 32 | u64::from(key) }
    }

    #[inline(always)]
    fn key(self) -> Key {
        // SAFETY: `new` put a pool's key there.
        unsafe { Key::from_bits(self.packed as u32) }
    }

    #[inline]
    fn chosen_when_full(self) -> WhenFull {
        WhenFull::unpack((self.packed >> 32) as u32)
    }

    pub(crate) fn pool(&self) -> &'static Pool {
        self.entry.pool
    }

    /// The node that this pool's memory is on.
    pub fn node(&self) -> NodeId {
        self.pool().node()
    }

    /// The policy in force: [`Policy::FirstTouch`] where `mbind` is denied, whatever was asked for.
    pub fn policy(&self) -> Policy {
        self.pool().source().policy().unwrap_or(Policy::FirstTouch)
    }

    /// A handle to the same pool whose requests do something else when there is no room. This is
    /// how one call gets its own deadline.
    #[must_use]
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self::new(self.entry, when_full)
    }

    /// The node's watermarks and counters.
    pub fn stats(&self) -> Stats {
        tracking::read(self.pool().budget().meter())
    }

    /// Lowers the peaks of live and held bytes to their present values.
    pub fn reset_peaks(&self) {
        tracking::reset_peaks(self.pool().budget().meter());
    }

    /// Gives all free memory back to the kernel, what threads have cached included, and returns
    /// how many bytes. A region that visitors have seen goes only if it is wholly free.
    pub fn trim(&self) -> usize {
        self.pool().trim()
    }

    /// As [`Allocator::allocate`], but a wait for memory suspends the task instead of the thread.
    ///
    /// The future needs no particular runtime, and dropping it cancels the wait and loses nothing.
    /// While any such future waits, one timer thread runs.
    pub async fn allocate_async(self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.size() == 0 {
            return Ok(empty_block(layout));
        }
        let request = Request::new(layout.size(), layout.align()).fallible();
        let served = self.entry.serve_async(request, self.chosen_when_full()).await;
        served.map(Block::into_slice).map_err(Refused::into_error)
    }

    /// Frees a block of any pool without its layout, and returns its granted size.
    ///
    /// # Safety
    ///
    /// `block` must be a live block from a `NodePool`, of more than zero bytes.
    #[inline]
    pub unsafe fn free(&self, block: NonNull<u8>) -> usize {
        let address = block.as_ptr().expose_provenance();
        // SAFETY: the caller gives the block up, and at most one of the two calls takes it.
        unsafe {
            if let Some(size) = pool::free_cached(self.key(), address) {
                return size;
            }
            std::hint::cold_path();
            free_slowly(address)
        }
    }

    #[inline(always)]
    pub(crate) fn allocate_cached(self, size: usize, align: usize) -> Option<Block> {
        pool::allocate_cached(self.key(), size, align)
    }

    /// For a request that the fast path has declined.
    #[inline(always)]
    pub(crate) fn allocate_slowly(self, request: Request) -> Result<Block, AllocError> {
        let charged = pool::allocate_charged(self.key(), request.size, request.align);
        charged.map_or_else(|| self.serve(request.fallible()), Ok)
    }

    #[inline]
    fn serve(self, request: Request) -> Result<Block, AllocError> {
        let served = self.entry.serve(Thread::current(), request, self.chosen_when_full(), |_| {});
        served.map_err(Refused::into_error)
    }

    #[inline(always)]
    fn allocate_block(&self, layout: Layout) -> Result<Block, AllocError> {
        /// Takes no `Request`, which the fast path would have to build.
        #[inline(never)]
        fn after_miss(pool: NodePool, size: usize, align: usize) -> Result<Block, AllocError> {
            pool.allocate_slowly(Request::new(size, align))
        }
        match self.allocate_cached(layout.size(), layout.align()) {
            Some(block) => Ok(block),
            None => {
                std::hint::cold_path();
                after_miss(*self, layout.size(), layout.align())
            }
        }
    }
}

/// # Safety
///
/// `address` must be a live block, which the caller gives up.
#[inline(never)]
unsafe fn free_slowly(address: usize) -> usize {
    // SAFETY: at most one of the two calls takes the block.
    unsafe { pool::free_watched(address).unwrap_or_else(|| stack::free(LiveBlock::at(address))) }
}

// SAFETY: a pool hands out each block once until it is freed, and neither its control block nor
// memory with a live block in it is ever unmapped.
unsafe impl Allocator for NodePool {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.size() == 0 {
            return Ok(empty_block(layout));
        }
        self.allocate_block(layout).map(Block::into_slice)
    }

    #[inline]
    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.size() == 0 {
            return Ok(empty_block(layout));
        }
        self.allocate_block(layout).map(|block| block.zeroed(layout.size()).into_slice())
    }

    #[inline]
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) -> usize {
        // SAFETY: a live block of more than zero bytes is a pool's.
        if layout.size() == 0 { 0 } else { unsafe { self.free(block) } }
    }

    unsafe fn granted_size(&self, block: NonNull<u8>, layout: Layout) -> usize {
        // SAFETY: a live block of more than zero bytes is a pool's, and it is only looked at.
        if layout.size() == 0 { 0 } else { unsafe { LiveBlock::at(block.addr().get()) }.size() }
    }

    unsafe fn reallocate(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        let address = block.as_ptr().expose_provenance();
        if old.size() == 0 || new.size() == 0 || !address.is_multiple_of(new.align()) {
            // SAFETY: the caller's promise is passed on.
            return unsafe { move_block(self, block, old, new) };
        }
        let (used, size, align) = (old.size(), new.size(), new.align());
        let cached = || self.allocate_cached(size, align);
        let allocate = |request| self.serve(request);
        let replacement =
            Replacement { pool: Some(self.pool()), may_grow_elsewhere: true, allocate };
        // SAFETY: the caller holds the block, it is a pool's, and at most one of the calls takes it.
        let resized = unsafe {
            match pool::reallocate_cached(address, used, size, cached, || _ = self.free(block)) {
                Some(resized) => resized,
                None => stack::reallocate(
                    LiveBlock::at(address),
                    used,
                    Request::new(size, align).fallible(),
                    replacement,
                )?,
            }
        };
        Ok(resized.into_slice())
    }
}

/// Handles are equal if they lead to the same pool.
impl PartialEq for NodePool {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for NodePool {}

impl fmt::Debug for NodePool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodePool")
            .field("node", &self.node())
            .field("policy", &self.policy())
            .field("when_full", &self.chosen_when_full())
            .finish()
    }
}

// Users' code never runs while a pool's state is inconsistent.
impl std::panic::UnwindSafe for NodePool {}
impl std::panic::RefUnwindSafe for NodePool {}
