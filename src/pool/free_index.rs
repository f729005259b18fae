//! Free spans by size, for a good fit in constant time: eight lists to each doubling, and a bitmap
//! of the lists that have any (the TLSF scheme).

use super::size_class::PAGE;
use super::span::{Span, SpanList, Spans};

const STEP_BITS: u32 = 3;
const LISTS: usize = 256;
/// How far to look into a list whose spans may or may not fit.
const CANDIDATES: usize = 4;

pub(super) type Lists = [SpanList; LISTS];

pub(super) struct FreeIndex {
    bytes: usize,
    occupied: [u64; LISTS / 64],
    /// Apart, so that building a pool takes little of a stack that may be tiny.
    lists: &'static mut Lists,
}

#[inline]
fn list_of(bytes: usize) -> usize {
    let pages = bytes / PAGE;
    let shift = pages.max(1).ilog2().saturating_sub(STEP_BITS);
    (((shift as usize) << STEP_BITS) + (pages >> shift)).min(LISTS - 1)
}

impl FreeIndex {
    /// The lists must be empty.
    pub(super) const fn new(lists: &'static mut Lists) -> Self {
        Self { bytes: 0, occupied: [0; LISTS / 64], lists }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Writes the span's records too. The last span in is the first out, while it is warm in cache.
    #[inline]
    pub(super) fn insert(&mut self, span: &Span) {
        span.store();
        let list = list_of(span.len);
        self.lists[list].push_front(span.start);
        self.occupied[list / 64] |= 1 << (list % 64);
        self.bytes += span.len;
    }

    #[inline]
    pub(super) fn remove(&mut self, span: &Span) {
        let list = list_of(span.len);
        self.lists[list].remove(span.start);
        if self.lists[list].first().is_none() {
            self.occupied[list / 64] &= !(1 << (list % 64));
        }
        self.bytes -= span.len;
    }

    #[inline]
    fn next_occupied(&self, from: usize) -> Option<usize> {
        let mut mask = u64::MAX << (from % 64);
        for word in from / 64..self.occupied.len() {
            let lists = self.occupied[word] & mask;
            if lists != 0 {
                return Some(word * 64 + lists.trailing_zeros() as usize);
            }
            mask = u64::MAX;
        }
        None
    }

    /// A span that holds `bytes` at a multiple of `align`, from the lowest list that has one.
    #[inline]
    pub(super) fn find(&self, bytes: usize, align: usize) -> Option<Span> {
        let fits = |&start: &usize| align_up(start, align) + bytes <= start + Span::len_at(start);
        let mut from = list_of(bytes);
        loop {
            let list = self.next_occupied(from)?;
            if let Some(start) = self.lists[list].iter().take(CANDIDATES).find(fits) {
                return Some(Span::at(start));
            }
            from = list + 1;
        }
    }

    /// The spans of about `least` bytes or more, roughly the largest first.
    pub(super) fn largest_first(&self, least: usize) -> impl Iterator<Item = Span> + '_ {
        let mut cursor = self.cursor(least);
        std::iter::from_fn(move || cursor.next(self))
    }

    /// The first and the last span of each list from that of `least` bytes, the largest first.
    pub(super) fn ends_of_lists(&self, least: usize) -> impl Iterator<Item = Span> + '_ {
        let lists = self.lists[list_of(least)..].iter().rev();
        lists.flat_map(|list| list.last().into_iter().chain(list.first())).map(Span::at)
    }

    /// As `largest_first`, for a caller that cuts up the spans as it goes.
    pub(super) fn cursor(&self, least: usize) -> Cursor {
        Cursor { lists: list_of(least)..LISTS, spans: SpanList::EMPTY.iter() }
    }

    /// Right to within an eighth, since it does not walk a long list.
    pub(super) fn largest(&self) -> usize {
        let top = self.lists.iter().rev().find(|list| list.first().is_some());
        top.and_then(|list| list.iter().take(64).map(Span::len_at).max()).unwrap_or(0)
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate_lists(&self) {
        for (list, spans) in self.lists.iter().enumerate() {
            let is_marked = self.next_occupied(list) == Some(list);
            assert_eq!(is_marked, spans.first().is_some(), "the bit of list {list}");
            assert!(spans.iter().all(|span| list_of(Span::len_at(span)) == list), "list {list}");
        }
    }
}

pub(super) struct Cursor {
    lists: std::ops::Range<usize>,
    spans: Spans,
}

impl Cursor {
    /// Since the last call, only the span that it returned may have left the index.
    pub(super) fn next(&mut self, index: &FreeIndex) -> Option<Span> {
        loop {
            if let Some(start) = self.spans.next() {
                return Some(Span::at(start));
            }
            self.spans = index.lists[self.lists.next_back()?].iter();
        }
    }
}

/// For powers of two, without the division in `next_multiple_of`.
#[inline]
pub(super) fn align_up(address: usize, align: usize) -> usize {
    (address + align - 1) & !(align - 1)
}
