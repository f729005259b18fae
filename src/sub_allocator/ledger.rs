//! A node's limit, and the exact count of committed bytes that is held to it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Counters, board, metadata, raise};
use crate::os::{Extent, Kernel, StaticRef};
use crate::vocabulary::{Cause, Refusal};

/// Is told the address and size of memory that was committed (`true`) or given back.
pub(crate) type RegionWatcher = fn(&Counters, usize, usize, bool);

static WATCHER: StaticRef<RegionWatcher> = StaticRef::empty();

pub(crate) fn watch_regions(watcher: &'static RegionWatcher) {
    WATCHER.set(Some(watcher));
}

#[derive(Clone, Copy)]
pub(crate) struct Ledger {
    limit: Option<usize>,
    /// The counters only mirror this, because the child of a raw `clone` goes on sharing them.
    held: &'static AtomicUsize,
    counters: &'static Counters,
}

impl Ledger {
    pub(crate) fn new(kernel: &dyn Kernel, limit: Option<usize>) -> Result<Self, Refusal> {
        let (held, private) = metadata::new_counters(kernel)?;
        Ok(Self { limit, held, counters: board::new_row().unwrap_or(private) })
    }

    pub(crate) fn with_limit(self, limit: Option<usize>) -> Self {
        Self { limit, ..self }
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        self.limit
    }

    #[inline]
    pub(crate) fn counters(&self) -> &'static Counters {
        self.counters
    }

    pub(crate) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub(crate) fn room(&self) -> usize {
        self.limit.unwrap_or(usize::MAX).saturating_sub(self.held())
    }

    /// Books bytes before they are committed, so that racing threads cannot pass the limit.
    pub(crate) fn charge(&self, bytes: usize) -> Result<(), Cause> {
        let limit = self.limit.unwrap_or(usize::MAX);
        let within_limit = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= limit);
        self.held.try_update(Relaxed, Relaxed, within_limit).or(Err(Cause::Limit))?;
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
    }

    pub(super) fn announce(&self, region: Extent, is_growth: bool) {
        if let Some(watcher) = WATCHER.get() {
            watcher(self.counters, region.start, region.len, is_growth);
        }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.counters, other.counters)
    }
}
