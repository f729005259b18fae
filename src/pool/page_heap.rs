//! The page heap: a pool's address space as spans, which it fits, splits and merges.
//!
//! A free span is *dirty* if it is committed, and *retained* if it is only address space. There is
//! only arithmetic here. `growth` and `purge` withdraw spans, and make their system calls with the
//! heap unlocked.

use super::footprint::Footprint;
use super::free_index::{FreeIndex, align_up};
use super::size_class::PAGE;
use super::span::{Edges, Span, SpanList, State};
use crate::os::{Advice, Extent, Kernel, Pages};
use crate::sub_allocator::HUGE_PAGE;
use crate::types::GIB;

/// What a caller wants of the heap.
#[derive(Clone, Copy, Debug)]
pub(super) enum Goal {
    New {
        bytes: usize,
        align: usize,
    },
    /// New pages, with address space above them that others are unlikely to take soon.
    Runway {
        bytes: usize,
    },
    /// Lengthen the taken span at `start` to `bytes`.
    Extend {
        start: usize,
        bytes: usize,
    },
}

impl Goal {
    pub(super) fn bytes(self) -> usize {
        let (Self::New { bytes, .. } | Self::Runway { bytes } | Self::Extend { bytes, .. }) = self;
        bytes
    }

    /// The least retained span that a new reservation must add for it, if one could help.
    pub(super) fn address_space(self) -> Option<usize> {
        match self {
            Self::New { bytes, align } => Some(bytes + align.saturating_sub(HUGE_PAGE)),
            Self::Runway { bytes } => Some((16 * bytes).min(2 * bytes + 8 * GIB)),
            Self::Extend { .. } => None,
        }
    }
}

/// How much to commit beyond what a goal needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Appetite {
    /// Commit at least this much, and on to the end of a huge page.
    pub(super) step: usize,
    /// But no more than this, unless the goal needs it.
    pub(super) most: usize,
}

/// Pages that were free, and that one thread has taken out of the heap to commit or decommit them.
pub(super) struct Withdrawn {
    span: Span,
    /// Where `mprotect` starts: at the free span that they were cut from, so that a gap left for
    /// alignment does not split the mapping.
    open_from: usize,
}

impl Withdrawn {
    pub(super) fn span(&self) -> &Span {
        &self.span
    }

    pub(super) fn pages(&self, kernel: &'static dyn Kernel) -> Pages<'_> {
        // SAFETY: the span is whole granules, was free, and is out of the heap until this value is
        // given up. That also keeps its reservation from being unmapped.
        unsafe { Pages::unused(kernel, self.span.extent(), self.open_from) }
    }

    /// Keeps khugepaged from filling the hole that a decommit is about to leave. The hint covers whole
    /// huge pages, so that neighbouring holes share one mapping.
    pub(super) fn forbid_huge_pages(&self, kernel: &dyn Kernel) {
        let (start, end) = (self.span.start, self.span.end());
        let around = Extent::between(start / HUGE_PAGE * HUGE_PAGE, align_up(end, HUGE_PAGE));
        // SAFETY: it changes no contents, and a reservation is whole huge pages.
        let _ = unsafe { kernel.advise(around, Advice::NoHugePages) };
    }

    /// For putting it back.
    pub(super) fn into_span(self) -> Span {
        self.span
    }

    /// Gives it back if the kernel refuses.
    pub(super) fn unmap(self, kernel: &dyn Kernel) -> Result<(), Self> {
        assert!(self.span.edges.enclose(Edges::RESERVATION));
        // SAFETY: a whole reservation that was free, and that the heap no longer has.
        unsafe { kernel.unmap(self.span.extent()) }.or(Err(self))
    }
}

/// Several, linked through their own records.
pub(super) struct Withdrawals(SpanList);

impl Withdrawals {
    pub(super) const NONE: Self = Self(SpanList::EMPTY);

    pub(super) fn push(&mut self, withdrawn: Withdrawn) {
        self.0.push_back(withdrawn.span.start);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.first().is_none()
    }

    pub(super) fn into_iter(self) -> impl Iterator<Item = Withdrawn> {
        self.0.iter().map(|start| Withdrawn { span: Span::at(start), open_from: start })
    }
}

/// Retained pages on their way to being committed.
pub(super) struct Claim {
    pub(super) pages: Withdrawn,
    /// Whether there is more than the goal needs.
    pub(super) has_spare: bool,
}

/// No two free spans in the same state touch, unless an edge parts them.
pub(super) struct PageHeap {
    pub(super) dirty: FreeIndex,
    pub(super) retained: FreeIndex,
    /// What retained spans are multiples of: a page of ours or of the kernel, whichever is larger.
    pub(super) granule: usize,
    /// All the address space.
    pub(super) reserved: usize,
    pub(super) footprint: Footprint,
}

impl PageHeap {
    pub(super) const fn new(dirty: FreeIndex, retained: FreeIndex, granule: usize) -> Self {
        Self { dirty, retained, granule, reserved: 0, footprint: Footprint::NEW }
    }

    #[inline]
    fn index(&mut self, state: State) -> &mut FreeIndex {
        if state == State::Retained { &mut self.retained } else { &mut self.dirty }
    }

    /// Adds a dirty or retained span, merged with its like on either side, and returns the result.
    #[inline]
    pub(super) fn insert(&mut self, mut span: Span) -> Span {
        debug_assert!(span.state != State::Taken && span.len > 0, "{span:x?} is not free");
        let (index, freed_at) = (self.index(span.state), span.freed_at);
        if let Some(left) = span.left(span.state) {
            index.remove(&left);
            span = left.joined(&span);
        }
        if let Some(right) = span.right(span.state) {
            index.remove(&right);
            span = span.joined(&right);
        }
        // A region can only go whole, so it has idled since its last block came back.
        if span.edges.enclose(Edges::REGION) {
            span.freed_at = freed_at;
        }
        index.insert(&span);
        span
    }

    /// Takes `wanted` out of a free span, and leaves the rest free.
    #[inline]
    pub(super) fn carve(&mut self, free: &Span, wanted: Extent) -> Span {
        debug_assert!(free.state != State::Taken, "{free:x?} is not free");
        debug_assert!(free.start <= wanted.start && wanted.end() <= free.end() && wanted.len > 0);
        let index = self.index(free.state);
        index.remove(free);
        for (start, end) in [(free.start, wanted.start), (wanted.end(), free.end())] {
            if start < end {
                index.insert(&free.part(start, end));
            }
        }
        let taken = Span { state: State::Taken, ..free.part(wanted.start, wanted.end()) };
        taken.store();
        taken
    }

    pub(super) fn withdraw(&mut self, free: &Span, wanted: Extent) -> Withdrawn {
        debug_assert!((wanted.start | wanted.len).is_multiple_of(self.granule));
        Withdrawn { span: self.carve(free, wanted), open_from: free.start }
    }

    /// Meets a goal from dirty memory, if it can.
    #[inline]
    pub(super) fn satisfy(&mut self, goal: Goal) -> Option<Span> {
        match goal {
            Goal::New { bytes, align } => {
                let free = self.dirty.find(bytes, align)?;
                Some(self.carve(&free, Extent { start: align_up(free.start, align), len: bytes }))
            }
            Goal::Runway { .. } => None,
            Goal::Extend { start, bytes } => {
                let block = Span::at(start);
                let free = block.right(State::Dirty).filter(|free| free.end() >= start + bytes)?;
                let added = self.carve(&free, Extent::between(free.start, start + bytes));
                let extended = block.joined(&added);
                extended.store();
                Some(extended)
            }
        }
    }

    /// Takes `bytes` of dirty memory with room to grow above them, if there is any. Other blocks are
    /// cut from the start of a free span, so some room stays below too, for them or for a
    /// neighbour that is growing itself.
    pub(super) fn take_with_room(&mut self, bytes: usize) -> Option<Span> {
        let free = [4, 2].into_iter().find_map(|times| self.dirty.find(times * bytes, PAGE))?;
        let gap = ((free.len - bytes) / 3).min(bytes) / PAGE * PAGE;
        Some(self.carve(&free, Extent { start: free.start + gap, len: bytes }))
    }

    /// Frees the taken span at `start`, but for its first `kept` bytes.
    #[inline]
    pub(super) fn give_back(&mut self, start: usize, kept: usize, now: u32) {
        let span = Span::at(start);
        debug_assert!(span.state == State::Taken && kept < span.len, "{span:x?} is not taken");
        if kept > 0 {
            span.part(start, start + kept).store();
        }
        let tail = span.part(start + kept, span.end());
        self.insert(Span { state: State::Dirty, nonzero: tail.len, freed_at: now, ..tail });
    }

    /// Takes the retained pages that `goal` lacks. Unless regions must stay `apart`, dirty pages just
    /// below them count towards it.
    pub(super) fn claim(&mut self, goal: Goal, appetite: Appetite, apart: bool) -> Option<Claim> {
        let (retained, block_start, bytes) = match goal {
            Goal::New { bytes, align } => {
                let align = align.max(self.granule);
                let whole = align_up(bytes, self.granule);
                let roomy = self.retained.find(whole.max(appetite.step), align);
                let retained = roomy.or_else(|| self.retained.find(whole, align))?;
                let below = retained.left(State::Dirty).filter(|_| !apart);
                let lowest = below.map_or(retained.start, |dirty| dirty.start);
                (retained, align_up(lowest, align), bytes)
            }
            // Other blocks are cut from the start of the smallest span that fits, so they go below.
            Goal::Runway { bytes } => {
                let retained = self.retained.find(goal.address_space()?, self.granule)?;
                (retained, align_up(retained.start + (retained.len - bytes) / 3, HUGE_PAGE), bytes)
            }
            Goal::Extend { .. } if apart => return None,
            Goal::Extend { start, bytes } => {
                let block = Span::at(start);
                (block.right(State::Dirty).unwrap_or(block).right(State::Retained)?, start, bytes)
            }
        };
        let start = retained.start.max(block_start);
        // `find` tries only a few spans of each list, so the dirty span below may be enough alone.
        // One granule is claimed anyway.
        let needed_end = align_up(block_start + bytes, self.granule).max(start + self.granule);
        if needed_end > retained.end() {
            return None;
        }
        let hoped_end = align_up(needed_end.max(start + appetite.step), HUGE_PAGE);
        let allowed_end =
            start + appetite.most.min(retained.end() - start) / self.granule * self.granule;
        let end = hoped_end.min(allowed_end).max(needed_end);
        let mut pages = self.withdraw(&retained, Extent::between(start, end));
        if let Goal::Runway { .. } = goal {
            // Under `mlockall`, opening the gap would fill it.
            pages.open_from = start;
        }
        Some(Claim { pages, has_spare: end > needed_end })
    }

    /// Takes a reservation that is wholly retained.
    pub(super) fn take_unused_reservation(&mut self) -> Option<Withdrawn> {
        let is_whole = |span: &Span| span.edges.enclose(Edges::RESERVATION);
        let unused = self.retained.largest_first(HUGE_PAGE).find(is_whole)?;
        Some(self.withdraw(&unused, unused.extent()))
    }
}
