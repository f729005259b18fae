//! Other processes, and their figures by node.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use numapool::{ErrorKind, NodeId, PoolStats, Snapshot};

use crate::failure::Failure;
use crate::present::escape;
use crate::procfs;

/// The process that a user means by `id`, which may be a thread's, or that of a `numapool run`
/// that waits for its program. Says so on stderr if that is another.
pub fn meant_by(id: u32) -> Result<u32, Failure> {
    let status = fs::read(directory(id).join("status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let owner = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    let (pid, relation) = match owner {
        Some(owner) if owner != id => (owner, "is a thread of"),
        _ if is_numapool_run(id) => {
            let absent = format!("process {id} is `numapool run`, and has no program running now");
            (children(id).min().ok_or(Failure::new(absent))?, "is `numapool run`, which runs")
        }
        _ => return Ok(id),
    };
    let _ = writeln!(io::stderr(), "{id} {relation} process {pid} ({})", escape(&name(pid)));
    meant_by(pid)
}

fn is_numapool_run(pid: u32) -> bool {
    let words = fs::read(directory(pid).join("cmdline")).unwrap_or_default();
    let is_ours = ["numapool", &name(std::process::id())].contains(&&*name(pid));
    is_ours && words.split(|&byte| byte == 0).nth(1) == Some(b"run")
}

/// The process's figures. If it has none but a descendant does, as under a shell or `sudo`, the
/// error names that one.
pub fn snapshot(pid: u32) -> Result<Snapshot, Failure> {
    Snapshot::of_process(pid).map_err(|error| {
        let has_none = error.kind() == ErrorKind::InvalidInput && birth(pid).is_some();
        match has_none.then(|| descendant_with_figures(pid)).flatten() {
            Some(other) => Failure::new(format_args!(
                "process {pid} ({}) shares no figures, but process {other} ({}), which it started, \
                 does; give that id",
                name(pid),
                name(other)
            )),
            None => error.into(),
        }
    })
}

/// Only down a line of only children, since a parent of many is no mere wrapper.
fn descendant_with_figures(pid: u32) -> Option<u32> {
    let [child] = children(pid).collect::<Vec<_>>()[..] else { return None };
    Snapshot::of_process(child).ok().map(|_| child).or_else(|| descendant_with_figures(child))
}

pub fn all() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn children(parent: u32) -> impl Iterator<Item = u32> {
    all().filter(move |&pid| procfs::stat_field(&directory(pid), 4) == Some(parent.into()))
}

fn directory(pid: u32) -> PathBuf {
    format!("/proc/{pid}").into()
}

/// The name that the process gave itself. It is not escaped.
pub fn name(pid: u32) -> String {
    let name = fs::read(directory(pid).join("comm")).unwrap_or_default();
    String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned()
}

/// When the process started, which tells it from a later one with its id. `None` once it has ended.
pub fn birth(pid: u32) -> Option<u64> {
    procfs::live_threads(pid).next().and(procfs::stat_field(&directory(pid), 22))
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
