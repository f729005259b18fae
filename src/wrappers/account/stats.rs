//! An account's figures: what has been posted to it, and what threads still have on their tabs.

use super::Account;
use crate::budget::accounts::{Figures, Posting, Record};
use crate::pool;
use crate::types::NodeId;

/// What an account has on one node. Bytes are as granted, which is at least what was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage(Figures);

impl Usage {
    /// Allocated and not yet freed. Exact while no thread is allocating or freeing for the account.
    pub fn live_bytes(&self) -> usize {
        self.0.live
    }

    /// The most that has been live, to within 64 KiB for each thread inside the account.
    pub fn peak_bytes(&self) -> usize {
        self.0.peak
    }

    /// All that was ever allocated.
    pub fn total_bytes(&self) -> u64 {
        self.0.total
    }

    /// The number of blocks ever allocated. A `realloc` that moves counts as one.
    pub fn allocations(&self) -> u64 {
        self.0.allocations
    }
}

/// An account's figures at one moment; see [`Account::stats`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccountStats {
    whole: Usage,
    nodes: Vec<(NodeId, Usage)>,
}

impl AccountStats {
    pub(super) fn of(record: &'static Record) -> Self {
        // Reading must not change what is read.
        Account::outside(|| {
            let mut tabs: Vec<_> = record.nodes().map(|node| (node, Posting::default())).collect();
            tabs.sort_by_key(|&(node, _)| node);
            let mut all = Posting::default();
            pool::for_each_tab(record, |node, tab| {
                all = all.beside(tab);
                for (_, sum) in tabs.iter_mut().filter(|(own, _)| *own == node) {
                    *sum = sum.beside(tab);
                }
            });
            let on_node = |&(node, tabs): &_| (node, Usage(record.figures(Some(node), tabs)));
            Self {
                whole: Usage(record.figures(None, all)),
                nodes: tabs.iter().map(on_node).collect(),
            }
        })
    }

    /// As [`Usage::live_bytes`], on all nodes.
    pub fn live_bytes(&self) -> usize {
        self.whole.live_bytes()
    }

    /// As [`Usage::peak_bytes`], of all nodes together.
    pub fn peak_bytes(&self) -> usize {
        self.whole.peak_bytes()
    }

    /// As [`Usage::total_bytes`], on all nodes.
    pub fn total_bytes(&self) -> u64 {
        self.whole.total_bytes()
    }

    /// As [`Usage::allocations`], on all nodes.
    pub fn allocations(&self) -> u64 {
        self.whole.allocations()
    }

    /// Each node that the account has used, in order. A block counts on its pool's node; one that is
    /// left to first touch, on the node of the thread that asked for it.
    pub fn nodes(&self) -> &[(NodeId, Usage)] {
        &self.nodes
    }

    /// All zeros for a node that the account has not used.
    pub fn on_node(&self, node: impl Into<NodeId>) -> Usage {
        let node = node.into();
        self.nodes.iter().find(|(own, _)| *own == node).map_or_else(Usage::default, |&(_, it)| it)
    }
}
