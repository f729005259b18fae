//! Keeps a pool from growing far past the most that it has ever had in use.
//!
//! Free spans that are too small for a request stay resident while new memory is committed for it.
//! Giving them back first keeps the peak near glibc's, which unmaps large blocks as they are freed.
//! But a program whose sizes only vary would then fault the same memory in again and again, so the
//! allowance widens whenever memory that was given back would have served a later request.
//!
//! A vast block is different, because the program may next want that memory outside the heap. It
//! goes back as it is freed, until the program is seen to take such blocks again and again.

use crate::types::MIB;

/// Blocks up to this size are always kept for a while.
const LARGEST_KEPT: usize = 64 * MIB;
/// A request this soon after a vast block went back would have been better served by it.
const SOON_MILLIS: u32 = 1000;

pub(super) struct Footprint {
    peak_in_use: usize,
    /// The bytes that were given back and then committed again, other than to reach a new peak.
    regret: usize,
    /// Those that have not been regretted yet.
    given_back: usize,
    largest_given_back: usize,
    largest_kept: usize,
    /// The last vast block that went back as it was freed: its size, and when.
    last_vast: (usize, u32),
}

impl Footprint {
    pub(super) const NEW: Self = Self {
        peak_in_use: 0,
        regret: 0,
        given_back: 0,
        largest_given_back: 0,
        largest_kept: LARGEST_KEPT,
        last_vast: (0, 0),
    };

    /// For a pool that has `committed`, of which `dirty` is free, and is about to grow by `growth`
    /// for a span of `needed` bytes: how much it should give back first.
    pub(super) fn excess(
        &mut self,
        committed: usize,
        dirty: usize,
        growth: usize,
        needed: usize,
    ) -> usize {
        let in_use = committed.saturating_sub(dirty) + growth;
        if needed <= self.largest_given_back || in_use <= self.peak_in_use {
            self.regret = self.regret.saturating_add(needed.min(self.given_back));
            self.given_back = self.given_back.saturating_sub(needed);
        }
        self.peak_in_use = self.peak_in_use.max(in_use);
        let peak = self.peak_in_use;
        let slack = 8 * MIB + (peak / 8).saturating_add(self.regret).min(peak / 2);
        (committed + growth).saturating_sub(peak + slack).min(dirty)
    }

    /// Whether a block that is freed at `now` should stay in the pool.
    pub(super) fn keeps(&mut self, size: usize, now: u32) -> bool {
        if size > self.largest_kept {
            self.last_vast = (size, now);
        }
        size <= self.largest_kept
    }

    pub(super) fn note_growth(&mut self, needed: usize, now: u32) {
        let (size, freed_at) = self.last_vast;
        if needed > LARGEST_KEPT && needed / 2 <= size && now.wrapping_sub(freed_at) < SOON_MILLIS {
            self.largest_kept = self.largest_kept.max(2 * size);
        }
    }

    /// For when a vast span has idled until it decayed.
    pub(super) fn forget_vast_blocks(&mut self) {
        self.largest_kept = LARGEST_KEPT;
    }

    pub(super) fn note_given_back(&mut self, bytes: usize, largest: usize) {
        self.given_back = self.given_back.saturating_add(bytes.max(largest));
        self.largest_given_back = largest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_widens_only_when_memory_comes_back_below_the_peak() {
        let excess_after_regrowth = |in_use: usize| {
            let mut footprint = Footprint::NEW;
            assert_eq!(footprint.excess(60 * MIB, 0, 20 * MIB, 20 * MIB), 0);
            footprint.note_given_back(20 * MIB, MIB);
            footprint.excess((in_use + 40) * MIB, 40 * MIB, 16 * MIB, 16 * MIB) / MIB
        };
        // 120 MiB against 80, 8, an eighth and the 16 that came back; 128 against 88, 8 and an eighth.
        assert_eq!([64, 72].map(excess_after_regrowth), [6, 21]);
    }

    #[test]
    fn vast_blocks_are_kept_only_while_they_are_soon_wanted_again() {
        let mut footprint = Footprint::NEW;
        assert!(footprint.keeps(64 * MIB, 0) && !footprint.keeps(100 * MIB, 0));
        footprint.note_growth(100 * MIB, 5000);
        footprint.note_growth(MIB, 1);
        assert!(!footprint.keeps(100 * MIB, 6000));
        footprint.note_growth(110 * MIB, 6001);
        assert!(footprint.keeps(110 * MIB, 6002) && !footprint.keeps(300 * MIB, 6002));
        footprint.forget_vast_blocks();
        assert!(!footprint.keeps(110 * MIB, 9000));
    }
}
