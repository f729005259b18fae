//! Where committed memory is counted. Relaxed throughout: figures publish no other memory.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize};

use super::{Counters, raise, segment};
use crate::os::{Extent, Kernel, StaticRef, metadata, process};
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
    /// What threads had not published when they were last added up, and until when that will do.
    unpublished: (AtomicIsize, AtomicU64),
}

impl Meter {
    pub(crate) fn new(kernel: &dyn Kernel) -> Result<&'static Self, Refusal> {
        let private = || metadata::place(kernel, None, Counters::default);
        let counters = segment::new_row().map_or_else(private, Ok)?;
        metadata::place(kernel, None, || Self {
            held: AtomicUsize::new(0),
            counters,
            unpublished: Default::default(),
        })
    }

    #[inline]
    pub(crate) fn counters(&self) -> &'static Counters {
        self.counters
    }

    pub(crate) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub(crate) fn note_unpublished(&self, bytes: isize) {
        self.unpublished.0.store(bytes, Relaxed);
        self.unpublished.1.store(process::coarse_millis() + 100, Relaxed);
    }

    pub(crate) fn recent_unpublished(&self) -> Option<isize> {
        let (bytes, until) = &self.unpublished;
        (process::coarse_millis() < until.load(Relaxed)).then(|| bytes.load(Relaxed))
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
