//! The `GlobalAlloc`.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::OsStr;
use std::marker::PhantomData;

use super::settings::Settings;
use super::{calls, pools};
use crate::pool::Thread;
use crate::stack::{self, Stats};
use crate::types::{Error, ErrorKind, NodeId, Policy};
use crate::workers;

/// A global allocator that gives each thread memory from the node that it runs on.
///
/// ```
/// use numapool::NumaAlloc;
///
/// #[global_allocator]
/// static ALLOCATOR: NumaAlloc = NumaAlloc::new();
///
/// fn main() {
///     let words = vec![0u64; 1000];
///     let live: usize = NumaAlloc::stats().iter().map(|node| node.live_bytes()).sum();
///     assert!(live + NumaAlloc::unplaced_bytes() >= size_of_val(&*words));
/// }
/// ```
///
/// Blocks of 16 MiB and more from a thread that may run on several nodes are left to first touch.
/// All values of this type share one heap, which is apart from every `ProcessState`.
#[derive(Debug)]
pub struct NumaAlloc {
    policy: Policy,
}

impl NumaAlloc {
    /// With the [preferred](Policy::Preferred) policy, unless `NUMAPOOL_POLICY` says otherwise.
    pub const fn new() -> Self {
        Self { policy: Policy::Preferred }
    }

    /// With the [strict](Policy::Strict) policy, unless `NUMAPOOL_POLICY` says otherwise. That
    /// keeps memory local on nodes that page cache fills. When a node is really full, requests
    /// spill to the nearest one with room.
    pub const fn strict() -> Self {
        Self { policy: Policy::Strict }
    }

    /// The figures of each node that has been used, in order of node.
    pub fn stats() -> Vec<Stats> {
        pools::placed().map(Stats::read).collect()
    }

    /// Live bytes that are on no particular node: very large blocks left to first touch, and
    /// everything under `numactl --interleave`.
    pub fn unplaced_bytes() -> usize {
        pools::existing_unplaced().map_or(0, |pool| Stats::read(pool).live_bytes())
    }

    /// Lowers every node's peaks to their present values.
    pub fn reset_peaks() {
        pools::placed().chain(pools::existing_unplaced()).for_each(stack::reset_peaks);
    }

    /// Gives all free memory back to the kernel, and returns how many bytes.
    pub fn trim() -> usize {
        pools::trim()
    }

    /// Says what the allocator would complain of in an environment variable, for a launcher that
    /// would rather do so once than have every process do it. Names that do not begin with
    /// `NUMAPOOL_` always pass.
    pub fn check_variable(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Result<(), Error> {
        Settings::check(name.as_ref().as_encoded_bytes(), value.as_ref().as_encoded_bytes())
            .map_err(|mistake| Error::new(ErrorKind::InvalidInput, mistake.to_string()))
    }

    /// Sends the calling thread's allocations to `node` until the guard is dropped. The thread
    /// itself stays where it is.
    pub fn allocate_on(node: impl Into<NodeId>) -> Result<NodeGuard, Error> {
        let node = workers::machine()?.require_memory(node.into())?.id();
        let thread = Thread::current();
        let before = thread.chosen_node();
        thread.choose_node(Some(node));
        Ok(NodeGuard { before, not_send: PhantomData })
    }
}

impl Default for NumaAlloc {
    fn default() -> Self {
        Self::new()
    }
}

/// Restores the thread's earlier choice of node when dropped; see [`NumaAlloc::allocate_on`].
#[derive(Debug)]
#[must_use = "allocations return to the thread's own node when the guard is dropped"]
pub struct NodeGuard {
    before: Option<NodeId>,
    not_send: PhantomData<*const ()>,
}

impl Drop for NodeGuard {
    fn drop(&mut self) {
        Thread::current().choose_node(self.before);
    }
}

// SAFETY: pools hand out each block once until it is freed, aligned and sized as asked, and
// these pools have no visitors, callbacks or waiters, so nothing below can unwind.
unsafe impl GlobalAlloc for NumaAlloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        calls::allocate(self.policy, layout.size(), layout.align())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        calls::allocate_zeroed(self.policy, layout.size(), layout.align())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, _layout: Layout) {
        // SAFETY: the caller gives up a live block.
        unsafe { calls::free(block) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let (used, align) = (layout.size(), layout.align());
        // SAFETY: the block is live and has this layout, and at most one of the two calls takes it.
        unsafe {
            calls::reallocate_cached(block, used, size, align, || calls::free(block))
                .unwrap_or_else(|| calls::reallocate(block, used, size, align))
        }
    }
}
