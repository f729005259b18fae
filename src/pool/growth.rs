//! Gets a span for a goal: from dirty memory, or by committing more.

use std::time::Duration;

use super::page_heap::{Appetite, Claim, Goal, PageHeap};
use super::pagemap::{self, LEAF_SPAN};
use super::purge::Purge;
use super::span::{Edges, Span, State};
use super::{Effort, Pool, Thread, now_millis};
use crate::os::process;
use crate::sub_allocator::HUGE_PAGE;
use crate::types::{Cause, MIB, Refusal};

const FRUGAL: Appetite = Appetite { step: 0, most: 0 };
/// Bounds the trading of idle memory for new, which other threads' frees could keep going.
const MOST_PURGES: u32 = 16;
/// A request that fails while another thread is committing spare pages would fail falsely, so it
/// gives that thread a moment: a bounded one, because visitors run in that time.
const TRANSIT_NAP: Duration = Duration::from_micros(100);
const MOST_TRANSIT_NAPS: u32 = 2000;

impl Pool {
    #[inline]
    pub(super) fn obtain(
        &'static self,
        thread: &Thread,
        goal: Goal,
        effort: Effort,
    ) -> Result<Span, Refusal> {
        let dirty = if effort >= Effort::Dirty { self.heap.lock().satisfy(goal) } else { None };
        match dirty {
            Some(span) => Ok(span),
            None if effort >= Effort::Grow => self.grow(thread, goal),
            None => Err(Cause::Limit.into()),
        }
    }

    #[cold]
    fn grow(&'static self, thread: &Thread, goal: Goal) -> Result<Span, Refusal> {
        let is_visited = self.sub.is_visited();
        let (mut frugal, mut purges, mut naps) = (false, 0, 0);
        loop {
            if self.is_closed() {
                return Err(Cause::Closed.into());
            }
            let transits = self.sub.budget().transits();
            let mut heap = self.heap.lock();
            if let Some(span) = heap.satisfy(goal) {
                return Ok(span);
            }
            let appetite = if frugal { FRUGAL } else { self.appetite(is_visited) };
            let claim = heap.claim(goal, appetite, is_visited);
            let has_spare = claim.as_ref().is_some_and(|claim| claim.has_spare);
            let others_in_transit = heap.in_transit > 0;
            let dirty_bytes = heap.dirty.bytes();
            if has_spare {
                self.begin_transit(&mut heap);
            }
            drop(heap);

            let outcome = match (claim, goal) {
                (Some(claim), _) => self.commit(thread, &claim, goal),
                (None, Goal::New { bytes, align }) => self.reserve(bytes, align).map(|()| None),
                (None, Goal::Extend { .. }) => Err(Cause::Fragmentation.into()),
            };
            let refusal = match outcome {
                Ok(Some(span)) => return Ok(span),
                Ok(None) => continue,
                Err(refusal) => refusal,
            };
            let is_shortage = refusal.cause.may_pass();
            if has_spare && (is_shortage || refusal.cause == Cause::TooLarge) {
                frugal = true;
                continue;
            }
            let (Goal::New { bytes, .. }, true) = (goal, is_shortage) else { return Err(refusal) };
            if purges < MOST_PURGES && self.make_room(thread, refusal.cause, bytes) {
                purges += 1;
                continue;
            }
            // What other threads did since the look at the heap may have made room, too.
            let is_sibling_moving = refusal.cause == Cause::Limit
                && transits.max(self.sub.budget().transits()) > self.calls_out_on_budget(thread);
            let heap = self.heap.lock();
            let is_moving = is_sibling_moving || others_in_transit || heap.in_transit > 0;
            let has_gained = heap.dirty.bytes() > dirty_bytes;
            drop(heap);
            if !(is_moving || has_gained) || naps == MOST_TRANSIT_NAPS {
                return Err(refusal);
            }
            naps += 1;
            if is_moving {
                process::nap(TRANSIT_NAP);
            }
        }
    }

    /// Regions that visitors have seen never merge, so they come larger.
    fn appetite(&self, is_visited: bool) -> Appetite {
        let (budget, held) = (self.sub.budget(), self.sub.committed());
        let (step, most) = match (is_visited, budget.limit()) {
            (false, _) => ((held / 8).min(16 * MIB), usize::MAX),
            (true, limit) => {
                // One block can pin a whole region, so no region takes much of a limit.
                let most = limit.map_or(usize::MAX, |limit| limit / 8);
                ((held / 2).min(256 * MIB), most)
            }
        };
        Appetite { step: step.max(HUGE_PAGE / 2), most: most.min(budget.room()) }
    }

    fn reserve(&'static self, bytes: usize, align: usize) -> Result<(), Refusal> {
        let reservation = self.sub.reserve(bytes + align.saturating_sub(HUGE_PAGE), LEAF_SPAN)?;
        if let Err(refusal) = pagemap::claim(reservation, self) {
            // SAFETY: reserved just above, and never given to the heap.
            unsafe { self.sub.release(reservation) };
            return Err(refusal);
        }
        self.heap.lock().insert(Span::reservation(reservation));
        Ok(())
    }

    /// `Ok(None)` if another thread took the dirty pages that the claim counted on.
    fn commit(&self, thread: &Thread, claim: &Claim, goal: Goal) -> Result<Option<Span>, Refusal> {
        let mut span = claim.span;
        // SAFETY: the claim is whole granules that were retained, and is taken until it is inserted
        // below, which also keeps its reservation from being released.
        let commit = || unsafe { self.sub.commit(span.extent(), claim.open_from) };
        let outcome = thread.call_out(self, commit);
        span.state = State::Retained;
        if outcome.is_ok() {
            span.state = State::Dirty;
            span.nonzero = if self.sub.commits_zeros() { 0 } else { span.len };
            span.freed_at = now_millis();
            self.review_medium_budget();
            if self.sub.is_visited() {
                span.edges = span.edges.with(Edges::REGION);
            }
        }
        let mut heap = self.heap.lock();
        self.end_transits(&mut heap, usize::from(claim.has_spare));
        heap.insert(span);
        outcome.map(|()| heap.satisfy(goal))
    }

    pub(super) fn begin_transit(&self, heap: &mut PageHeap) {
        heap.in_transit += 1;
        self.sub.budget().begin_transit();
    }

    /// Ends at most `count`: a forked child has ended them all, its own thread's included.
    pub(super) fn end_transits(&self, heap: &mut PageHeap, count: usize) {
        let count = count.min(heap.in_transit);
        heap.in_transit -= count;
        self.sub.budget().end_transits(count);
    }

    /// Gives up free spans that are too small for the request, so that it can have new pages.
    fn make_room(&self, thread: &Thread, cause: Cause, bytes: usize) -> bool {
        let idle = self.heap.lock().dirty.bytes();
        match cause {
            Cause::Limit if self.sub.budget().room().saturating_add(idle) < bytes => false,
            Cause::AddressSpace | Cause::MemoryLock => self.release_idle(thread),
            _ => self.purge(thread, Purge::AtLeast(bytes)) > 0,
        }
    }
}
