//! The layers of an annex, a pool whose regions are registered and which counts on its host's
//! figures.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::pressure::SharedWatch;
use super::tracking::{publish_gain, publish_loss};
use super::{Retry, Watch};
use crate::pool::{Block, Effort, Layer, LiveBlock, Pool, Request, Thread};
use crate::trace::Logging;
use crate::types::{ByteSize, Cause, MIB, Refusal};

const LEAST_STEP: usize = MIB;
const LARGEST_STEP: usize = 256 * MIB;
/// A region that has idled for less is taken to be in use.
const UNUSED_MILLIS: u32 = 1000;

/// The stack of an annex whose host has the layers `H` inside its watch.
pub(crate) type AnnexStack<H> = Retry<SharedWatch<Logging<Annex>, H>>;

impl<H: Layer> AnnexStack<H> {
    pub(crate) fn beside(host: &'static Retry<Watch<H>>, pool: &'static Pool) -> Self {
        let largest_step = AtomicUsize::new(LARGEST_STEP);
        let annex = Annex { pool, largest_step, took_in_vain: AtomicBool::new(false) };
        let watch = SharedWatch { inner: Logging(annex), host: &host.inner };
        Self { host: Some(&host.queue), ..Retry::new(watch) }
    }

    pub(crate) fn annex(&self) -> &Annex {
        &self.inner.inner.0
    }
}

/// Sizes an annex's regions, and counts each block on the node at once.
pub(crate) struct Annex {
    pool: &'static Pool,
    /// Falls when a region is refused, so that a visitor's limit is filled by a few regions that
    /// halve in size. Relaxed: any value gives a right result.
    largest_step: AtomicUsize,
    /// Whether the regions last taken from other budgets did not help. Relaxed, likewise.
    took_in_vain: AtomicBool,
}

impl Annex {
    /// Takes a block without counting it, and grows by at most `most` bytes or what it needs.
    pub(crate) fn take(
        &self,
        thread: &Thread,
        request: Request,
        most: usize,
    ) -> Result<Block, Refusal> {
        let attempt = |effort| self.pool.allocate(thread, request.with(request.effort.min(effort)));
        let shortage = |outcome: &Result<Block, Refusal>| {
            outcome.as_ref().err().map(|refusal| refusal.cause).filter(|cause| cause.may_pass())
        };
        let mut outcome = attempt(Effort::Dirty);
        if shortage(&outcome).is_some() && request.effort >= Effort::Grow {
            outcome = self.grow(request, most, || attempt(Effort::Grow));
        }
        let lacks = |outcome: &Result<Block, Refusal>, registration: bool| {
            request.effort == Effort::Reclaim
                && shortage(outcome).is_some_and(|it| it.limits_registration() == registration)
        };
        // Its own idle regions go first, or they would pass for a limit that is used up.
        if lacks(&outcome, true) {
            self.pool.take_back_cached(thread);
            outcome = attempt(Effort::Grow);
        }
        if lacks(&outcome, false) {
            outcome = attempt(Effort::Reclaim);
            // The pool sees only one step of the room, so it may have kept regions in vain.
            if shortage(&outcome) == Some(Cause::Limit) && self.pool.decommit_idle(thread) > 0 {
                outcome = attempt(Effort::Grow);
            }
        }
        if lacks(&outcome, true) {
            self.pool.reclaim_among_annexes(thread, request);
            outcome = self.grow_at_others_cost(thread, request, || attempt(Effort::Grow));
        }
        outcome.map_err(|refusal| self.name_own_limit(refusal))
    }

    fn grow(
        &self,
        request: Request,
        most: usize,
        attempt: impl FnOnce() -> Result<Block, Refusal>,
    ) -> Result<Block, Refusal> {
        let budget = self.pool.sub_allocator().budget();
        let (held, largest) = (budget.annex_held(), self.largest_step.load(Relaxed));
        // One block can pin a whole region, so no region takes much of a limit.
        let share = budget.limit().map_or(usize::MAX, |limit| limit / 8);
        let step = (held / 2).max(LEAST_STEP).min(largest).min(share).min(most);
        let needed = self.pool.span_bytes_for(request);
        budget.plan_step(step, needed);
        let planned = budget.room().max(needed);
        let outcome = attempt();
        let got_all = outcome.is_ok() && budget.annex_held() >= held + planned;
        let next = if got_all { largest.max(2 * planned) } else { planned / 2 };
        self.largest_step.store(next.min(LARGEST_STEP), Relaxed);
        outcome
    }

    /// `RLIMIT_MEMLOCK` and a ring's slots span nodes, so while room to register is short, annexes
    /// on other budgets give up idle regions, one annex at a time.
    ///
    /// Only trying tells whether they draw on the same supply. After a vain try they keep the
    /// regions in use, or each look of a waiter would have them register those again.
    fn grow_at_others_cost(
        &self,
        thread: &Thread,
        request: Request,
        attempt: impl Fn() -> Result<Block, Refusal>,
    ) -> Result<Block, Refusal> {
        let idle_millis = if self.took_in_vain.load(Relaxed) { UNUSED_MILLIS } else { 0 };
        let mut others = self.pool.distant_annexes(thread, request);
        let mut outcome = attempt();
        while outcome.as_ref().is_err_and(|refusal| refusal.cause.limits_registration())
            && others.any(|other| other.yield_regions(thread, idle_millis))
        {
            outcome = attempt();
            self.took_in_vain.store(outcome.is_err(), Relaxed);
        }
        outcome
    }

    fn name_own_limit(&self, mut refusal: Refusal) -> Refusal {
        if let (Cause::StagingFull, None) = (refusal.cause, &refusal.source)
            && let Some(limit) = self.pool.sub_allocator().budget().annex_limit()
        {
            let message = format!("its own limit is {}; raise that", ByteSize::new(limit));
            refusal.source = Some(io::Error::new(io::ErrorKind::QuotaExceeded, message));
        }
        refusal
    }

    /// The reverse of `take`. A block in a thread's cache would make other threads register more.
    pub(crate) fn give_back(&self, thread: &Thread, mut block: LiveBlock) -> bool {
        block.skip_cache();
        self.pool.free(thread, block)
    }
}

impl Layer for Annex {
    fn pool(&self) -> &'static Pool {
        self.pool
    }

    fn allocate(&self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        let block = self.take(thread, request, usize::MAX)?;
        publish_gain(self.pool.counters(), block.size(), 1, block.size());
        Ok(block)
    }

    fn free(&self, thread: &Thread, block: LiveBlock) -> bool {
        publish_loss(self.pool.counters(), block.size(), 1, thread.home() != self.pool.node());
        let reached_node = self.give_back(thread, block);
        self.pool.wake_annexes();
        reached_node
    }

    fn resize(&self, _: &Thread, _: &mut LiveBlock, _: usize, _: Effort) -> bool {
        false
    }
}
