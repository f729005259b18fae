//! What each account holds as a log is replayed. Accounts of one name count as one.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use super::summary::AccountSummary;

#[derive(Default)]
struct Figures {
    live: u64,
    peak: u64,
}

pub(super) type Name = Rc<str>;

/// Keeps those that hold something, and those whose peaks may yet be listed.
#[derive(Default)]
pub(super) struct Accounts {
    by_name: HashMap<Name, Figures>,
    kept_when_pruned: usize,
}

impl Accounts {
    /// `None` for no name.
    pub(super) fn named(&mut self, name: &str, listed: usize) -> Option<Name> {
        if name.is_empty() {
            return None;
        }
        if self.by_name.len() > 2 * self.kept_when_pruned.max(10 * listed) {
            let mut peaks: Vec<_> =
                self.by_name.iter().map(|(name, it)| (Reverse(it.peak), name.clone())).collect();
            let last = peaks.select_nth_unstable(listed).1.clone();
            self.by_name
                .retain(|name, it| it.live > 0 || (Reverse(it.peak), name) <= (last.0, &last.1));
            self.kept_when_pruned = self.by_name.len();
        }
        Some(
            self.by_name
                .get_key_value(name)
                .map_or_else(|| name.into(), |(known, _)| known.clone()),
        )
    }

    pub(super) fn change(&mut self, name: &Name, bytes: i64) {
        let figures = self.by_name.entry(name.clone()).or_default();
        figures.live = figures.live.saturating_add_signed(bytes);
        figures.peak = figures.peak.max(figures.live);
    }

    pub(super) fn highest(self, listed: usize) -> Vec<AccountSummary> {
        let summary = |(name, Figures { live, peak }): (Name, _)| AccountSummary {
            name: name.to_string(),
            peak_bytes: peak,
            live_bytes: live,
        };
        let mut all: Vec<_> = self.by_name.into_iter().map(summary).collect();
        all.sort_by(|a, b| (b.peak_bytes, &a.name).cmp(&(a.peak_bytes, &b.name)));
        all.truncate(listed);
        all
    }
}
