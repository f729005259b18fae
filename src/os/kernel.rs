//! The seam between the allocator and the kernel: the one thing that tests fake.

use std::ffi::CStr;

use super::{Errno, NodeMask};
use crate::types::NodeId;

/// Every kernel's base page divides this.
pub(crate) const LARGEST_PAGE: usize =
    if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };

/// A range of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) start: usize,
    pub(crate) len: usize,
}

impl Extent {
    pub(crate) fn between(start: usize, end: usize) -> Self {
        Self { start, len: end.saturating_sub(start) }
    }

    pub(crate) fn end(self) -> usize {
        self.start + self.len
    }

    pub(crate) fn as_ptr(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }

    /// The whole `unit`s inside, for calls that would round outwards onto a neighbour.
    pub(crate) fn shrunk_to(self, unit: usize) -> Self {
        Self::between(self.start.next_multiple_of(unit), self.end() / unit * unit)
    }

    /// Consecutive pieces that end on multiples of `unit`.
    pub(crate) fn pieces(self, unit: usize) -> impl Iterator<Item = Self> {
        let mut start = self.start;
        std::iter::from_fn(move || {
            let piece = Self::between(start, self.end().min((start / unit + 1) * unit));
            start += piece.len;
            (piece.len > 0).then_some(piece)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Address space only: never charged, and never populated by `mlockall`.
    None,
    ReadWrite,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Binding<'a> {
    /// Leaves each page to the policy of the thread that first touches it.
    Unbound,
    Prefer(NodeId),
    Bind(NodeId),
    /// Prefer the node, and never leave the set.
    PreferWithin(NodeId, &'a NodeMask),
    Interleave(&'a NodeMask),
}

/// What `mbind` does about pages that exist already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Existing {
    Ignore,
    /// `EIO` if any is on another node.
    Verify,
    /// Move those on another node; `EIO` if any cannot be moved.
    Move,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Advice {
    HugePages,
    NoHugePages,
    Populate,
    Discard,
    /// As `Discard`, for memory under `mlockall`. Linux 5.18 and later.
    DiscardLocked,
}

/// The calls that place memory and the files that describe it.
///
/// # Safety
///
/// Both ways to map must return fresh, zeroed, page-aligned memory, a successful discard of what
/// `map` gave must leave zeros, and no call may touch memory outside the extent it is given.
pub(crate) unsafe trait Kernel: Sync {
    fn page_size(&self) -> usize;

    /// What makes address space scarce, if anything does: `RLIMIT_AS`, `RLIMIT_DATA` or strict
    /// overcommit.
    fn address_space_limit(&self) -> Option<usize>;

    /// Passes a file's contents to `sink`, a piece at a time.
    fn read(&self, path: &CStr, sink: &mut dyn FnMut(&[u8])) -> Result<(), Errno>;

    /// Passes the name of each directory inside `path` to `found`, without `.` and `..`.
    fn subdirectories(&self, path: &CStr, found: &mut dyn FnMut(&[u8])) -> Result<(), Errno>;

    /// Maps private anonymous memory.
    fn map(&self, bytes: usize, access: Access) -> Result<Extent, Errno>;

    /// Reserves hugetlb pages of the default size, and maps them with [`Access::None`]. Touching
    /// one raises SIGBUS if it cannot be had after all, so they must be populated first.
    fn map_hugetlb(&self, bytes: usize) -> Result<Extent, Errno>;

    /// Sets the placement of an extent. Contents never change.
    fn bind(&self, extent: Extent, binding: Binding<'_>, existing: Existing) -> Result<(), Errno>;

    /// # Safety
    ///
    /// The caller must own the extent, and nothing may use it afterwards.
    unsafe fn unmap(&self, extent: Extent) -> Result<(), Errno>;

    /// # Safety
    ///
    /// The extent must come from `map` or `map_hugetlb`.
    unsafe fn make_writable(&self, extent: Extent) -> Result<(), Errno>;

    /// # Safety
    ///
    /// The extent must come from `map` or `map_hugetlb` and be whole pages. For a discard, nothing
    /// may rely on its contents.
    unsafe fn advise(&self, extent: Extent, advice: Advice) -> Result<(), Errno>;

    /// Maps new address space without access over the extent. Unlike a discard, that ends its charge
    /// under strict overcommit and `RLIMIT_DATA`, and its binding and advice too.
    ///
    /// # Safety
    ///
    /// As for a discard through [`advise`](Self::advise).
    unsafe fn reset(&self, extent: Extent) -> Result<(), Errno>;

    /// Gives pages back to the kernel, after which they read as zero.
    ///
    /// # Safety
    ///
    /// As for a discard through [`advise`](Self::advise).
    unsafe fn discard(&self, extent: Extent) -> Result<(), Errno> {
        // SAFETY: the caller gives up the contents, whichever advice takes them.
        unsafe {
            match self.advise(extent, Advice::Discard) {
                Err(Errno::EINVAL) => self.advise(extent, Advice::DiscardLocked),
                outcome => outcome,
            }
        }
    }
}
