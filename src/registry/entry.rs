//! A request that missed the thread's cache: try the pool, and then fail, wait or spill.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::slots::{Slot, Variant};
use crate::config::WhenFull;
use crate::os::{NodeMask, lock};
use crate::pool::{Block, Effort, Pool, Request, Thread};
use crate::stack::{self, Refused};
use crate::trace;
use crate::types::{Cause, Refusal};

/// A pool, and its place in a registry.
pub(super) struct Entry {
    pub(super) pool: &'static Pool,
    /// `None` for a pool that has no neighbours to spill to.
    pub(super) slot: Option<(&'static Slot, Variant)>,
    /// Unless the request says otherwise.
    pub(super) when_full: WhenFull,
}

/// Narrows the nodes that a request may spill to. Called only if it must.
pub(super) type Narrowing = fn(&mut NodeMask);

impl Entry {
    #[inline]
    pub(super) fn serve(
        &self,
        thread: &Thread,
        request: Request,
        when_full: WhenFull,
        narrow: Narrowing,
    ) -> Result<Block, Refused> {
        self.attempt(thread, request, when_full, narrow).or_else(|refusal| {
            match patience(&refusal, when_full) {
                Some(patience) => stack::wait(self.pool, request, patience),
                None => Err(Refused::new(self.pool, request.size, refusal)),
            }
        })
    }

    pub(super) async fn serve_async(
        &self,
        request: Request,
        when_full: WhenFull,
    ) -> Result<Block, Refused> {
        let refusal = match self.attempt(Thread::current(), request, when_full, |_| {}) {
            Ok(block) => return Ok(block),
            Err(refusal) => refusal,
        };
        match patience(&refusal, when_full) {
            Some(patience) => stack::wait_async(self.pool, request, patience).await,
            None => Err(Refused::new(self.pool, request.size, refusal)),
        }
    }

    #[inline]
    fn attempt(
        &self,
        thread: &Thread,
        request: Request,
        when_full: WhenFull,
        narrow: Narrowing,
    ) -> Result<Block, Refusal> {
        if when_full != WhenFull::Spill {
            return stack::allocate(self.pool, thread, request);
        }
        let mut has_guessed = false;
        try_briefly(self.pool, thread, request, &mut has_guessed).or_else(|refusal| {
            thread.asking_for(self.pool.node(), || {
                self.spill(thread, request, refusal, has_guessed, narrow)
            })
        })
    }

    /// Tries the other nodes, nearest first. Before the request fails, those that were only
    /// guessed to be full get a real try.
    #[cold]
    #[inline(never)]
    fn spill(
        &self,
        thread: &Thread,
        request: Request,
        refusal: Refusal,
        mut has_guessed: bool,
        narrow: Narrowing,
    ) -> Result<Block, Refusal> {
        if !refusal.cause.is_shortage() && refusal.cause != Cause::TooLarge {
            return Err(refusal);
        }
        // If all nodes draw on what ran short, others can offer only what they hold already.
        let could_grow = !refusal.cause.is_process_wide();
        let elsewhere = if could_grow { request } else { request.with(Effort::Dirty) };
        let others = || self.neighbours(could_grow, narrow);
        let served = |other: &'static Pool, outcome: Result<Block, Refusal>| {
            outcome.ok().inspect(|_| count_spill(self.pool, other, request.size))
        };
        let briefly =
            |other| served(other, try_briefly(other, thread, elsewhere, &mut has_guessed));
        match others().find_map(briefly) {
            Some(block) => Ok(block),
            None if !has_guessed => Err(refusal),
            None => stack::allocate(self.pool, thread, request).or_else(|refusal| {
                let fully = |other| served(other, stack::allocate(other, thread, elsewhere));
                others().find_map(fully).ok_or(refusal)
            }),
        }
    }

    fn neighbours(
        &self,
        may_create: bool,
        narrow: Narrowing,
    ) -> impl Iterator<Item = &'static Pool> {
        self.slot
            .into_iter()
            .flat_map(move |(slot, variant)| {
                let mut allowed = slot.registry.allowed.lock().clone();
                allowed.remove(slot.node.get());
                narrow(&mut allowed);
                let variant = if variant.is_placed() { Variant::Main } else { variant };
                let nodes =
                    slot.by_distance().iter().filter(move |node| allowed.contains(node.get()));
                nodes.filter_map(move |&node| match may_create {
                    true => slot.registry.slot(node).and_then(|it| it.entry(variant)).ok(),
                    false => slot.registry.existing_slot(node)?.existing(variant),
                })
            })
            .map(|entry| entry.pool)
    }
}

/// How long to wait, if waiting is wanted and could help.
#[inline]
fn patience(refusal: &Refusal, when_full: WhenFull) -> Option<Duration> {
    let WhenFull::Wait(patience) = when_full else { return None };
    // Whoever could free something may need a lock that this thread holds, as during a fork.
    (!patience.is_zero() && refusal.cause.is_shortage() && !lock::holds_a_lock())
        .then_some(patience)
}

/// For a request that has somewhere else to go. If the node has only just refused one like it, this
/// takes what the pool has free, and neither asks the kernel nor disturbs other threads again.
#[inline]
fn try_briefly(
    pool: &'static Pool,
    thread: &Thread,
    request: Request,
    has_guessed: &mut bool,
) -> Result<Block, Refusal> {
    if pool.budget().seems_exhausted(|| pool.span_bytes_for(request)) {
        *has_guessed = true;
        return stack::allocate(pool, thread, request.with(request.effort.min(Effort::Dirty)));
    }
    stack::allocate(pool, thread, request).inspect_err(|refusal| {
        let is_full = matches!(refusal.cause, Cause::Limit | Cause::NodeFull);
        if is_full && request.effort == Effort::Reclaim {
            pool.budget().note_exhausted(pool.span_bytes_for(request));
        }
    })
}

/// Memory that is not placed counts as served by the node whose limit it is charged to.
pub(super) fn count_spill(from: &Pool, to: &Pool, size: usize) {
    let origin = from.budget().root().counters();
    let is_same_node = from.budget().has_same_root(to.budget());
    let target = if is_same_node { to.counters() } else { to.budget().root().counters() };
    origin.spills_out.fetch_add(1, Relaxed);
    target.spills_in.fetch_add(1, Relaxed);
    trace::spill(origin, target, size);
}
