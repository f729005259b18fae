//! A pool's pages as spans: fitting, splitting and merging. Only arithmetic; `growth` and `purge`
//! make the system calls, with the heap unlocked.

use super::free_index::{FreeIndex, align_up};
use super::size_class::PAGE;
use super::span::{Edges, Span, State};
use crate::os::Extent;
use crate::sub_allocator::HUGE_PAGE;

/// What a caller wants of the heap.
#[derive(Clone, Copy, Debug)]
pub(super) enum Goal {
    New {
        bytes: usize,
        align: usize,
    },
    /// Lengthen the taken span at `start` to `bytes`.
    Extend {
        start: usize,
        bytes: usize,
    },
}

/// How much to commit beyond what a goal needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Appetite {
    /// Commit at least this much, and on to the end of a huge page.
    pub(super) step: usize,
    /// But no more than this, unless the goal needs it.
    pub(super) most: usize,
}

/// Retained pages that one thread has taken, to commit them.
pub(super) struct Claim {
    pub(super) span: Span,
    /// The start of the retained span that they were cut from.
    pub(super) open_from: usize,
    /// Whether there is more than the goal needs.
    pub(super) has_spare: bool,
}

/// No two free spans in the same state touch, unless an edge parts them.
pub(super) struct PageHeap {
    pub(super) dirty: FreeIndex,
    pub(super) retained: FreeIndex,
    /// What retained spans are multiples of: a page of ours or of the kernel, whichever is larger.
    pub(super) granule: usize,
    /// Commits with spare pages and decommits under way. Each may leave room for others.
    pub(super) in_transit: usize,
}

impl PageHeap {
    pub(super) const fn new(dirty: FreeIndex, retained: FreeIndex, granule: usize) -> Self {
        Self { dirty, retained, granule, in_transit: 0 }
    }

    #[inline]
    fn index(&mut self, state: State) -> &mut FreeIndex {
        if state == State::Retained { &mut self.retained } else { &mut self.dirty }
    }

    /// Adds a dirty or retained span, merged with its like on either side.
    #[inline]
    pub(super) fn insert(&mut self, mut span: Span) {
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
    }

    /// Takes `wanted` out of a free span, and leaves the rest free.
    #[inline]
    pub(super) fn carve(&mut self, free: &Span, wanted: Extent) -> Span {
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

    /// Meets a goal from dirty memory, if it can.
    #[inline]
    pub(super) fn satisfy(&mut self, goal: Goal) -> Option<Span> {
        match goal {
            Goal::New { bytes, align } => {
                let free = self.dirty.find(bytes, align)?;
                Some(self.carve(&free, Extent { start: align_up(free.start, align), len: bytes }))
            }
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
            Goal::Extend { .. } if apart => return None,
            Goal::Extend { start, bytes } => {
                let block = Span::at(start);
                (block.right(State::Dirty).unwrap_or(block).right(State::Retained)?, start, bytes)
            }
        };
        let start = retained.start.max(block_start);
        // Never empty, though a dirty span that the search passed over may fit by itself.
        let needed_end = align_up(block_start + bytes, self.granule).max(start + self.granule);
        if needed_end > retained.end() {
            return None;
        }
        let hoped_end = align_up(needed_end.max(start + appetite.step), HUGE_PAGE);
        let allowed_end =
            start + appetite.most.min(retained.end() - start) / self.granule * self.granule;
        let end = hoped_end.min(allowed_end).max(needed_end);
        let span = self.carve(&retained, Extent::between(start, end));
        Some(Claim { span, open_from: retained.start, has_spare: end > needed_end })
    }

    /// Takes a reservation that is wholly retained.
    pub(super) fn take_unused_reservation(&mut self) -> Option<Span> {
        let is_whole = |span: &Span| span.edges.enclose(Edges::RESERVATION);
        let unused = self.retained.largest_first(HUGE_PAGE).find(is_whole)?;
        Some(self.carve(&unused, unused.extent()))
    }
}
