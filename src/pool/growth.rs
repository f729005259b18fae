//! Gets a span for a goal: from dirty memory, or by committing more.

use std::sync::atomic::Ordering::Relaxed;

use super::page_heap::{Appetite, Claim, Goal, PageHeap};
use super::pagemap::{self, LEAF_SPAN};
use super::span::{Edges, Span, State};
use super::{Effort, Pool, Purge, Request, Role, Thread, now_millis};
use crate::os::Extent;
use crate::sub_allocator::HUGE_PAGE;
use crate::types::{Cause, MIB, Refusal};

const FRUGAL: Appetite = Appetite { step: 0, most: 0 };
/// Of regions that visitors see.
pub(super) const LARGEST_REGION: usize = 256 * MIB;

impl Pool {
    #[inline]
    pub(super) fn obtain(
        &'static self,
        thread: &Thread,
        goal: Goal,
        request: Request,
    ) -> Result<Span, Refusal> {
        match self.role {
            Role::FirstTouch => self.obtain_for_first_touch(thread, goal, request),
            _ => self.obtain_any(thread, goal, request),
        }
    }

    #[inline]
    pub(super) fn obtain_any(
        &'static self,
        thread: &Thread,
        goal: Goal,
        request: Request,
    ) -> Result<Span, Refusal> {
        let wants_dirty = request.effort >= Effort::Dirty;
        match wants_dirty.then(|| self.heap.lock().satisfy(goal)).flatten() {
            Some(span) => Ok(span),
            None if request.effort >= Effort::Grow => self.grow(thread, goal, request),
            None => Err(Cause::Limit.into()),
        }
    }

    /// Commits more than the goal needs, to spare later requests the system calls, or if that is
    /// refused, only what it needs.
    #[cold]
    fn grow(&'static self, thread: &Thread, goal: Goal, request: Request) -> Result<Span, Refusal> {
        let is_visited = self.source.is_visited();
        let mut is_frugal = false;
        loop {
            if self.is_closed() {
                return Err(Cause::Closed.into());
            }
            let mut heap = self.heap.lock();
            if let Some(span) = heap.satisfy(goal) {
                return Ok(span);
            }
            let appetite = if is_frugal { FRUGAL } else { self.appetite(request, is_visited) };
            let Some(claim) = heap.claim(goal, appetite, is_visited) else {
                let least = goal.address_space().ok_or(Cause::Fragmentation)?;
                let reserved = heap.reserved;
                drop(heap);
                self.reserve(least, reserved)?;
                continue;
            };
            let (has_spare, bytes) = (claim.has_spare, claim.pages.span().len);
            if has_spare {
                self.budget().begin_transit();
            }
            let claimed = *claim.pages.span();
            let excess =
                if is_visited { 0 } else { self.excess_before_growth(&mut heap, goal, &claimed) };
            drop(heap);
            if excess > 0 {
                self.purge(thread, Purge::Beside { bytes: excess, claim: claimed.start });
            }
            let outcome = self.commit(thread, claim, goal, request);
            if !is_frugal {
                self.adapt_region_size(bytes, outcome.is_ok());
            }
            match outcome {
                Ok(Some(span)) => return Ok(span),
                // Another thread took the dirty pages that the claim counted on.
                Ok(None) => {}
                Err(Refusal { cause, .. })
                    if has_spare && (cause.is_shortage() || cause == Cause::TooLarge) =>
                {
                    is_frugal = true;
                }
                Err(refusal) => return Err(refusal),
            }
        }
    }

    fn excess_before_growth(&self, heap: &mut PageHeap, goal: Goal, claimed: &Span) -> usize {
        // The goal counts on the dirty span just below its claim, so that one is as good as in use.
        let below = claimed.left(State::Dirty).map_or(0, |span| span.len);
        let (growth, dirty) = (claimed.len, heap.dirty.bytes() - below);
        let needed = if let Goal::New { bytes, .. } = goal { bytes } else { growth };
        let excess = heap.footprint.excess(self.source.committed(), dirty, growth, needed);
        heap.footprint.note_growth(needed, now_millis());
        let excess = excess.min(dirty.saturating_sub(self.idle_bytes_to_keep(needed)));
        if excess > 0 {
            let largest = heap.dirty.largest();
            heap.footprint.note_given_back(excess, largest);
        }
        excess
    }

    fn appetite(&self, request: Request, is_visited: bool) -> Appetite {
        let (budget, held) = (self.budget(), self.source.committed());
        if !is_visited {
            // Other blocks would move into spare memory, and stand in a creeping one's way.
            let step = if request.is_creeping { 0 } else { (held / 8).clamp(MIB, 16 * MIB) };
            return Appetite { step, most: budget.room() };
        }
        // Regions that visitors have seen never merge, so they come larger. But one block can pin
        // a whole region, so none takes much of a limit.
        let step = (held / 2).clamp(MIB, LARGEST_REGION);
        let most = budget.room().min(budget.lowest_limit() / 8);
        if !self.is_staging() {
            return Appetite { step, most };
        }
        // Room to register is scarce, so a region is whole buffers and no more than are expected.
        let each = self.span_bytes_for(request).next_multiple_of(request.align);
        let expected = match request.expected as usize {
            0 => usize::MAX,
            count => count.saturating_mul(request.size.next_multiple_of(request.align)),
        };
        let most = step.min(most).min(expected).min(self.largest_region.load(Relaxed));
        Appetite { step, most: most / each * each }
    }

    /// Halving after each refusal fills a visitor's unknown quota with few regions.
    fn adapt_region_size(&self, tried: usize, was_granted: bool) {
        let largest = self.largest_region.load(Relaxed);
        let next = if was_granted { largest.max(2 * tried) } else { tried / 2 };
        self.largest_region.store(next.min(LARGEST_REGION), Relaxed);
    }

    fn reserve(&'static self, least: usize, reserved: usize) -> Result<(), Refusal> {
        let reservation = self.source.reserve_ahead(least, reserved, LEAF_SPAN)?;
        pagemap::claim(reservation.extent(), self)?;
        let mut heap = self.heap.lock();
        heap.reserved += reservation.extent().len;
        heap.insert(Span::reservation(reservation.leak()));
        Ok(())
    }

    fn commit(
        &self,
        thread: &Thread,
        claim: Claim,
        goal: Goal,
        request: Request,
    ) -> Result<Option<Span>, Refusal> {
        let pages = claim.pages.pages(self.source.kernel());
        let (extent, committed) = (pages.extent(), self.source.committed());
        // A pool starts on small pages, so that a program that needs little pays for little.
        let huge = if !self.source.likes_huge_pages() || committed + extent.len <= HUGE_PAGE {
            Extent::between(extent.end(), extent.end())
        } else if self.source.is_eager() {
            extent
        } else {
            self.density.huge_part(extent, request, committed)
        };
        let outcome = thread.call_out(self, || self.source.commit(pages, huge));
        let mut span = Span { state: State::Retained, ..claim.pages.into_span() };
        if outcome.is_ok() {
            span.state = State::Dirty;
            span.nonzero = if self.source.commits_zeros() { 0 } else { span.len };
            span.freed_at = now_millis();
            self.review_medium_budget();
            if self.source.is_visited() {
                span.edges = span.edges.with(Edges::REGION);
            }
        }
        let mut heap = self.heap.lock();
        let free = heap.insert(span);
        self.budget().end_transits(usize::from(claim.has_spare));
        outcome.map(|()| match goal {
            Goal::Runway { bytes } => {
                Some(heap.carve(&free, Extent { start: span.start, len: bytes }))
            }
            _ => heap.satisfy(goal),
        })
    }
}
