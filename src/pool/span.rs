//! Spans, the runs of pages that a heap is made of, and lists of them.
//!
//! A span's record stands on its first and its last page, so that either neighbour can find it.
//! Relaxed throughout: the heap's or the class's lock orders every access.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};

use super::pagemap::record;
use super::size_class::PAGE;
use crate::os::Extent;

#[repr(C)]
pub(super) struct Record {
    pages: AtomicU32,
    state: AtomicU8,
    edges: AtomicU8,
    /// On each page of a slab: how many pages back the slab starts.
    pub(super) pages_into_slab: AtomicU8,
    /// Of a block that is a span by itself: a caller has it. Only the block's holder writes this.
    pub(super) handed_out: AtomicBool,
    /// Of a free span, its pages that may be non-zero; of a slab, its free blocks.
    pub(super) count: AtomicU32,
    /// Of a free span, when it was freed; of a slab, its shard.
    pub(super) stamp: AtomicU32,
    previous: AtomicUsize,
    next: AtomicUsize,
}

impl Record {
    /// Of a block that is a span by itself, and so on no list: its account's id, if its tag says that
    /// it is charged.
    #[inline]
    pub(super) fn owner(&self) -> &AtomicUsize {
        &self.previous
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// A block, a slab, or memory that a thread is committing or decommitting.
    Taken,
    /// Free and committed.
    Dirty,
    /// Address space only.
    Retained,
}

/// Boundaries that spans never merge across.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Edges(u8);

impl Edges {
    const AT_START: u8 = 0b0101;
    const AT_END: u8 = 0b1010;
    pub(super) const RESERVATION: Self = Self(0b0011);
    /// Only regions that visitors have seen are marked.
    pub(super) const REGION: Self = Self(0b1100);

    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether the span is a whole reservation or a whole region.
    pub(super) fn enclose(self, kind: Self) -> bool {
        self.0 & kind.0 == kind.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) len: usize,
    pub(super) state: State,
    pub(super) edges: Edges,
    /// Only this many leading bytes may be non-zero. Not kept for a taken span.
    pub(super) nonzero: usize,
    /// Coarse milliseconds, wrapping.
    pub(super) freed_at: u32,
}

#[inline]
fn state_of(record: &Record) -> State {
    match record.state.load(Relaxed) {
        1 => State::Dirty,
        2 => State::Retained,
        _ => State::Taken,
    }
}

impl Span {
    pub(super) fn reservation(extent: Extent) -> Self {
        let Extent { start, len } = extent;
        Self {
            start,
            len,
            state: State::Retained,
            edges: Edges::RESERVATION,
            nonzero: 0,
            freed_at: 0,
        }
    }

    #[inline]
    pub(super) fn at(start: usize) -> Self {
        let first = record(start);
        Self {
            start,
            len: Self::len_at(start),
            state: state_of(first),
            edges: Edges(first.edges.load(Relaxed)),
            nonzero: first.count.load(Relaxed) as usize * PAGE,
            freed_at: first.stamp.load(Relaxed),
        }
    }

    #[inline]
    pub(super) fn len_at(start: usize) -> usize {
        record(start).pages.load(Relaxed) as usize * PAGE
    }

    #[inline]
    pub(super) fn store(&self) {
        debug_assert!((self.start | self.len).is_multiple_of(PAGE));
        let first = record(self.start);
        for record in [first, record(self.end() - PAGE)] {
            record.pages.store((self.len / PAGE) as u32, Relaxed);
            record.state.store(self.state as u8, Relaxed);
        }
        first.edges.store(self.edges.0, Relaxed);
        first.count.store((self.nonzero / PAGE) as u32, Relaxed);
        first.stamp.store(self.freed_at, Relaxed);
    }

    #[inline]
    pub(super) fn end(&self) -> usize {
        self.start + self.len
    }

    pub(super) fn extent(&self) -> Extent {
        Extent { start: self.start, len: self.len }
    }

    /// The span just below, if it is in `state` and no edge of this span parts them.
    #[inline]
    pub(super) fn left(&self, state: State) -> Option<Self> {
        if self.edges.0 & Edges::AT_START != 0 {
            return None;
        }
        let last = record(self.start - PAGE);
        (state_of(last) == state)
            .then(|| Self::at(self.start - last.pages.load(Relaxed) as usize * PAGE))
    }

    /// The span just above, if it is in `state` and no edge of this span parts them.
    #[inline]
    pub(super) fn right(&self, state: State) -> Option<Self> {
        (self.edges.0 & Edges::AT_END == 0 && state_of(record(self.end())) == state)
            .then(|| Self::at(self.end()))
    }

    /// The part from `start` to `end`, which keeps only the edges that it touches.
    #[inline]
    pub(super) fn part(&self, start: usize, end: usize) -> Self {
        let kept = if start == self.start { Edges::AT_START } else { 0 }
            | if end == self.end() { Edges::AT_END } else { 0 };
        let nonzero = (self.start + self.nonzero).clamp(start, end) - start;
        Self { start, len: end - start, edges: Edges(self.edges.0 & kept), nonzero, ..*self }
    }

    /// This span and the one just above. The larger part's age counts, so that a busy block does
    /// not keep a vast idle neighbour young.
    #[inline]
    pub(super) fn joined(&self, right: &Self) -> Self {
        debug_assert_eq!(self.end(), right.start);
        Self {
            len: self.len + right.len,
            edges: Edges(self.edges.0 & Edges::AT_START | right.edges.0 & Edges::AT_END),
            nonzero: if right.nonzero > 0 { self.len + right.nonzero } else { self.nonzero },
            freed_at: if right.len > self.len { right.freed_at } else { self.freed_at },
            ..*self
        }
    }
}

/// A list of spans, by their start addresses, linked through their first records.
#[derive(Clone, Copy)]
pub(super) struct SpanList {
    first: usize,
    last: usize,
}

const END: usize = 0;

impl SpanList {
    pub(super) const EMPTY: Self = Self { first: END, last: END };

    #[inline]
    pub(super) fn first(&self) -> Option<usize> {
        (self.first != END).then_some(self.first)
    }

    pub(super) fn last(&self) -> Option<usize> {
        (self.last != END).then_some(self.last)
    }

    #[inline]
    pub(super) fn iter(&self) -> Spans {
        Spans { upcoming: self.first }
    }

    #[inline]
    pub(super) fn push_front(&mut self, span: usize) {
        self.link(span, self.first);
        self.link(END, span);
    }

    #[inline]
    pub(super) fn push_back(&mut self, span: usize) {
        self.link(self.last, span);
        self.link(span, END);
    }

    #[inline]
    pub(super) fn remove(&mut self, span: usize) {
        let links = record(span);
        self.link(links.previous.load(Relaxed), links.next.load(Relaxed));
    }

    #[inline]
    fn link(&mut self, before: usize, after: usize) {
        match before {
            END => self.first = after,
            _ => record(before).next.store(after, Relaxed),
        }
        match after {
            END => self.last = before,
            _ => record(after).previous.store(before, Relaxed),
        }
    }
}

/// Reads each link ahead, so the span that it has just returned may be unlinked.
pub(super) struct Spans {
    upcoming: usize,
}

impl Iterator for Spans {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let span = (self.upcoming != END).then_some(self.upcoming)?;
        self.upcoming = record(span).next.load(Relaxed);
        Some(span)
    }
}
