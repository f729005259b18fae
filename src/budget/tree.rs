//! Limits on committed memory, as a tree: a node's budget, and below it those of the further pools
//! on that node. A charge must fit every budget on its way to the root.
//!
//! Relaxed where nothing is said: these are figures, and no other memory is published through them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::{Queues, WaitQueue, Watch};
use crate::os::{Kernel, StaticRef, metadata, process};
use crate::stats::{Counters, Meter};
use crate::types::{Cause, MIB, Refusal};

const NO_LIMIT: usize = usize::MAX;
/// How long a node that refused a request is taken to be still full, unless memory comes back.
const EXHAUSTED_MILLIS: u64 = 10;

/// How a budget draws on its parent's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    /// Like the node's own pool.
    Plain,
    /// Also needs room to register, and so has a queue of its own for that.
    Staging,
    /// May use the part of the limit that is kept for pressure callbacks.
    Reserve,
}

pub(crate) struct Budget {
    parent: Option<&'static Budget>,
    share: Share,
    limit: AtomicUsize,
    /// By this budget's pool and by those below it.
    charged: AtomicUsize,
    meter: &'static Meter,
    queue: WaitQueue,
    // The rest is used only on a root.
    watch: StaticRef<Watch>,
    /// Commits and decommits under way that may leave room for others. The Release at the end of
    /// one pairs with the Acquire in `transits`, whose caller then sees that room.
    transits: AtomicUsize,
    /// Until this time, in coarse milliseconds, growth by `exhausted_at` or more is not tried.
    exhausted_until: AtomicU64,
    exhausted_at: AtomicUsize,
}

impl Budget {
    /// A node's budget, with figures of its own and as yet no limit.
    pub(crate) fn new_root(kernel: &dyn Kernel) -> Result<&'static Self, Refusal> {
        Self::place(kernel, None, Share::Plain, Meter::new(kernel)?)
    }

    /// A budget below this one, whose memory shows on `meter`.
    pub(crate) fn new_child(
        &'static self,
        kernel: &dyn Kernel,
        share: Share,
        meter: &'static Meter,
    ) -> Result<&'static Self, Refusal> {
        debug_assert!(self.parent.is_none(), "`root` looks only one level up");
        Self::place(kernel, Some(self), share, meter)
    }

    fn place(
        kernel: &dyn Kernel,
        parent: Option<&'static Self>,
        share: Share,
        meter: &'static Meter,
    ) -> Result<&'static Self, Refusal> {
        metadata::place(kernel, None, || Self {
            parent,
            share,
            limit: AtomicUsize::new(NO_LIMIT),
            charged: AtomicUsize::new(0),
            meter,
            queue: WaitQueue::new(),
            watch: StaticRef::empty(),
            transits: AtomicUsize::new(0),
            exhausted_until: AtomicU64::new(0),
            exhausted_at: AtomicUsize::new(0),
        })
    }

    #[inline]
    pub(crate) fn root(&self) -> &Self {
        self.parent.unwrap_or(self)
    }

    pub(crate) fn has_same_root(&self, other: &Self) -> bool {
        std::ptr::eq(self.root(), other.root())
    }

    #[inline]
    pub(crate) fn share(&self) -> Share {
        self.share
    }

    #[inline]
    pub(crate) fn meter(&self) -> &'static Meter {
        self.meter
    }

    #[inline]
    pub(crate) fn counters(&self) -> &'static Counters {
        self.meter.counters()
    }

    #[inline]
    pub(crate) fn queues(&self) -> Queues<'_> {
        match self.share {
            Share::Staging => Queues { own: &self.queue, host: Some(&self.root().queue) },
            _ => Queues { own: &self.root().queue, host: None },
        }
    }

    #[inline]
    pub(crate) fn watch(&self) -> Option<&'static Watch> {
        self.root().watch.get()
    }

    pub(crate) fn set_watch(&self, watch: &'static Watch) {
        self.root().watch.set(Some(watch));
    }

    pub(crate) fn own_limit(&self) -> Option<usize> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit != NO_LIMIT)
    }

    /// The lowest limit on the way to the root; `usize::MAX` for none.
    #[inline]
    pub(crate) fn lowest_limit(&self) -> usize {
        self.limit.load(Relaxed).min(self.root().limit.load(Relaxed))
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(limit.unwrap_or(NO_LIMIT), Relaxed);
        self.root().exhausted_until.store(0, Relaxed);
        if self.parent.is_none() {
            self.counters().set_limit(limit);
        }
    }

    pub(crate) fn charged(&self) -> usize {
        self.charged.load(Relaxed)
    }

    /// Only after the limit was lowered.
    #[inline]
    pub(crate) fn is_over_limit(&self) -> bool {
        self.root().charged() > self.root().limit.load(Relaxed)
    }

    /// What this budget may use of the root's limit. Callbacks that may allocate run when all else
    /// is refused, so a part is kept back for them.
    #[inline]
    fn usable_root_limit(&self) -> usize {
        let limit = self.root().limit.load(Relaxed);
        let keeps_reserve =
            self.share != Share::Reserve && self.watch().is_some_and(Watch::allocates);
        if keeps_reserve { limit - (limit / 16).min(16 * MIB) } else { limit }
    }

    /// The most that this budget could ever be charged.
    #[inline]
    pub(crate) fn usable_limit(&self) -> usize {
        self.limit.load(Relaxed).min(self.usable_root_limit())
    }

    /// What this budget's own limit leaves, which no other pool can add to.
    pub(crate) fn own_room(&self) -> usize {
        self.parent.map_or(usize::MAX, |_| self.limit.load(Relaxed).saturating_sub(self.charged()))
    }

    pub(crate) fn root_room(&self) -> usize {
        self.usable_root_limit().saturating_sub(self.root().charged())
    }

    pub(crate) fn room(&self) -> usize {
        self.own_room().min(self.root_room())
    }

    /// Comes before the commit, so that racing threads cannot pass the limit together.
    pub(crate) fn charge(&self, bytes: usize) -> Result<(), Cause> {
        if self.parent.is_some() && !self.add_within(bytes, self.limit.load(Relaxed)) {
            return Err(Cause::StagingFull);
        }
        if !self.root().add_within(bytes, self.usable_root_limit()) {
            if self.parent.is_some() {
                self.charged.fetch_sub(bytes, Relaxed);
            }
            return Err(Cause::Limit);
        }
        self.meter.add(bytes);
        self.unplaced_held().map(|held| held.fetch_add(bytes, Relaxed));
        Ok(())
    }

    /// The root's record of charges that show on another row, if this budget's do.
    fn unplaced_held(&self) -> Option<&'static AtomicUsize> {
        let root = self.root();
        (!std::ptr::eq(self.meter, root.meter)).then_some(&root.counters().unplaced_held)
    }

    fn add_within(&self, bytes: usize, limit: usize) -> bool {
        let add = |charged: usize| charged.checked_add(bytes).filter(|&sum| sum <= limit);
        self.charged.try_update(Relaxed, Relaxed, add).is_ok()
    }

    pub(crate) fn credit(&self, bytes: usize) {
        self.meter.subtract(bytes);
        self.unplaced_held().map(|held| held.fetch_sub(bytes, Relaxed));
        for budget in self.parent.into_iter().chain([self]) {
            let before = budget.charged.fetch_sub(bytes, Relaxed);
            debug_assert!(before >= bytes, "more is credited than was charged");
        }
    }

    /// As `credit`, for memory that was really held, so that the node is worth asking again.
    pub(crate) fn release(&self, region: crate::os::Extent) {
        self.credit(region.len);
        self.root().exhausted_until.store(0, Relaxed);
        self.meter.note_released(region);
    }

    /// The node has just refused to grow by `bytes`, after every remedy.
    pub(crate) fn note_exhausted(&self, bytes: usize) {
        self.root().exhausted_at.store(bytes, Relaxed);
        self.root().exhausted_until.store(process::coarse_millis() + EXHAUSTED_MILLIS, Relaxed);
    }

    /// Whether the node has refused to grow, and no memory has gone back since.
    #[inline(always)]
    pub(crate) fn was_exhausted(&self) -> bool {
        self.root().exhausted_until.load(Relaxed) != 0
    }

    /// A guess, which spares a request that can go elsewhere the cost of finding out again.
    #[inline]
    pub(crate) fn seems_exhausted(&self, bytes: impl FnOnce() -> usize) -> bool {
        let until = self.root().exhausted_until.load(Relaxed);
        until != 0
            && process::coarse_millis() < until
            && bytes() >= self.root().exhausted_at.load(Relaxed)
    }

    pub(crate) fn transits(&self) -> usize {
        self.root().transits.load(Acquire)
    }

    pub(crate) fn begin_transit(&self) {
        self.root().transits.fetch_add(1, Relaxed);
    }

    /// Ends at most `count`, since a forked child has ended them all, its own thread's included.
    pub(crate) fn end_transits(&self, count: usize) {
        self.root().transits.update(Release, Relaxed, |now| now.saturating_sub(count));
    }
}
