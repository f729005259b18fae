//! One node's live bytes as a log is replayed.

use std::collections::HashMap;

/// A timeline never has more.
const MOST_SPANS: usize = 1024;

/// What one operation holds on the node.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    pub(super) bytes: u64,
    pub(super) blocks: u64,
}

/// Copying every share at each new peak would be slow. A share is copied only when it first
/// changes after one.
#[derive(Default)]
struct Tracked {
    now: Share,
    saved: Share,
    saved_for_peak: u64,
}

#[derive(Default)]
pub(super) struct Node {
    pub(super) live: u64,
    pub(super) peak: u64,
    pub(super) peak_ns: u64,
    pub(super) allocations: u64,
    pub(super) remote_frees: u64,
    pub(super) waits: u64,
    pub(super) waited_ns: u64,
    pub(super) spills: u64,
    pub(super) failures: u64,
    pub(super) timeline: Timeline,
    peaks_seen: u64,
    shares: HashMap<u32, Tracked>,
}

impl Node {
    /// Only a block's own size is ever taken away.
    pub(super) fn change(&mut self, ns: u64, operation: u32, bytes: i64, blocks: i64) {
        let share = self.shares.entry(operation).or_default();
        if share.saved_for_peak != self.peaks_seen {
            (share.saved, share.saved_for_peak) = (share.now, self.peaks_seen);
        }
        share.now.bytes = share.now.bytes.saturating_add_signed(bytes);
        share.now.blocks = share.now.blocks.saturating_add_signed(blocks);
        self.live = self.live.saturating_add_signed(bytes);
        if self.live > self.peak {
            (self.peak, self.peak_ns) = (self.live, ns);
            self.peaks_seen += 1;
        }
        self.timeline.note(ns, self.live);
    }

    /// Gives a block to another operation. It counts as that one's at the peak too, if the block
    /// is older than the peak.
    pub(super) fn rename(&mut self, from: u32, to: u32, bytes: u64, born_after_peaks: u64) {
        let was_at_peak = born_after_peaks < self.peaks_seen;
        for (operation, sign) in [(from, -1), (to, 1)] {
            let share = self.shares.entry(operation).or_default();
            if share.saved_for_peak != self.peaks_seen {
                (share.saved, share.saved_for_peak) = (share.now, self.peaks_seen);
            }
            for share in
                [&mut share.now, &mut share.saved].into_iter().take(1 + was_at_peak as usize)
            {
                share.bytes = share.bytes.saturating_add_signed(sign * bytes as i64);
                share.blocks = share.blocks.saturating_add_signed(sign);
            }
        }
    }

    pub(super) fn peaks_seen(&self) -> u64 {
        self.peaks_seen
    }

    pub(super) fn at_peak(&self) -> impl Iterator<Item = (u32, Share)> {
        self.shares.iter().map(|(&operation, it)| {
            (operation, if it.saved_for_peak == self.peaks_seen { it.saved } else { it.now })
        })
    }

    pub(super) fn at_end(&self) -> impl Iterator<Item = (u32, Share)> {
        self.shares.iter().map(|(&operation, it)| (operation, it.now))
    }
}

/// The most that was live in each span of time. Spans double in length as the log goes on.
#[derive(Default)]
pub(super) struct Timeline {
    /// A span is two to this power, in nanoseconds.
    shift: u32,
    highs: Vec<u64>,
    latest: u64,
}

impl Timeline {
    pub(super) fn note(&mut self, ns: u64, live: u64) {
        while ns >> self.shift >= MOST_SPANS as u64 {
            self.shift += 1;
            self.highs =
                self.highs.chunks(2).map(|pair| pair[0].max(pair[pair.len() - 1])).collect();
        }
        let spans = self.highs.len().max((ns >> self.shift) as usize + 1);
        self.highs.resize(spans, self.latest);
        self.highs[spans - 1] = self.highs[spans - 1].max(live);
        self.latest = live;
    }

    /// The start of each span in which the figure changes, and the figure.
    pub(super) fn points(&self) -> Vec<(u64, u64)> {
        let mut points: Vec<_> =
            (0..).zip(&self.highs).map(|(n, &it)| (n << self.shift, it)).collect();
        points.dedup_by_key(|&mut (_, bytes)| bytes);
        points
    }
}
