//! A node's shared figures, laid out so that another process could read them.
//!
//! Every access is Relaxed: these are figures, and no other memory is published through them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize};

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
    // The rest leave out what live thread caches have counted.
    pub(crate) allocated_bytes: AtomicU64,
    pub(crate) freed_bytes: AtomicU64,
    pub(crate) allocations: AtomicU64,
    pub(crate) frees: AtomicU64,
    pub(crate) remote_frees: AtomicU64,
}

/// Raises a watermark, and leaves its cache line shared if it is high enough already.
#[inline]
pub(crate) fn raise(watermark: &AtomicUsize, value: usize) {
    if value > watermark.load(Relaxed) {
        watermark.fetch_max(value, Relaxed);
    }
}
