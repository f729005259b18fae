//! Gives free memory and address space back to the kernel.

use super::page_heap::{PageHeap, Withdrawals};
use super::size_class::PAGE;
use super::span::{Edges, Span, State};
use super::{Pool, Thread, pagemap};
use crate::os::Extent;
use crate::sub_allocator::{ALWAYS_MAPPED, HUGE_PAGE};
use crate::types::{KIB, MIB};

/// Smaller idle spans are not worth a system call and a broken huge page.
const LEAST_DECAYED: usize = 128 * KIB;

#[derive(Clone, Copy)]
pub(crate) enum Purge {
    Everything,
    AtLeast(usize),
    /// As `AtLeast`, but spares the span that ends where a `claim` starts.
    Beside {
        bytes: usize,
        claim: usize,
    },
    /// Every span that was free for `delay` milliseconds at `now`.
    Unused {
        now: u32,
        delay: u32,
    },
    /// Spans that were free for `delay` milliseconds at `now`, until at most `keep` bytes are left.
    Idle {
        now: u32,
        delay: u32,
        keep: usize,
    },
}

impl Purge {
    fn part_of(self, span: &Span, granule: usize, whole_regions: bool) -> Option<Extent> {
        let extent = span.extent();
        let part = match self {
            // Signed, because a span freed since `now` was read is younger than zero.
            Self::Idle { now, delay, .. } | Self::Unused { now, delay }
                if (now.wrapping_sub(span.freed_at) as i32) < delay as i32 =>
            {
                return None;
            }
            Self::Beside { claim, .. } if span.end() == claim => return None,
            _ if whole_regions => return span.edges.enclose(Edges::REGION).then_some(extent),
            Self::Idle { .. } if span.len >= 2 * HUGE_PAGE => extent.shrunk_to(HUGE_PAGE),
            _ => extent.shrunk_to(granule),
        };
        (part.len > 0).then_some(part)
    }

    /// Takes the chosen pages out of the heap in one pass.
    fn take_from(self, heap: &mut PageHeap, whole_regions: bool) -> Withdrawals {
        let (least, mut wanted) = match self {
            Self::Everything | Self::Unused { .. } => (PAGE, usize::MAX),
            Self::AtLeast(bytes) | Self::Beside { bytes, .. } => (PAGE, bytes),
            Self::Idle { keep, .. } => (LEAST_DECAYED, heap.dirty.bytes().saturating_sub(keep)),
        };
        let mut taken = Withdrawals::NONE;
        let mut cursor = heap.dirty.cursor(least);
        while wanted > 0
            && let Some(span) = cursor.next(&heap.dirty)
        {
            if let Some(part) = self.part_of(&span, heap.granule, whole_regions) {
                if matches!(self, Self::Idle { .. }) && span.len >= ALWAYS_MAPPED {
                    heap.footprint.forget_vast_blocks();
                }
                taken.push(heap.withdraw(&span, part));
                wanted = wanted.saturating_sub(part.len);
            }
        }
        taken
    }
}

fn forget_inner_records(span: &Span) {
    pagemap::forget(Extent::between(span.start + PAGE, span.end() - PAGE));
}

impl Pool {
    /// Decommits free spans, and returns how many bytes.
    pub(crate) fn purge(&'static self, thread: &Thread, purge: Purge) -> usize {
        // A staging pool's visitor is never called from within itself.
        if self.is_staging() && thread.is_calling_out(self) {
            return 0;
        }
        // `is_visited` seals the list of visitors, and an unused pool must still accept more.
        if self.dirty_bytes() == 0 {
            return 0;
        }
        let whole_regions = self.source.is_visited();
        // Otherwise a child that is forked meanwhile would lose the spans and stay charged for them.
        // Visitors must run with no lock held.
        let fork_held_off = (!whole_regions).then(|| self.purging.lock());
        let mut heap = self.heap.lock();
        let taken = purge.take_from(&mut heap, whole_regions);
        if taken.is_empty() {
            return 0;
        }
        self.budget().begin_transit();
        drop(heap);
        let mut purged = 0;
        for withdrawn in taken.into_iter() {
            let pages = withdrawn.pages(self.source.kernel());
            if self.source.likes_huge_pages() && self.source.is_worth_a_mapping(pages.extent()) {
                withdrawn.forbid_huge_pages(self.source.kernel());
            }
            let is_gone = thread.call_out(self, || self.source.decommit(pages));
            let mut span = withdrawn.into_span();
            (span.state, span.nonzero) = (State::Dirty, span.len);
            if is_gone {
                forget_inner_records(&span);
                span.state = State::Retained;
                span.edges = span.edges.without(Edges::REGION);
                purged += span.len;
            }
            self.heap.lock().insert(span);
        }
        self.review_medium_budget();
        self.budget().end_transits(1);
        drop(fork_held_off);
        // The visitor may have freed a block or closed the pool, and no later call need come.
        if purged > 0 && self.is_staging() && self.is_closed() {
            purged += self.purge(thread, Purge::Everything);
            self.release_reservations();
        }
        purged
    }

    /// Unmaps the reservations that hold nothing, and returns whether there were any.
    pub(super) fn release_reservations(&'static self) -> bool {
        let mut released = false;
        loop {
            let Some(unused) = self.heap.lock().take_unused_reservation() else { return released };
            let extent = unused.span().extent();
            // Before the unmapping, after which the addresses may be anyone's.
            pagemap::forget(extent);
            pagemap::set_owner(extent, None);
            if unused.unmap(self.source.kernel()).is_err() {
                pagemap::set_owner(extent, Some(self));
                self.heap.lock().insert(Span::reservation(extent));
                return released;
            }
            self.heap.lock().reserved -= extent.len;
            released = true;
        }
    }

    /// Discards the pagemap's pages inside retained spans, which each purge alone was too small for.
    pub(super) fn forget_retained_records(&self) {
        // Locked throughout, so that no span is claimed while its records are zeroed.
        for span in self.heap.lock().retained.largest_first(MIB) {
            forget_inner_records(&span);
        }
    }

    /// Gives back all free memory and address space, and returns whether there was any.
    pub(crate) fn release_idle(&'static self, thread: &Thread) -> bool {
        (self.purge(thread, Purge::Everything) > 0) | self.release_reservations()
    }
}
