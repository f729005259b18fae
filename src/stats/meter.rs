//! Where committed memory is counted. Relaxed throughout: figures publish no other memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Counters, raise, segment};
use crate::os::{Extent, Kernel, StaticRef, metadata};
use crate::types::Refusal;

/// Is told the address and size of memory that was committed (`true`) or given back.
pub(crate) type RegionWatcher = fn(&Counters, usize, usize, bool);

static WATCHER: StaticRef<RegionWatcher> = StaticRef::empty();

/// For the memory log, which lies above this layer.
pub(crate) fn watch_regions(watcher: &'static RegionWatcher) {
    WATCHER.set(Some(watcher));
}

/// One row of figures. Several pools may count on it, such as a node's pool and its staging pools.
pub(crate) struct Meter {
    /// The counters only mirror this, because the child of a raw `clone` goes on sharing them.
    held: AtomicUsize,
    counters: &'static Counters,
}

impl Meter {
    pub(crate) fn new(kernel: &dyn Kernel) -> Result<&'static Self, Refusal> {
        let private = || metadata::place(kernel, None, Counters::default);
        let counters = segment::new_row().map_or_else(private, Ok)?;
        metadata::place(kernel, None, || Self { held: AtomicUsize::new(0), counters })
    }

    #[inline]
    pub(crate) fn counters(&self) -> &'static Counters {
        self.counters
    }

    pub(crate) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub(crate) fn add(&self, bytes: usize) {
        self.held.fetch_add(bytes, Relaxed);
        self.counters.held.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn subtract(&self, bytes: usize) {
        self.counters.held.fetch_sub(bytes, Relaxed);
        self.held.fetch_sub(bytes, Relaxed);
    }

    /// Only now does it count towards the peak, since a commit that fails never held anything.
    pub(crate) fn note_committed(&self, region: Extent) {
        raise(&self.counters.held_peak, self.held());
        self.announce(region, true);
    }

    pub(crate) fn note_released(&self, region: Extent) {
        self.announce(region, false);
    }

    fn announce(&self, region: Extent, is_growth: bool) {
        if let Some(watcher) = WATCHER.get() {
            watcher(self.counters, region.start, region.len, is_growth);
        }
    }
}
