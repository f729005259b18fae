//! Annexes: further pools on the budget of a node's pool, their host. Each has its own regions.

use std::sync::atomic::Ordering::Relaxed;

use super::cache_list::Whose;
use super::purge::Purge;
use super::size_class::span_bytes;
use super::{Pool, Request, Thread, all_pools, now_millis};
use crate::types::Cause;

impl Pool {
    pub(crate) fn is_annex(&self) -> bool {
        self.sub.budget().is_annex()
    }

    fn on_same_budget(&self) -> impl Iterator<Item = &'static Self> + use<> {
        let budget = self.sub.budget();
        all_pools().filter(|pool| pool.sub.budget().is(budget))
    }

    /// The pool whose figures include this one's: itself, unless it is an annex.
    pub(crate) fn host(&self) -> &Self {
        let host = || self.on_same_budget().find(|pool| !pool.is_annex());
        self.is_annex().then(host).flatten().unwrap_or(self)
    }

    /// The open annexes on this pool's budget.
    pub(crate) fn annexes(&self) -> impl Iterator<Item = &'static Self> + use<> {
        self.on_same_budget().filter(|pool| pool.is_annex() && !pool.is_closed())
    }

    /// As `close`, but the node's figures go on counting as open.
    pub(crate) fn close_alone(&self) {
        self.closed.store(true, Relaxed);
        self.trim();
    }

    /// The other pools on the budget, but for those whose visitor this thread is inside.
    fn siblings(&self, thread: &Thread) -> impl Iterator<Item = &'static Self> {
        self.on_same_budget()
            .filter(move |&other| !std::ptr::eq(self, other) && !thread.is_calling_out(other))
    }

    /// How many of the budget's transits may be this thread's own, and so not worth waiting for.
    pub(super) fn calls_out_on_budget(&self, thread: &Thread) -> usize {
        self.on_same_budget().filter(|pool| thread.is_calling_out(pool)).count()
    }

    /// The bytes that the heap gives out for a request: its slab, or its own span. The size must be
    /// one that the pool could grant.
    pub(crate) fn span_bytes_for(&self, request: Request) -> usize {
        self.slab_class(request)
            .map_or_else(|| span_bytes(request.size), |class| class.slab_shape().bytes)
    }

    /// If so, nothing that another pool gives up can help.
    fn is_past_own_limit(&self, request: Request) -> bool {
        self.is_annex() && self.sub.budget().annex_room() < self.span_bytes_for(request)
    }

    /// Decommits what idles in those other pools on the budget that could end such a shortage, and
    /// returns whether there was any. It leaves threads' caches alone.
    pub(crate) fn take_from_siblings(
        &self,
        thread: &Thread,
        request: Request,
        cause: Cause,
    ) -> bool {
        let could_help = |other: &&Self| other.is_annex() || !cause.limits_registration();
        let siblings = self.siblings(thread);
        cause.may_pass()
            && !self.is_past_own_limit(request)
            && siblings.filter(could_help).map(|it| it.decommit_idle(thread)).sum::<usize>() > 0
    }

    /// Annexes that wait for room to register are not in their host's queue. The count is Relaxed
    /// by the same argument as a queue's flag.
    pub(crate) fn wake_annexes(&self) {
        if self.counters().waiters.load(Relaxed) > 0 {
            self.annexes().for_each(|annex| annex.owner().memory_returned());
        }
    }

    pub(crate) fn take_back_cached(&self, thread: &Thread) {
        self.empty_caches(thread, Whose::Everyone);
    }

    /// Takes back the siblings' idle regions, which frees room to register without disturbing the
    /// host.
    pub(crate) fn reclaim_among_annexes(&self, thread: &Thread, request: Request) {
        if self.is_past_own_limit(request) {
            return;
        }
        for annex in self.siblings(thread).filter(|it| it.is_annex() && !it.is_closed()) {
            annex.empty_caches(thread, Whose::Everyone);
            annex.release_idle(thread);
        }
    }

    /// The annexes on other budgets that may hold the room to register which a request lacks.
    pub(crate) fn distant_annexes(
        &self,
        thread: &Thread,
        request: Request,
    ) -> impl Iterator<Item = &'static Self> {
        let could_help = !self.is_past_own_limit(request);
        all_pools().filter(move |other| {
            could_help
                && other.sub.budget().annex_held() > 0
                && !other.sub.budget().is(self.sub.budget())
                && !other.is_closed()
                && !thread.is_calling_out(other)
        })
    }

    /// Gives up the regions that have idled for `millis`, and returns whether there were any.
    pub(crate) fn yield_regions(&self, thread: &Thread, millis: u32) -> bool {
        self.empty_caches(thread, Whose::Everyone);
        let has_yielded =
            self.purge(thread, Purge::Unused { now: now_millis(), delay: millis }) > 0;
        if has_yielded {
            self.owner().memory_returned();
        }
        has_yielded
    }
}
