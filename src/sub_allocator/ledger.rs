//! A node's limit, and the exact count of committed bytes that is held to it.

use std::sync::atomic::Ordering::Relaxed;

use super::{Counters, metadata, raise};
use crate::os::Kernel;
use crate::vocabulary::{Cause, Refusal};

#[derive(Clone, Copy)]
pub(crate) struct Ledger {
    limit: Option<usize>,
    counters: &'static Counters,
}

impl Ledger {
    pub(crate) fn new(kernel: &dyn Kernel, limit: Option<usize>) -> Result<Self, Refusal> {
        Ok(Self { limit, counters: metadata::new_counters(kernel)? })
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
        self.counters.held.load(Relaxed)
    }

    pub(crate) fn room(&self) -> usize {
        self.limit.unwrap_or(usize::MAX).saturating_sub(self.held())
    }

    /// Books bytes before they are committed, so that racing threads cannot pass the limit.
    pub(crate) fn charge(&self, bytes: usize) -> Result<(), Cause> {
        let limit = self.limit.unwrap_or(usize::MAX);
        let within_limit = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= limit);
        self.counters.held.try_update(Relaxed, Relaxed, within_limit).or(Err(Cause::Limit))?;
        Ok(())
    }

    /// Lets a charge count towards the peak, once its commit has succeeded.
    pub(crate) fn confirm(&self) {
        raise(&self.counters.held_peak, self.held());
    }

    pub(crate) fn credit(&self, bytes: usize) {
        self.counters.held.fetch_sub(bytes, Relaxed);
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.counters, other.counters)
    }
}
