//! Keeps a pool from growing far past the most that it has ever had in use.
//!
//! Free spans that are too small for a request stay resident while new memory is committed for it.
//! Giving them back first keeps the peak near glibc's, which unmaps large blocks as they are freed.
//! But a program whose sizes only vary would then fault the same memory in again and again, so the
//! allowance widens whenever memory that was given back would have served a later request.

use crate::types::MIB;

pub(super) struct Footprint {
    peak_in_use: usize,
    /// The bytes of the requests that a span which was given back could have served.
    regret: usize,
    largest_given_back: usize,
}

impl Footprint {
    pub(super) const NEW: Self = Self { peak_in_use: 0, regret: 0, largest_given_back: 0 };

    /// For a pool that has `committed`, of which `dirty` is free, and is about to grow by `growth`
    /// for a span of `needed` bytes: how much it should give back first.
    pub(super) fn excess(
        &mut self,
        committed: usize,
        dirty: usize,
        growth: usize,
        needed: usize,
    ) -> usize {
        if needed <= self.largest_given_back {
            self.regret = self.regret.saturating_add(needed);
        }
        self.peak_in_use = self.peak_in_use.max(committed.saturating_sub(dirty) + growth);
        let peak = self.peak_in_use;
        let slack = 8 * MIB + (peak / 8).saturating_add(self.regret).min(peak / 2);
        (committed + growth).saturating_sub(peak + slack).min(dirty)
    }

    pub(super) fn note_given_back(&mut self, largest: usize) {
        self.largest_given_back = largest;
    }
}
