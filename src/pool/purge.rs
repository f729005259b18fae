//! Gives free memory and address space back to the kernel.

use super::page_heap::{PageHeap, Withdrawals};
use super::pagemap::Tag;
use super::size_class::PAGE;
use super::span::{Edges, Span, State};
use super::{Pool, Thread, now_millis, pagemap};
use crate::os::{Extent, Kernel, Linux};
use crate::sub_allocator::{ALWAYS_MAPPED, HUGE_PAGE};
use crate::types::{KIB, MIB};

/// Smaller idle spans are not worth a system call and a broken huge page.
const LEAST_DECAYED: usize = 128 * KIB;

/// On small pages, the kernel takes about half a millisecond to free this much.
const MOST_DECAYED: usize = 4 * MIB;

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
    /// One piece of a span that was free for `delay` milliseconds at `now`, unless no more than
    /// `least_kept` is free, or a sixteenth of what is in use.
    Idle {
        now: u32,
        delay: u32,
        least_kept: usize,
    },
}

/// Signed, because a span freed since `now` was read is younger than zero.
fn has_idled(span: &Span, now: u32, delay: u32) -> bool {
    now.wrapping_sub(span.freed_at) as i32 >= delay as i32
}

impl Purge {
    fn part_of(self, span: &Span, granule: usize, whole_regions: bool) -> Option<Extent> {
        let extent = span.extent();
        let part = match self {
            Self::Unused { now, delay } if !has_idled(span, now, delay) => return None,
            Self::Beside { claim, .. } if span.end() == claim => return None,
            _ if whole_regions => return span.edges.enclose(Edges::REGION).then_some(extent),
            Self::Idle { .. } if span.len >= 2 * HUGE_PAGE => {
                let whole = extent.shrunk_to(HUGE_PAGE);
                Extent::between(whole.end() - whole.len.min(MOST_DECAYED), whole.end())
            }
            _ => extent.shrunk_to(granule),
        };
        (part.len > 0).then_some(part)
    }

    /// The spans that decay may take once they are old enough. A list's oldest is at its back, but for
    /// what is left of one that has just been cut, so only the ends are looked at.
    fn decaying(self, heap: &PageHeap, committed: usize) -> impl Iterator<Item = (Span, Extent)> {
        let (dirty, granule) = (heap.dirty.bytes(), heap.granule);
        let has_too_much = matches!(self, Self::Idle { least_kept, .. }
if dirty > least_kept.max(committed.saturating_sub(dirty) / 16));
        let spans =
            has_too_much.then(|| heap.dirty.ends_of_lists(LEAST_DECAYED)).into_iter().flatten();
        spans.filter_map(move |span| Some((span, self.part_of(&span, granule, false)?)))
    }

    /// Takes the chosen pages out of the heap in one pass.
    fn take_from(self, heap: &mut PageHeap, committed: usize, whole_regions: bool) -> Withdrawals {
        let mut taken = Withdrawals::NONE;
        let mut wanted = match self {
            Self::Everything | Self::Unused { .. } => usize::MAX,
            Self::AtLeast(bytes) | Self::Beside { bytes, .. } => bytes,
            Self::Idle { now, delay, .. } => {
                let oldest = self.decaying(heap, committed).find(|it| has_idled(&it.0, now, delay));
                if let Some((span, part)) = oldest.filter(|_| !whole_regions) {
                    if span.len >= ALWAYS_MAPPED {
                        heap.footprint.forget_vast_blocks();
                    }
                    taken.push(heap.withdraw(&span, part));
                }
                return taken;
            }
        };
        let mut cursor = heap.dirty.cursor(PAGE);
        while wanted > 0
            && let Some(span) = cursor.next(&heap.dirty)
        {
            if let Some(part) = self.part_of(&span, heap.granule, whole_regions) {
                taken.push(heap.withdraw(&span, part));
                wanted = wanted.saturating_sub(part.len);
            }
        }
        taken
    }
}

/// The pages between a span's own two records.
fn inside(span: &Span) -> Extent {
    Extent::between(span.start + PAGE, span.end() - PAGE)
}

/// Discards the pages of the pagemap that `piece` shared with the neighbours that it has joined in
/// `retained`. The heap must be locked, so that none of it is claimed meanwhile.
fn forget_seams(piece: &Span, retained: &Span) {
    // What a page of the pagemap's tags, its smallest entries, covers.
    let tags_span = Linux.page_size() / size_of::<Tag>() * PAGE;
    let inside = inside(retained);
    for seam in
        [piece.start, piece.end()].into_iter().filter(|&it| inside.start < it && it < inside.end())
    {
        let start = (seam - PAGE) / tags_span * tags_span;
        let end = (seam + PAGE).next_multiple_of(tags_span);
        pagemap::forget(Extent::between(start.max(inside.start), end.min(inside.end())));
    }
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
        let is_decay = matches!(purge, Purge::Idle { .. });
        let fork_held_off = match (whole_regions, is_decay) {
            (true, _) => None,
            (false, false) => Some(self.purging.lock()),
            (false, true) => match self.purging.try_lock() {
                None => return 0,
                held => held,
            },
        };
        let mut heap = self.heap.lock();
        let taken = purge.take_from(&mut heap, self.source.committed(), whole_regions);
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
                pagemap::forget(inside(&span));
                span.state = State::Retained;
                span.edges = span.edges.without(Edges::REGION);
                purged += span.len;
            } else {
                // So that decay goes on to other spans.
                span.freed_at = now_millis();
            }
            let mut heap = self.heap.lock();
            let merged = heap.insert(span);
            if is_gone && is_decay {
                forget_seams(&span, &merged);
            }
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

    /// Whether decay's `purge` would find something, were the spans old enough.
    pub(super) fn could_purge_in_time(&self, purge: Purge) -> bool {
        purge.decaying(&self.heap.lock(), self.source.committed()).next().is_some()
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
            pagemap::forget(inside(&span));
        }
    }

    /// Gives back all free memory and address space, and returns whether there was any.
    pub(crate) fn release_idle(&'static self, thread: &Thread) -> bool {
        (self.purge(thread, Purge::Everything) > 0) | self.release_reservations()
    }
}
