//! The global heap as Rust's `GlobalAlloc`.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::OsStr;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{self, Settings, Watermarks, WhenFull};
use crate::pool::{self, Block, LiveBlock, Request, Thread};
use crate::registry::global;
use crate::stack::tracking;
use crate::stats::Stats;
use crate::types::{AllocError, Amount, Error, ErrorKind, NodeId, Policy, Pressure};
use crate::workers;

/// A global allocator that gives each thread memory from the node that it runs on.
///
/// ```
/// use numapool::{Amount, NumaAlloc, WhenFull};
///
/// #[global_allocator]
/// static ALLOCATOR: NumaAlloc =
///     NumaAlloc::new().limit(Amount::Bytes(256 << 20)).when_full(WhenFull::Fail);
///
/// fn main() {
///     let words = vec![0u64; 1000];
///     let live: usize = NumaAlloc::stats().iter().map(|node| node.live_bytes()).sum();
///     assert!(live + NumaAlloc::unplaced_bytes() >= size_of_val(&*words));
///
///     assert!(Vec::<u8>::new().try_reserve(300 << 20).is_err());
///     println!("{}", NumaAlloc::last_refusal().unwrap());
/// }
/// ```
///
/// Blocks of 16 MiB and more from a thread that may run on several nodes are left to first touch.
/// All values of this type share one heap, which takes its settings from the value that makes the
/// first allocation. Each setting's `NUMAPOOL_*` variable overrides it. The heap and each
/// `ProcessState` have limits of their own; [`Snapshot::node_total`](crate::Snapshot::node_total)
/// adds up their figures.
#[derive(Debug)]
pub struct NumaAlloc {
    settings: Settings,
}

/// Panics, which in a `static` is an error at compile time.
const fn checked(amount: Amount) -> Amount {
    if let Amount::Share(share) = amount {
        assert!(0.0 <= share && share <= 1.0, "a share must be from 0.0 to 1.0");
    }
    amount
}

const fn checked_limit(limit: Amount) -> Option<Amount> {
    assert!(!matches!(limit, Amount::Bytes(1..8192)), "a limit under 8 KiB holds no block");
    Some(checked(limit))
}

impl NumaAlloc {
    /// With the [preferred](Policy::Preferred) policy and no limit.
    pub const fn new() -> Self {
        Self { settings: Settings::GLOBAL_HEAP }
    }

    /// With the [strict](Policy::Strict) policy, which keeps memory local on nodes that page cache
    /// fills, and notices when a node or a cgroup is really full.
    pub const fn strict() -> Self {
        Self::new().policy(Policy::Strict)
    }

    /// How pages get onto a node. `NUMAPOOL_POLICY`.
    #[must_use]
    pub const fn policy(mut self, policy: Policy) -> Self {
        self.settings.pool.policy = policy;
        self
    }

    /// The most that the heap may hold for each node: bytes, or a share of that node's memory.
    /// Memory that is left to first touch counts against the node of the thread that asked for it.
    /// `NUMAPOOL_LIMIT`.
    ///
    /// # Panics
    ///
    /// If it is from 1 byte to under 8 KiB, or a share outside 0.0 to 1.0.
    #[must_use]
    pub const fn limit(mut self, limit: Amount) -> Self {
        self.settings.pool.limit = checked_limit(limit);
        self
    }

    /// One node's own limit, in place of the [general one](Self::limit). `NUMAPOOL_LIMIT`.
    ///
    /// # Panics
    ///
    /// As `limit`, and on the 33rd call.
    #[must_use]
    pub const fn node_limit(mut self, node: u32, limit: Amount) -> Self {
        let is_added = self.settings.node_limits.add(node, node, checked_limit(limit));
        assert!(is_added, "at most 32 nodes can have their own limit; use NumaAlloc::set_limit");
        self
    }

    /// What a request does when its node is at its limit, or under the strict policy is really
    /// full. By default it spills, except under [`Policy::Bind`]. `NUMAPOOL_WHEN_FULL`.
    ///
    /// A refusal is a null pointer. `try_reserve` and its like return an error for that, and all
    /// other Rust code aborts.
    #[must_use]
    pub const fn when_full(mut self, when_full: WhenFull) -> Self {
        self.settings.choose_when_full(when_full);
        self
    }

    /// The live bytes at which [pressure callbacks](Self::on_pressure) run, as in
    /// [`PoolConfig::watermarks`](crate::PoolConfig::watermarks).
    ///
    /// # Panics
    ///
    /// If either is a share outside 0.0 to 1.0.
    #[must_use]
    pub const fn watermarks(mut self, low: Amount, high: Amount) -> Self {
        self.settings.pool.watermarks = Watermarks { low: checked(low), high: checked(high) };
        self
    }

    /// Whether to ask for transparent huge pages. On by default. `NUMAPOOL_HUGE_PAGES`.
    #[must_use]
    pub const fn huge_pages(mut self, huge_pages: bool) -> Self {
        self.settings.pool.huge_pages = huge_pages;
        self
    }

    /// How long free memory is kept: one second by default, and with `Duration::MAX` until a trim.
    /// `NUMAPOOL_RELEASE_IDLE_MS`.
    #[must_use]
    pub const fn release_idle_after(mut self, delay: Duration) -> Self {
        self.settings.pool.idle_delay = delay;
        self
    }

    /// Whether to start a thread that gives idle memory back, as for
    /// [`PoolConfig::background`](crate::PoolConfig::background). `NUMAPOOL_BACKGROUND`.
    #[must_use]
    pub const fn background(mut self, background: bool) -> Self {
        self.settings.pool.background = background;
        self
    }

    /// Changes a node's limit while the program runs, as
    /// [`ProcessState::set_limit`](crate::ProcessState::set_limit) does.
    pub fn set_limit(node: impl Into<NodeId>, limit: Option<Amount>) -> Result<(), Error> {
        global::set_limit(node.into(), limit)
    }

    /// Adds a callback for when a node crosses a [watermark](Self::watermarks), and for each time a
    /// request is about to wait, spill or fail. It stays for the life of the process.
    ///
    /// It runs inside whichever allocation or free caused it, so it must take the program's locks
    /// with `try_lock`, and must not print through a stream that its caller may be using. A panic
    /// in it is caught. While one runs, no other is called on that thread.
    ///
    /// It may allocate and free. So that it can on a full node, other requests stop a sixteenth
    /// short of the limit, or 16 MiB if that is less, once there is a callback.
    pub fn on_pressure(callback: impl Fn(Pressure) + Send + Sync + 'static) {
        global::on_pressure(Arc::new(callback));
    }

    /// The latest request that was refused on any thread, with its cause, node and figures.
    pub fn last_refusal() -> Option<AllocError> {
        global::last_refusal(None)
    }

    /// The figures of each node that has been used, in order of node.
    pub fn stats() -> Vec<Stats> {
        global::stats().collect()
    }

    /// Live bytes that are on no particular node: very large blocks left to first touch, and
    /// everything under `numactl --interleave`.
    pub fn unplaced_bytes() -> usize {
        global::unplaced_stats().map_or(0, |stats| stats.live_bytes())
    }

    /// Lowers every node's peaks to their present values.
    pub fn reset_peaks() {
        global::meters().for_each(tracking::reset_peaks);
    }

    /// Gives all free memory back to the kernel, and returns how many bytes.
    pub fn trim() -> usize {
        global::trim()
    }

    /// Says what the allocator would complain of in an environment variable, for a launcher that
    /// would rather do so once than have every process do it. Names that do not begin with
    /// `NUMAPOOL_` always pass.
    pub fn check_variable(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Result<(), Error> {
        config::check_variable(name.as_ref().as_encoded_bytes(), value.as_ref().as_encoded_bytes())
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

#[inline(always)]
fn or_null(block: Option<Block>) -> *mut u8 {
    block.map_or(ptr::null_mut(), |block| block.as_ptr())
}

#[cold]
#[inline(never)]
fn allocate_slowly(size: usize, align: usize, settings: &Settings) -> *mut u8 {
    #[inline(never)]
    extern "C" fn from_pool(size: usize, align: usize, settings: &Settings) -> *mut u8 {
        or_null(global::allocate(settings, Request::new(size, align)))
    }
    let slowly = move |size, align| from_pool(size, align, settings);
    pool::allocate_after_miss::<false, _>(size, align, |block| block.as_ptr(), slowly)
}

#[inline(never)]
fn allocate_for_zeroing(size: usize, align: usize, settings: &Settings) -> Option<Block> {
    pool::allocate_default_charged(size, align)
        .or_else(|| global::allocate(settings, Request::new(size, align).zeroed()))
}

/// # Safety
///
/// `address` must be a live block, which the caller gives up.
#[cold]
#[inline(never)]
unsafe fn free_slowly(address: usize, declined: pool::Declined) {
    #[inline(never)]
    unsafe fn watched(address: usize) {
        // SAFETY: the block is still live, and at most one of the two calls takes it.
        unsafe { pool::free_watched(address).map_or_else(|| to_pool(address), drop) }
    }
    #[inline(never)]
    unsafe fn to_pool(address: usize) {
        // SAFETY: the fast paths have declined the block, so it is still live.
        global::free(unsafe { LiveBlock::at(address) });
    }
    // SAFETY: the block is still live, and at most one of the calls takes it.
    unsafe {
        if declined.is_plain() {
            if !declined.free_cached(address) {
                to_pool(address);
            }
        } else if !(declined.is_watched() && declined.free_usually_charged(address)) {
            watched(address);
        }
    }
}

/// # Safety
///
/// As for `GlobalAlloc::realloc`.
#[inline(never)]
unsafe fn reallocate_slowly(address: usize, used: usize, size: usize, align: usize) -> *mut u8 {
    // SAFETY: the caller holds the block, and at most one of the two calls takes it.
    or_null(unsafe {
        pool::reallocate_default_charged(address, used, size, align, || free(address))
            .or_else(|| global::reallocate(LiveBlock::at(address), used, size, align))
    })
}

/// # Safety
///
/// `address` must be a live block, which the caller gives up.
#[inline(always)]
unsafe fn free(address: usize) {
    // SAFETY: at most one of the two calls takes the block.
    unsafe {
        if let Err(declined) = pool::free_default_cached(address) {
            free_slowly(address, declined);
        }
    }
}

// SAFETY: pools hand out each block once until it is freed, aligned and sized as asked. Nothing
// below unwinds, since a callback's panic is caught.
unsafe impl GlobalAlloc for NumaAlloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match pool::allocate_default_cached(layout.size(), layout.align()) {
            Some(block) => block.as_ptr(),
            None => allocate_slowly(layout.size(), layout.align(), &self.settings),
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        let block = pool::allocate_default_cached(size, align)
            .or_else(|| allocate_for_zeroing(size, align, &self.settings));
        or_null(block.map(|block| block.zeroed(size)))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, _layout: Layout) {
        // SAFETY: the caller gives up a live block.
        unsafe { free(block.expose_provenance()) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let (address, used, align) = (block.expose_provenance(), layout.size(), layout.align());
        let cached = || pool::allocate_default_cached(size, align);
        // SAFETY: the block is live and has this layout, and at most one of the two calls takes it.
        unsafe {
            match pool::reallocate_cached(address, used, size, cached, || {
                self.dealloc(block, layout)
            }) {
                Some(resized) => resized.as_ptr(),
                None => reallocate_slowly(address, used, size, align),
            }
        }
    }
}
