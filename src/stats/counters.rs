//! A node's shared figures, laid out so that another process can read them.
//!
//! Every access is Relaxed: these are figures, and no other memory is published through them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize};

use crate::types::NodeId;

/// Whose pool it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PoolKind {
    Registry = 1,
    Global = 2,
    /// The global allocator's memory that is on no particular node.
    Unplaced = 3,
}

impl PoolKind {
    pub(crate) fn from_code(code: u64) -> Option<Self> {
        [Self::Registry, Self::Global, Self::Unplaced].into_iter().find(|&it| it as u64 == code)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Registry => "registry",
            Self::Global => "global",
            Self::Unplaced => "unplaced",
        }
    }
}

/// Other builds read this layout. New fields go at the end; any other change needs a new version
/// in the segment's magic.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Counters {
    /// The sum of the balances that threads have published. It may dip below zero.
    pub(crate) published_live: AtomicIsize,
    pub(crate) peak: AtomicUsize,
    pub(crate) held: AtomicUsize,
    pub(crate) held_peak: AtomicUsize,
    pub(crate) largest_block: AtomicUsize,
    pub(crate) failures: AtomicU64,
    pub(crate) waiters: AtomicUsize,
    pub(crate) waits: AtomicU64,
    pub(crate) wait_nanos: AtomicU64,
    pub(crate) spills_out: AtomicU64,
    pub(crate) spills_in: AtomicU64,
    // These five leave out what live thread caches have counted.
    pub(crate) allocated_bytes: AtomicU64,
    pub(crate) freed_bytes: AtomicU64,
    pub(crate) allocations: AtomicU64,
    pub(crate) frees: AtomicU64,
    pub(crate) remote_frees: AtomicU64,
    /// The same five with the caches' counts, as last added up.
    pub(crate) sums: [AtomicU64; 5],
    /// The kind above the node's id; zero until the pool exists.
    identity: AtomicU64,
    /// The limit plus one, or zero.
    limit: AtomicUsize,
    is_closed: AtomicU64,
    /// Laid out by `LastRefusal`.
    pub(super) last_refusal: [AtomicUsize; 7],
    /// Unplaced memory that counts against this node's limit, though it shows on a row of its own.
    pub(crate) unplaced_held: AtomicUsize,
}

impl Counters {
    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(limit.map_or(0, |limit| limit.saturating_add(1)), Relaxed);
    }

    /// Makes the row visible to readers.
    pub(crate) fn identify(&self, kind: PoolKind, node: NodeId) {
        self.identity.store((kind as u64) << 32 | u64::from(node.get()), Relaxed);
    }

    #[inline]
    pub(crate) fn identity(&self) -> Option<(PoolKind, NodeId)> {
        let identity = self.identity.load(Relaxed);
        Some((PoolKind::from_code(identity >> 32)?, NodeId::new(identity as u32)))
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        self.limit.load(Relaxed).checked_sub(1)
    }

    pub(crate) fn mark_closed(&self) {
        self.is_closed.store(1, Relaxed);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed) != 0
    }
}

/// Raises a watermark, and leaves its cache line shared if it is high enough already.
#[inline]
pub(crate) fn raise(watermark: &AtomicUsize, value: usize) {
    if value > watermark.load(Relaxed) {
        watermark.fetch_max(value, Relaxed);
    }
}
