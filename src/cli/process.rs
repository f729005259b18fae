//! Other processes, and their figures by node.

use std::collections::BTreeMap;
use std::fs;

use numapool::{NodeId, PoolStats, Snapshot};

/// The name that the process gave itself. It is not escaped.
pub fn name(pid: u32) -> String {
    let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned()
}

/// When the process started, which tells it from a later one with its id. `None` once it has ended.
pub fn birth(pid: u32) -> Option<u64> {
    let status = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = &status[status.iter().rposition(|&byte| byte == b')')? + 1..];
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    fields.next().filter(|&state| state != "Z")?;
    fields.nth(18)?.parse().ok()
}

/// The sum of some pools' figures.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub live: usize,
    pub peak: usize,
    pub held: usize,
    /// The sum over the pools that have one.
    pub limit: Option<usize>,
    pub held_without_limit: usize,
    pub waiters: usize,
    pub failures: u64,
    pub spills: u64,
    pub allocations: u64,
    pub remote_frees: u64,
}

impl Usage {
    fn of(pool: &PoolStats) -> Self {
        let stats = pool.stats();
        Self {
            live: stats.live_bytes(),
            peak: stats.peak_bytes(),
            held: stats.held_bytes(),
            limit: stats.limit_bytes(),
            held_without_limit: stats.limit_bytes().map_or(stats.held_bytes(), |_| 0),
            waiters: stats.waiters(),
            failures: stats.failures(),
            spills: stats.spills_out(),
            allocations: stats.allocations(),
            remote_frees: stats.remote_frees(),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            live: self.live.saturating_add(other.live),
            peak: self.peak.saturating_add(other.peak),
            held: self.held.saturating_add(other.held),
            limit: self.limit.into_iter().chain(other.limit).reduce(usize::saturating_add),
            held_without_limit: self.held_without_limit.saturating_add(other.held_without_limit),
            waiters: self.waiters.saturating_add(other.waiters),
            failures: self.failures.saturating_add(other.failures),
            spills: self.spills.saturating_add(other.spills),
            allocations: self.allocations.saturating_add(other.allocations),
            remote_frees: self.remote_frees.saturating_add(other.remote_frees),
        }
    }
}

/// `None` stands for unplaced memory.
pub type ByNode = BTreeMap<Option<NodeId>, Usage>;

pub fn by_node<'a>(snapshots: impl IntoIterator<Item = &'a Snapshot>) -> ByNode {
    let mut nodes = ByNode::new();
    for pool in snapshots.into_iter().flat_map(Snapshot::pools) {
        let usage = nodes.entry(pool.node()).or_default();
        *usage = usage.plus(Usage::of(pool));
    }
    nodes
}
