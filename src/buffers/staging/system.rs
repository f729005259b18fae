//! The system calls of staging pools.

use std::io;

use crate::os::{Extent, at_fork, process, sys};
use crate::types::Region;

/// Tells a process from its forked children. The id alone can repeat in a new PID namespace, and
/// the generation alone misses a raw `clone`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Origin {
    process: u32,
    generation: u32,
}

impl Origin {
    pub(super) fn here() -> Self {
        Self { process: process::id(), generation: at_fork::generation() }
    }

    pub(super) fn is_this_process(self) -> bool {
        self == Self::here()
    }
}

fn extent(region: Region) -> Extent {
    Extent { start: region.as_ptr().expose_provenance(), len: region.bytes }
}

pub(super) fn lock(region: Region) -> io::Result<()> {
    Ok(sys::lock_pages(extent(region))?)
}

pub(super) fn unlock(region: Region) {
    sys::unlock_pages(extent(region));
}

/// The advice outlasts the region, on address space that only its staging pool uses.
pub(super) fn wipe_on_fork(region: Region) -> io::Result<()> {
    Ok(sys::wipe_on_fork(region)?)
}

/// A ring's table of buffers, through its descriptor alone, which the `io-uring` crate cannot do.
#[cfg(feature = "io-uring")]
pub(super) mod buffer_table {
    use std::io;
    use std::os::fd::{AsRawFd, BorrowedFd};

    use crate::os::{Extent, sys};
    use crate::types::Region;

    pub(in super::super) fn create(ring: BorrowedFd<'_>, slots: u16) -> io::Result<()> {
        Ok(sys::create_ring_buffers(ring.as_raw_fd(), slots)?)
    }

    /// Fills a slot, or with `None` empties it.
    pub(in super::super) fn set(
        ring: BorrowedFd<'_>,
        slot: u16,
        region: Option<Region>,
    ) -> io::Result<()> {
        let buffer = region.map_or(Extent { start: 0, len: 0 }, super::extent);
        Ok(sys::set_ring_buffer(ring.as_raw_fd(), slot, buffer)?)
    }
}
