//! The handle through which users allocate on a node.

use std::alloc::Layout;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Weak;
use std::sync::atomic::AtomicU64;

use super::WhenFull;
use super::slots::Registry;
use crate::pool::{self, Block, Key, Layer, LiveBlock, Pool, Request, Resized, SMALL_MAX};
use crate::stack::{self, Retry, Stats, Tracking, Watch};
use crate::trace::Logging;
use crate::types::{AllocError, Allocator, NodeId, Policy, empty_block, move_block};

pub(super) type Stack = Retry<Watch<Logging<Tracking<&'static Pool>>>>;

/// What a handle points to. It outlives its `ProcessState`.
pub(super) struct Entry {
    pub(super) stack: Stack,
    pub(super) registry: Weak<Registry>,
    /// When the node last refused a request that then spilled, in coarse milliseconds.
    pub(super) last_spill: AtomicU64,
}

/// One node's pool, with tracking and retry. Get one from a [`ProcessState`].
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
    pub(super) entry: &'static Entry,
    /// The pool's key, and above it a `WhenFull`. In two words a handle travels in registers.
    packed: u64,
}

impl NodePool {
    pub(super) fn new(entry: &'static Entry, when_full: WhenFull) -> Self {
        let key = entry.stack.pool().key().to_bits();
        Self { entry, packed: u64::from(when_full.pack()) << 32 | u64::from(key) }
    }

    #[inline(always)]
    fn key(self) -> Key {
        // SAFETY: `new` put a pool's key there.
        unsafe { Key::from_bits(self.packed as u32) }
    }

    #[inline]
    pub(super) fn chosen_when_full(self) -> WhenFull {
        WhenFull::unpack((self.packed >> 32) as u32)
    }

    #[inline(always)]
    pub(super) fn stack(self) -> &'static Stack {
        &self.entry.stack
    }

    pub(crate) fn pool(&self) -> &'static Pool {
        self.stack().pool()
    }

    /// The node that this pool's memory is on.
    pub fn node(&self) -> NodeId {
        self.pool().node()
    }

    /// The policy in force: [`Policy::FirstTouch`] where `mbind` is denied, whatever was asked for.
    pub fn policy(&self) -> Policy {
        self.pool().sub_allocator().policy().unwrap_or(Policy::FirstTouch)
    }

    /// A handle to the same pool whose requests do something else when there is no room. This is
    /// how one call gets its own deadline.
    #[must_use]
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self::new(self.entry, when_full)
    }

    /// The node's watermarks and counters.
    pub fn stats(&self) -> Stats {
        Stats::read(self.pool())
    }

    /// Lowers the peaks of live and held bytes to their present values.
    pub fn reset_peaks(&self) {
        stack::reset_peaks(self.pool());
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
        let request = Request::new(layout.size(), layout.align());
        self.allocate_or_suspend(request).await.map(Block::into_slice)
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
            if !self.stack().has_waiters()
                && let Some(size) = pool::free_cached::<Stack>(self.key(), address)
            {
                return size;
            }
            std::hint::cold_path();
            pool::free(address)
        }
    }

    #[inline(always)]
    fn allocate_block(&self, layout: Layout) -> Result<Block, AllocError> {
        match pool::allocate_cached::<Stack>(self.key(), layout.size(), layout.align()) {
            Some(block) => Ok(block),
            None => {
                std::hint::cold_path();
                self.allocate_or_sleep(layout.size(), layout.align())
            }
        }
    }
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
        // SAFETY: the caller holds the block, and it is a pool's.
        let mut live = unsafe { LiveBlock::at(address) };
        // The caller's pointer may reach only as far as the old size did.
        let in_place = |size| {
            let whole = std::ptr::with_exposed_provenance_mut(address);
            NonNull::slice_from_raw_parts(NonNull::new(whole).unwrap_or(block), size)
        };
        let request = Request::new(new.size(), new.align());
        let moved = match pool::resize(&mut live, new.size(), new.align()) {
            Resized::InPlace => return Ok(in_place(live.size())),
            Resized::Into(idle) => idle,
            // A shrink never waits or fails: without a smaller block at hand, the old one will do.
            Resized::No if new.size() <= live.size() => match self.allocate_if_easy(request) {
                Some(smaller) => smaller,
                None => return Ok(in_place(live.size())),
            },
            Resized::No if new.size() <= SMALL_MAX => self.allocate_block(new)?,
            Resized::No => self.settle(request.growing())?,
        };
        // SAFETY: both blocks are live, and each covers the shorter layout.
        unsafe {
            block.as_ptr().copy_to_nonoverlapping(moved.as_ptr(), old.size().min(new.size()));
            self.free(block);
        }
        Ok(moved.into_slice())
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
