//! The figures of all of a process's pools.

use std::collections::BTreeMap;

use super::accounts::{AccountUsage, Accounts};
use super::node_usage::NodeUsage;
use super::outside::{self, Shared};
use super::room::Room;
use crate::budget::accounts;
use crate::pool::all_pools;
use crate::stack::tracking;
use crate::stats::{Counters, Meter, PoolKind, Stats};
use crate::types::{Error, NodeId};

/// The figures of one kind of pool on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolStats {
    kind: PoolKind,
    stats: Stats,
}

impl PoolStats {
    /// `registry` for a `ProcessState`'s pools, `global` for the global allocator's or `malloc`'s,
    /// and `unplaced` for what those leave to first touch.
    pub fn name(&self) -> &'static str {
        self.kind.name()
    }

    /// `None` for unplaced memory.
    pub fn node(&self) -> Option<NodeId> {
        (self.kind != PoolKind::Unplaced).then_some(self.stats.node())
    }

    /// The figures. Those of several `ProcessState`s are added up, peaks included.
    pub fn stats(&self) -> &Stats {
        &self.stats
    }
}

/// The figures of every pool of a process. An [`Observer`](crate::Observer) adds the kernel's, and
/// can sum several processes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pools: Vec<PoolStats>,
    /// Under the tightest limit of a pool on each node.
    pub(super) pool_rooms: BTreeMap<NodeId, Room>,
    /// `None` if they were not looked at.
    pub(super) accounts: Option<Accounts>,
    pub(super) nodes: Vec<NodeUsage>,
    pub(super) processes: Vec<(u32, Snapshot)>,
}

impl Snapshot {
    /// This process's figures.
    pub fn current() -> Self {
        let budgets = all_pools().flat_map(|pool| [pool.budget(), pool.budget().root()]);
        let pools = Self::of_meters(budgets.map(|budget| budget.meter()));
        let mut accounts = Accounts::default();
        accounts::for_each_listed(|account| accounts.add(account));
        Self { accounts: Some(accounts), ..pools }
    }

    /// Each counts once, however often it comes.
    pub(super) fn of_meters(meters: impl Iterator<Item = &'static Meter>) -> Self {
        let meters: BTreeMap<_, _> =
            meters.map(|meter| (std::ptr::from_ref(meter), meter)).collect();
        Self::from_rows(meters.into_values().map(|meter| (meter.counters(), tracking::read(meter))))
    }

    /// The figures of another process of the same user, which is not disturbed and need not have
    /// prepared anything.
    ///
    /// Live bytes are right to within 256 KiB for each thread, as peaks are. Counts of blocks, and
    /// [`Stats::total_bytes`], lack at most the process's last 250 ms of activity and 256 KiB for
    /// each thread. The rest is exact.
    pub fn of_process(pid: u32) -> Result<Self, Error> {
        Ok(Self::of_copy(&outside::read(pid)?))
    }

    pub(super) fn of_copy(Shared { rows, accounts }: &Shared) -> Self {
        let with_stats = |row| Some((row, Stats::from_outside(row, Counters::identity(row)?.1)));
        let pools = Self::from_rows(rows.iter().filter_map(with_stats));
        Self { accounts: Some(accounts.clone()), ..pools }
    }

    fn from_rows<'a>(rows: impl Iterator<Item = (&'a Counters, Stats)>) -> Self {
        let mut sums: BTreeMap<_, Stats> = BTreeMap::new();
        let mut pool_rooms: BTreeMap<_, Room> = BTreeMap::new();
        for (counters, stats) in rows {
            let Some((kind, node)) = counters.identity() else { continue };
            if let Some(room) = Room::of_pool(counters, &stats) {
                pool_rooms.entry(node).and_modify(|it| *it = it.tighter(room)).or_insert(room);
            }
            let stats = if counters.is_closed() { stats.without_history() } else { stats };
            // The row of unplaced memory bears whichever node was first to need it.
            let is_unplaced = kind == PoolKind::Unplaced;
            let key = (is_unplaced, (!is_unplaced).then_some(node), kind);
            sums.entry(key).and_modify(|sum| *sum = sum.plus(stats)).or_insert(stats);
        }
        let pools = sums.into_iter().map(|((.., kind), stats)| PoolStats { kind, stats }).collect();
        Self { pools, pool_rooms, accounts: None, nodes: Vec::new(), processes: Vec::new() }
    }

    /// One node's figures over the global heap and every `ProcessState`, or `None` if none has used
    /// it. Peaks are added up too, and there is a limit only if each has one.
    pub fn node_total(&self, node: impl Into<NodeId>) -> Option<Stats> {
        let node = Some(node.into());
        self.pools
            .iter()
            .filter(|pool| pool.node() == node)
            .map(|pool| pool.stats)
            .reduce(Stats::plus)
    }

    /// In order of node, with unplaced memory last.
    pub fn pools(&self) -> &[PoolStats] {
        &self.pools
    }

    /// The 100 accounts with the most live bytes, largest first.
    pub fn accounts(&self) -> &[AccountUsage] {
        self.accounts.as_ref().map_or(&[], |accounts| &accounts.largest)
    }

    /// How many accounts there are, listed or not.
    pub fn account_count(&self) -> usize {
        self.accounts.as_ref().map_or(0, |accounts| accounts.count)
    }

    /// The kernel's figures for each node that has a pool or a page, in order of node. Empty unless
    /// an [`Observer`](crate::Observer) took the snapshot.
    pub fn nodes(&self) -> &[NodeUsage] {
        &self.nodes
    }

    /// The id and the share of each process that [`Observer::processes`](crate::Observer::processes)
    /// has summed, in order of id.
    pub fn processes(&self) -> impl ExactSizeIterator<Item = (u32, &Snapshot)> {
        self.processes.iter().map(|(pid, snapshot)| (*pid, snapshot))
    }
}
