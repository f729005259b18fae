//! A process's largest accounts, and which of their names get series in the metrics.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::os::Mutex;
use crate::stats::{AccountName, ListedAccount};
use crate::wrappers::account::Account;

/// A process can have a million, and a snapshot must fit in a heap that is nearly full.
const MOST_LISTED: usize = 100;
const MOST_NAMES: usize = 64;

/// One [`Account`]'s figures, each right to within 64 KiB for each thread inside it. A parent's
/// bytes include its children's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccountUsage {
    name: AccountName,
    live: usize,
    peak: usize,
}

impl AccountUsage {
    /// As the program gave it, control characters included. Several accounts may have one name.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Allocated and not yet freed.
    pub fn live_bytes(&self) -> usize {
        self.live
    }

    /// The most that has been live.
    pub fn peak_bytes(&self) -> usize {
        self.peak
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Accounts {
    /// By live bytes, and then by peak.
    pub(super) largest: Vec<AccountUsage>,
    /// Those that are not listed too.
    pub(super) count: usize,
}

impl Accounts {
    pub(super) fn add(&mut self, ListedAccount { name, live, peak, .. }: ListedAccount) {
        self.count += 1;
        self.rank(AccountUsage { name, live, peak });
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        self.count += other.count;
        other.largest.iter().for_each(|&account| self.rank(account));
    }

    fn rank(&mut self, account: AccountUsage) {
        let key = |it: &AccountUsage| Reverse((it.live, it.peak));
        let rank = self.largest.partition_point(|other| key(other) <= key(&account));
        if rank < MOST_LISTED {
            self.largest.truncate(MOST_LISTED - 1);
            self.largest.insert(rank, account);
        }
    }

    /// Every name that this process has ever put in a label, with the largest account that now has it.
    pub(super) fn labelled(&self) -> Vec<(String, Option<AccountUsage>)> {
        static NAMES: Mutex<Names> = Mutex::new(Names::new());
        // The names outlive whichever request is being served.
        let names = Account::outside(|| {
            NAMES.with(|names| names.admit(self.largest.iter().map(AccountUsage::name)).clone())
        });
        let largest = |name: &str| self.largest.iter().find(|it| it.name() == name).copied();
        names.iter().map(|name| (name.clone(), largest(name))).collect()
    }
}

/// A recorder never forgets a series, and Prometheus pays for each that it has seen. So a name that
/// is admitted stays for good, and there are never more than [`MOST_NAMES`].
struct Names {
    admitted: BTreeSet<String>,
    offered_last: BTreeSet<String>,
}

impl Names {
    const fn new() -> Self {
        Self { admitted: BTreeSet::new(), offered_last: BTreeSet::new() }
    }

    /// Half of the places are for names that come twice running, or a few scrapes' worth of short
    /// requests would leave none for the tenants.
    fn admit<'a>(&mut self, offered: impl Iterator<Item = &'a str> + Clone) -> &BTreeSet<String> {
        for name in offered.clone() {
            let places = if self.offered_last.contains(name) { MOST_NAMES } else { MOST_NAMES / 2 };
            if self.admitted.len() < places {
                self.admitted.insert(name.to_owned());
            }
        }
        self.offered_last = offered.map(str::to_owned).collect();
        &self.admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passing_names_leave_room_for_one_that_lasts_and_lasting_ones_are_bounded() {
        let mut names = Names::new();
        for request in 0..1000 {
            names.admit([request.to_string().as_str()].into_iter());
        }
        assert!(!names.admit(["tenant"].into_iter()).contains("tenant"));
        assert!(names.admit(["tenant"].into_iter()).contains("tenant"));
        for step in 0..1000 {
            names.admit([format!("slow {}", step / 2).as_str()].into_iter());
        }
        assert!(names.admitted.len() == MOST_NAMES && names.admitted.contains("tenant"));
    }
}
