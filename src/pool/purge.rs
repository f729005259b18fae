//! Gives free memory and address space back to the kernel.

use super::page_heap::PageHeap;
use super::size_class::PAGE;
use super::span::{Edges, Span, SpanList, State};
use super::{Pool, Thread, pagemap};
use crate::os::Extent;
use crate::sub_allocator::HUGE_PAGE;
use crate::types::{KIB, MIB};

/// Smaller idle spans are not worth a system call and a broken huge page.
const LEAST_DECAYED: usize = 128 * KIB;

#[derive(Clone, Copy)]
pub(super) enum Purge {
    Everything,
    AtLeast(usize),
    /// Every span that was free for `delay` milliseconds at `now`.
    Unused {
        now: u32,
        delay: u32,
    },
    /// Spans that were free for `delay` milliseconds at `now`, as long as `keep` bytes stay.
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
            _ if whole_regions => return span.edges.enclose(Edges::REGION).then_some(extent),
            Self::Idle { .. } if span.len >= 2 * HUGE_PAGE => extent.shrunk_to(HUGE_PAGE),
            _ => extent.shrunk_to(granule),
        };
        (part.len > 0).then_some(part)
    }

    /// Takes the chosen pages out of the heap in one pass.
    fn take_from(self, heap: &mut PageHeap, whole_regions: bool) -> SpanList {
        let (least, mut wanted) = match self {
            Self::Everything | Self::Unused { .. } => (PAGE, usize::MAX),
            Self::AtLeast(bytes) => (PAGE, bytes),
            Self::Idle { keep, .. } => (LEAST_DECAYED, heap.dirty.bytes().saturating_sub(keep)),
        };
        let mut taken = SpanList::EMPTY;
        let mut cursor = heap.dirty.cursor(least);
        while wanted > 0
            && let Some(span) = cursor.next(&heap.dirty)
        {
            if let Some(part) = self.part_of(&span, heap.granule, whole_regions) {
                taken.push_back(heap.carve(&span, part).start);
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
    pub(super) fn purge(&self, thread: &Thread, purge: Purge) -> usize {
        // An annex's visitor is never called from within itself.
        if self.is_annex() && thread.is_calling_out(self) {
            return 0;
        }
        // Asking about visitors fixes their list, which an unused pool must not do.
        if self.heap.lock().dirty.bytes() == 0 {
            return 0;
        }
        let whole_regions = self.sub.is_visited();
        let mut heap = self.heap.lock();
        let taken = purge.take_from(&mut heap, whole_regions);
        if taken.first().is_none() {
            return 0;
        }
        self.begin_transit(&mut heap);
        drop(heap);

        let mut purged = 0;
        for mut span in taken.iter().map(Span::at) {
            let extent = span.extent();
            // SAFETY: the span was free and is taken until it is inserted below. It is whole
            // granules, or one whole region where there are visitors.
            let decommit = || unsafe { self.sub.decommit(extent) };
            span.state = State::Dirty;
            span.nonzero = span.len;
            if thread.call_out(self, decommit) {
                forget_inner_records(&span);
                span.state = State::Retained;
                span.edges = span.edges.without(Edges::REGION);
                purged += span.len;
            }
            self.heap.lock().insert(span);
        }
        self.review_medium_budget();
        self.end_transits(&mut self.heap.lock(), 1);
        // The visitor may have freed a block or closed the pool, and no later call need come.
        if purged > 0 && self.is_annex() && self.is_closed() {
            purged += self.decommit_idle(thread);
            self.release_reservations();
        }
        purged
    }

    /// Unmaps the reservations that hold nothing, and returns whether there were any.
    pub(super) fn release_reservations(&self) -> bool {
        let mut released = false;
        loop {
            let Some(unused) = self.heap.lock().take_unused_reservation() else { return released };
            // Before the unmapping, after which the addresses may be another pool's.
            pagemap::forget(unused.extent());
            // SAFETY: a whole reservation that was retained, and that the heap no longer has.
            if !unsafe { self.sub.release(unused.extent()) } {
                self.heap.lock().insert(Span::reservation(unused.extent()));
                return released;
            }
            released = true;
        }
    }

    /// Spans that went retained piece by piece have left the records between the pieces behind.
    pub(super) fn forget_retained_records(&self) {
        // Locked throughout, so that no span is claimed while its records are zeroed.
        for span in self.heap.lock().retained.largest_first(MIB) {
            forget_inner_records(&span);
        }
    }

    /// Decommits every free span, and returns how many bytes.
    pub(crate) fn decommit_idle(&self, thread: &Thread) -> usize {
        self.purge(thread, Purge::Everything)
    }

    /// Gives back free memory and address space, and returns whether there was any.
    pub(super) fn release_idle(&self, thread: &Thread) -> bool {
        (self.decommit_idle(thread) > 0) | self.release_reservations()
    }
}
