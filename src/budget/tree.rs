//! A node's limit, and the exact count of committed bytes that is held to it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::os::{Extent, Kernel, StaticRef, metadata};
use crate::stats::{Counters, raise, segment};
use crate::types::{Cause, Refusal};

/// Is told the address and size of memory that was committed (`true`) or given back.
pub(crate) type RegionWatcher = fn(&Counters, usize, usize, bool);

static WATCHER: StaticRef<RegionWatcher> = StaticRef::empty();

pub(crate) fn watch_regions(watcher: &'static RegionWatcher) {
    WATCHER.set(Some(watcher));
}

#[derive(Clone, Copy)]
pub(crate) struct Budget {
    limit: Option<usize>,
    /// The counters only mirror this, because the child of a raw `clone` goes on sharing them.
    held: &'static AtomicUsize,
    /// The sum of its pools' commits and decommits that may leave room for others. The Release at
    /// the end of one pairs with the Acquire in `transits`, whose caller then sees that room.
    transits: &'static AtomicUsize,
    counters: &'static Counters,
    annex: Option<&'static AnnexAccount>,
}

/// The part of a node's held bytes that belongs to an annex, a further pool on the same budget.
/// Relaxed: these are figures, and no other memory is published through them.
struct AnnexAccount {
    limit: Option<usize>,
    held: AtomicUsize,
    /// The size that its next region should have.
    step: AtomicUsize,
}

/// Adds `bytes` unless that would pass the limit, and returns whether it did.
fn add_within(held: &AtomicUsize, bytes: usize, limit: Option<usize>) -> bool {
    let fits = |sum: &usize| limit.is_none_or(|limit| *sum <= limit);
    held.try_update(Relaxed, Relaxed, |held| held.checked_add(bytes).filter(fits)).is_ok()
}

impl Budget {
    pub(crate) fn new(kernel: &dyn Kernel, limit: Option<usize>) -> Result<Self, Refusal> {
        let ([held, transits], private) =
            metadata::place_anywhere(kernel, <([AtomicUsize; 2], Counters)>::default)?;
        Ok(Self {
            limit,
            held,
            transits,
            counters: segment::new_row().unwrap_or(private),
            annex: None,
        })
    }

    pub(crate) fn with_limit(self, limit: Option<usize>) -> Self {
        Self { limit, ..self }
    }

    /// The same budget for an annex, which may have a limit of its own as well. Allocates, and so
    /// is only for set-up.
    pub(crate) fn for_annex(self, limit: Option<usize>) -> Self {
        let account = AnnexAccount { limit, held: AtomicUsize::new(0), step: AtomicUsize::new(0) };
        Self { annex: Some(Box::leak(Box::new(account))), ..self }
    }

    pub(crate) fn is_annex(&self) -> bool {
        self.annex.is_some()
    }

    pub(crate) fn annex_held(&self) -> usize {
        self.annex.map_or(0, |annex| annex.held.load(Relaxed))
    }

    pub(crate) fn annex_limit(&self) -> Option<usize> {
        self.annex?.limit
    }

    /// What an annex's own limit leaves, which no other pool can add to.
    pub(crate) fn annex_room(&self) -> usize {
        self.annex_limit().unwrap_or(usize::MAX).saturating_sub(self.annex_held())
    }

    /// Has an annex grow by `bytes` next, in whole blocks of `unit`, as far as the limits allow.
    pub(crate) fn plan_step(&self, bytes: usize, unit: usize) {
        let Some(annex) = self.annex else { return };
        annex.step.store(bytes.min(self.annex_room()).min(self.node_room()) / unit * unit, Relaxed);
    }

    /// The node's limit, or an annex's own if that is lower.
    pub(crate) fn limit(&self) -> Option<usize> {
        self.limit.into_iter().chain(self.annex_limit()).min()
    }

    #[inline]
    pub(crate) fn counters(&self) -> &'static Counters {
        self.counters
    }

    pub(crate) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// The most that growth should take: what the limit leaves, and for an annex one step.
    pub(crate) fn room(&self) -> usize {
        self.node_room().min(self.annex.map_or(usize::MAX, |annex| annex.step.load(Relaxed)))
    }

    fn node_room(&self) -> usize {
        self.limit.unwrap_or(usize::MAX).saturating_sub(self.held())
    }

    /// Books bytes before they are committed, so that racing threads cannot pass the limit.
    pub(crate) fn charge(&self, bytes: usize) -> Result<(), Cause> {
        if self.annex.is_some_and(|annex| !add_within(&annex.held, bytes, annex.limit)) {
            return Err(Cause::StagingFull);
        }
        if !add_within(self.held, bytes, self.limit) {
            self.credit_annex(bytes);
            return Err(Cause::Limit);
        }
        self.counters.held.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Lets a charge count towards the peak, once its commit has succeeded.
    pub(crate) fn confirm(&self) {
        raise(&self.counters.held_peak, self.held());
    }

    pub(crate) fn credit(&self, bytes: usize) {
        self.counters.held.fetch_sub(bytes, Relaxed);
        self.held.fetch_sub(bytes, Relaxed);
        self.credit_annex(bytes);
    }

    fn credit_annex(&self, bytes: usize) {
        if let Some(annex) = self.annex {
            annex.held.fetch_sub(bytes, Relaxed);
        }
    }

    pub(crate) fn transits(&self) -> usize {
        self.transits.load(Acquire)
    }

    pub(crate) fn begin_transit(&self) {
        self.transits.fetch_add(1, Relaxed);
    }

    pub(crate) fn end_transits(&self, count: usize) {
        self.transits.fetch_sub(count, Release);
    }

    pub(crate) fn announce(&self, region: Extent, is_growth: bool) {
        if let Some(watcher) = WATCHER.get() {
            watcher(self.counters, region.start, region.len, is_growth);
        }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.counters, other.counters)
    }
}
