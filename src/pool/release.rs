//! Gives free memory back on demand: on a trim, on closing, and after certain frees.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::purge::Purge;
use super::{Pool, Role, Thread, now_millis};
use crate::sub_allocator::ALWAYS_MAPPED;

/// Relaxed, both: they only guide how much is given back.
static IDLE_FLOOR: AtomicUsize = AtomicUsize::new(0);
static FLOOR_HOLDS_FOR_ALL_SIZES: AtomicBool = AtomicBool::new(false);

/// Has each pool keep this much free memory unless it is trimmed or needed, as glibc's
/// `M_TRIM_THRESHOLD` does. Real-time programs fault a heap in once, and count on that.
pub(crate) fn set_idle_floor(bytes: usize) {
    IDLE_FLOOR.store(bytes, Relaxed);
}

/// As glibc's `M_MMAP_MAX` of zero. Without that, glibc unmaps huge blocks whatever the floor.
pub(crate) fn hold_floor_for_all_sizes(holds: bool) {
    FLOOR_HOLDS_FOR_ALL_SIZES.store(holds, Relaxed);
}

/// As far as blocks of `size` are concerned.
pub(crate) fn idle_floor(size: usize) -> usize {
    let holds = size < ALWAYS_MAPPED || FLOOR_HOLDS_FOR_ALL_SIZES.load(Relaxed);
    if holds { IDLE_FLOOR.load(Relaxed) } else { 0 }
}

impl Pool {
    /// The free memory that the program has asked this pool to keep, when a block of `size` is
    /// taken or freed.
    pub(super) fn idle_bytes_to_keep(&self, size: usize) -> usize {
        self.idle_delay.map_or(usize::MAX, |_| idle_floor(size))
    }

    /// After the free of a block that glibc would have unmapped. Where address space is scarce, the
    /// program may need that back too.
    #[cold]
    pub(super) fn release_vast_block(&'static self, thread: &Thread, size: usize) {
        if self.source.takes_visitors() || self.idle_bytes_to_keep(size) >= size {
            return;
        }
        if self.source.is_space_scarce() {
            self.purge(thread, Purge::AtLeast(size));
            self.release_reservations();
        } else if self.role != Role::FirstTouch
            && !self.heap.lock().footprint.keeps(size, now_millis())
        {
            self.purge(thread, Purge::AtLeast(size));
        }
    }

    /// `is_visited` seals the list of visitors, so a pool that holds nothing yet is not asked.
    pub(crate) fn may_have_visitors(&self) -> bool {
        self.source.takes_visitors() && (self.source.committed() == 0 || self.source.is_visited())
    }

    /// Gives all free memory back to the kernel, and returns how many bytes.
    pub(crate) fn trim(&'static self) -> usize {
        let thread = Thread::current();
        self.empty_caches(thread);
        self.close_orphans(usize::MAX);
        let purged = self.purge(thread, Purge::Everything);
        self.release_reservations();
        self.forget_retained_records();
        self.wake_waiters();
        purged
    }

    /// From now on allocation fails, and memory goes back to the kernel as soon as it is free.
    pub(crate) fn close(&'static self) {
        self.closed.store(true, Relaxed);
        self.trim();
    }

    /// After a free, for a pool that should keep no idle memory.
    #[inline]
    pub(crate) fn release_unwanted(&'static self, thread: &Thread) {
        if self.is_closed() {
            self.release_idle(thread);
        } else if self.budget().is_over_limit() {
            self.purge(thread, Purge::Everything);
        }
    }

    /// Gives up the regions that have been free for `millis`, and returns whether there were any.
    pub(crate) fn yield_regions(&'static self, thread: &Thread, millis: u32) -> bool {
        let has_yielded =
            self.purge(thread, Purge::Unused { now: now_millis(), delay: millis }) > 0;
        if has_yielded {
            self.wake_waiters();
        }
        has_yielded
    }
}
