//! The latest refusal on a node, kept in its counters. `malloc` can only return null, so this is
//! where its caller, or an operator, finds out why.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Counters;
use crate::os::{LeafLock, process};
use crate::types::{AllocError, Cause, PoolFigures};

/// Keeps this process's readers from mixing two refusals, and orders the Relaxed accesses.
static WHOLE: LeafLock<()> = LeafLock::new(());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LastRefusal {
    micros: u64,
    cause: Cause,
    requested: usize,
    figures: PoolFigures,
    waited: Duration,
}

impl LastRefusal {
    pub(crate) fn record(counters: &Counters, error: &AllocError) {
        let words = [
            ((process::nanos() / 1000 + 1) << 8 | error.cause() as u64) as usize,
            error.requested_bytes(),
            error.limit_bytes().unwrap_or(usize::MAX),
            error.live_bytes(),
            error.held_bytes(),
            error.largest_free_bytes(),
            error.waited().as_nanos() as usize,
        ];
        let _whole = WHOLE.lock();
        counters.last_refusal.iter().zip(words).for_each(|(slot, word)| slot.store(word, Relaxed));
    }

    pub(crate) fn read(counters: &Counters) -> Option<Self> {
        let _whole = (counters.last_refusal[0].load(Relaxed) != 0).then(|| WHOLE.lock())?;
        let [when_and_why, requested, limit, live, held, largest_free, waited] =
            counters.last_refusal.each_ref().map(|word| word.load(Relaxed));
        let (node, limit) = (counters.identity()?.1, (limit != usize::MAX).then_some(limit));
        Some(Self {
            micros: when_and_why as u64 >> 8,
            // Another process may be of a later version, with causes that this one lacks.
            cause: Cause::from_code(when_and_why as u8).unwrap_or(Cause::System),
            requested,
            figures: PoolFigures { node, limit, live, held, largest_free },
            waited: Duration::from_nanos(waited as u64),
        })
    }

    pub(crate) fn latest(all: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        all.into_iter().flatten().max_by_key(|refusal| refusal.micros)
    }

    pub(crate) fn into_error(self) -> AllocError {
        AllocError::in_pool(self.cause.into(), self.requested, self.figures, self.waited)
    }
}
