//! What an account has been charged, on each node. Relaxed throughout: figures publish no memory.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU32, AtomicU64, AtomicUsize};

use super::Record;
use crate::os::{Linux, StaticRef, metadata};
use crate::stats::raise;
use crate::types::NodeId;

const NO_NODE: u32 = u32::MAX;

/// A change to an account on one node.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Posting {
    /// Charges less credits.
    pub(crate) net: isize,
    /// The most that `net` has been on the way, and at least zero.
    pub(crate) high: isize,
    pub(crate) charged_bytes: u64,
    pub(crate) allocations: u64,
}

impl Posting {
    pub(crate) fn charge(bytes: usize) -> Self {
        let net = bytes as isize;
        Self { net, high: net, charged_bytes: bytes as u64, allocations: 1 }
    }

    pub(crate) fn credit(bytes: usize) -> Self {
        Self { net: -(bytes as isize), ..Self::default() }
    }

    /// For a block that is resized where it is.
    pub(crate) fn resize(from: usize, to: usize) -> Self {
        let net = to as isize - from as isize;
        Self { net, high: net.max(0), charged_bytes: net.max(0) as u64, allocations: 0 }
    }

    /// For a block that takes the place of one of `from` bytes.
    pub(crate) fn replacement(from: usize, to: usize) -> Self {
        Self { charged_bytes: to as u64, allocations: 1, ..Self::resize(from, to) }
    }

    /// Both, made by different threads at the same time.
    pub(crate) fn beside(self, other: Self) -> Self {
        Self {
            net: self.net + other.net,
            high: self.high + other.high,
            charged_bytes: self.charged_bytes + other.charged_bytes,
            allocations: self.allocations + other.allocations,
        }
    }
}

/// An account's figures, for one node or for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Figures {
    pub(crate) live: usize,
    pub(crate) peak: usize,
    pub(crate) total: u64,
    pub(crate) allocations: u64,
}

/// A record keeps the shares that it has needed when it is recycled.
pub(super) struct NodeShare {
    node: AtomicU32,
    /// Below zero while a credit is ahead of its charge.
    live: AtomicIsize,
    peak: AtomicUsize,
    total: AtomicU64,
    allocations: AtomicU64,
    next: StaticRef<NodeShare>,
}

impl NodeShare {
    pub(super) const fn new() -> Self {
        Self {
            node: AtomicU32::new(NO_NODE),
            live: AtomicIsize::new(0),
            peak: AtomicUsize::new(0),
            total: AtomicU64::new(0),
            allocations: AtomicU64::new(0),
            next: StaticRef::empty(),
        }
    }

    /// Takes the share for `node` if nobody has it, and returns whether it is that node's.
    #[inline]
    fn claim(&self, node: u32) -> bool {
        match self.node.load(Relaxed) {
            NO_NODE => self
                .node
                .compare_exchange(NO_NODE, node, Relaxed, Relaxed)
                .map_or_else(|other| other == node, |_| true),
            owner => owner == node,
        }
    }
}

#[inline]
fn add(live: &AtomicIsize, peak: &AtomicUsize, posting: Posting) {
    let before = live.fetch_add(posting.net, Relaxed);
    if posting.high > 0 {
        raise(peak, before.wrapping_add(posting.high).max(0) as usize);
    }
}

/// The live bytes and their peak with `unposted` added. The peak is kept, so that it never falls.
fn read(live: &AtomicIsize, peak: &AtomicUsize, unposted: Posting) -> Figures {
    let posted = live.load(Relaxed);
    raise(peak, posted.wrapping_add(unposted.high).max(0) as usize);
    let live = posted.wrapping_add(unposted.net).max(0) as usize;
    let (total, allocations) = (unposted.charged_bytes, unposted.allocations);
    Figures { live, peak: peak.load(Relaxed).max(live), total, allocations }
}

impl Record {
    fn shares(&'static self) -> impl Iterator<Item = &'static NodeShare> {
        std::iter::successors(Some(&self.first_share), |share| share.next.get())
    }

    /// `None` if there is no memory for one. Then only the figures by node fall short.
    #[inline]
    fn share_of(&'static self, node: NodeId) -> Option<&'static NodeShare> {
        let mut share = &self.first_share;
        while !share.claim(node.get()) {
            if share.next.get().is_none() {
                share.next.fill(metadata::place(&Linux, None, NodeShare::new).ok()?);
            }
            share = share.next.get()?;
        }
        Some(share)
    }

    pub(super) fn clear_shares(&'static self) {
        for share in self.shares() {
            share.node.store(NO_NODE, Relaxed);
            share.live.store(0, Relaxed);
            share.peak.store(0, Relaxed);
            share.total.store(0, Relaxed);
            share.allocations.store(0, Relaxed);
        }
    }

    /// Adds to this account and those above it, in place of `booked` bytes, and marks them if that passes
    /// a limit. After the credit for its last block, the record may be another account's.
    pub(crate) fn post(&'static self, node: NodeId, posting: Posting, booked: isize) {
        for account in self.lineage() {
            add(account.row.live(), account.row.peak(), posting);
            if let Some(share) = account.share_of(node) {
                add(&share.live, &share.peak, posting);
                if posting.charged_bytes > 0 {
                    share.total.fetch_add(posting.charged_bytes, Relaxed);
                    share.allocations.fetch_add(posting.allocations, Relaxed);
                }
            }
            account.take_room(self, posting, booked);
        }
        if posting.net != 0 {
            self.change_holds(posting.net as i64);
        }
    }

    /// Without what threads have yet to post.
    #[inline]
    pub(crate) fn posted_live(&self) -> isize {
        self.row.live().load(Relaxed)
    }

    /// The same, from memory that no other process shares.
    pub(super) fn live_by_shares(&'static self) -> isize {
        self.shares().map(|share| share.live.load(Relaxed)).sum()
    }

    pub(crate) fn posted_live_on(&'static self, node: NodeId) -> isize {
        let share = self.shares().find(|share| share.node.load(Relaxed) == node.get());
        share.map_or(0, |share| share.live.load(Relaxed))
    }

    /// Makes `node` one of its [`nodes`](Self::nodes), and of those above it.
    pub(crate) fn note_node(&'static self, node: NodeId) {
        self.lineage().for_each(|account| _ = account.share_of(node));
    }

    pub(crate) fn nodes(&'static self) -> impl Iterator<Item = NodeId> {
        let nodes = self.shares().map(|share| share.node.load(Relaxed));
        nodes.filter(|&node| node != NO_NODE).map(NodeId::new)
    }

    /// For `node`, or for all nodes.
    pub(crate) fn figures(&'static self, node: Option<NodeId>, unposted: Posting) -> Figures {
        let shares = || {
            self.shares().filter(|it| node.is_none_or(|node| it.node.load(Relaxed) == node.get()))
        };
        let figures = match node {
            None => read(self.row.live(), self.row.peak(), unposted),
            Some(_) => shares()
                .next()
                .map_or_else(Figures::default, |it| read(&it.live, &it.peak, unposted)),
        };
        shares().fold(figures, |sum, share| Figures {
            total: sum.total + share.total.load(Relaxed),
            allocations: sum.allocations + share.allocations.load(Relaxed),
            ..sum
        })
    }

    /// For a forked child's one thread: drops the other threads' bookings, and brings the row into line
    /// with the record if it is the child's own.
    pub(super) fn recount(&'static self, has_own_row: bool) {
        let is_open = self.holds.load(Relaxed) != 0;
        let live = self.live_by_shares();
        // A needless store would copy the parent's page.
        if is_open && self.limit().is_some() {
            self.limit.forget_bookings(live);
        }
        match is_open {
            _ if !has_own_row => {}
            true => self.row.live().store(live, Relaxed),
            false => self.row.close(),
        }
    }
}
