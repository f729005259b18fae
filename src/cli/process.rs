//! Other processes, and their figures by node.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};

use numapool::{ErrorKind, NodeId, Observer, PoolStats, Snapshot};

use crate::failure::Failure;
use crate::present::{count, escape};
pub(crate) use crate::procfs::birth;
use crate::procfs::{self, directory};

/// The process that a user means by `id`, which may be a thread's, or that of a `numapool run`
/// that waits for its program. Says so on stderr if that is another.
pub fn meant_by(id: u32) -> Result<u32, Failure> {
    let (pid, relation) = match procfs::status_field(&directory(id), "Tgid:") {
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

/// What a command is to show.
#[derive(Clone, Copy)]
pub enum Subject {
    Process(u32),
    /// A process and all its descendants.
    Tree(u32),
    /// Every process that has figures and may be read.
    All,
}

impl Subject {
    pub fn new(id: u32, is_tree: bool) -> Result<Self, Failure> {
        meant_by(id).map(if is_tree { Self::Tree } else { Self::Process })
    }

    pub fn pid(self) -> Option<u32> {
        match self {
            Self::Process(pid) | Self::Tree(pid) => Some(pid),
            Self::All => None,
        }
    }

    pub fn read(self, observer: &mut Observer) -> Result<Snapshot, Failure> {
        match self {
            Self::Process(pid) => observer.processes(&[pid]).map_err(|error| explain(pid, error)),
            Self::Tree(pid) => Ok(observer.processes(&tree(pid))?),
            Self::All => {
                let pids: Vec<_> = all().filter(|&pid| Snapshot::of_process(pid).is_ok()).collect();
                // They may all have ended meanwhile.
                Ok(observer.processes(&pids).or_else(|_| observer.processes(&[]))?)
            }
        }
    }

    /// It is not escaped.
    pub fn title(self, snapshot: &Snapshot) -> String {
        let others = |root| snapshot.processes().filter(|&(pid, _)| pid != root).count();
        match (self, snapshot.processes().len()) {
            (Self::Process(pid), _) => format!("Process {pid} ({})", name(pid)),
            (Self::Tree(pid), _) => {
                format!("Process {pid} ({}) and {}", name(pid), count(others(pid), "descendant"))
            }
            (Self::All, 0) => "No process of yours uses numapool".to_owned(),
            (Self::All, 1) => "1 process".to_owned(),
            (Self::All, count) => format!("{count} processes"),
        }
    }

    /// Tells of related processes that `snapshot` lacks.
    pub fn left_out(self, snapshot: &Snapshot) -> Option<String> {
        let mut others = tree(self.pid()?);
        others.retain(|&pid| snapshot.processes().all(|(shown, _)| shown != pid));
        let mut readings = others.into_iter().map(Snapshot::of_process);
        if let Self::Tree(_) = self {
            let error = readings.find_map(|it| it.err().filter(|it| !lacks_figures(it)))?;
            return Some(format!("Not all of the tree is counted: {error}"));
        }
        let hint = "It has started processes that use numapool too; --tree adds them.";
        readings.any(|reading| reading.is_ok()).then(|| hint.to_owned())
    }
}

/// As opposed to having figures that may not be read.
fn lacks_figures(error: &numapool::Error) -> bool {
    error.kind() == ErrorKind::InvalidInput
}

/// If a process has no figures but a descendant does, as under a shell or `sudo`, names that one.
fn explain(pid: u32, error: numapool::Error) -> Failure {
    let has_none = lacks_figures(&error) && birth(pid).is_some();
    match has_none.then(|| descendant_with_figures(pid)).flatten() {
        Some(other) => Failure::new(format_args!(
            "process {pid} ({}) shares no figures, but process {other} ({}), which it started, \
             does; give that id, or add --tree",
            name(pid),
            name(other)
        )),
        None => error.into(),
    }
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

fn parent(pid: u32) -> Option<u32> {
    procfs::stat_field(&directory(pid), 4)?.try_into().ok()
}

fn children(pid: u32) -> impl Iterator<Item = u32> {
    all().filter(move |&other| parent(other) == Some(pid))
}

/// `root` and then its descendants, but for this process.
pub fn tree(root: u32) -> Vec<u32> {
    let mut children: BTreeMap<_, Vec<_>> = BTreeMap::new();
    all().for_each(|pid| children.entry(parent(pid)).or_default().push(pid));
    let (mut tree, mut next) = (vec![root], 0);
    while let Some(&pid) = tree.get(next) {
        tree.extend(children.remove(&Some(pid)).unwrap_or_default());
        next += 1;
    }
    tree.retain(|&pid| pid != std::process::id());
    tree
}

/// The name that the process gave itself. It is not escaped.
pub fn name(pid: u32) -> String {
    let name = fs::read(directory(pid).join("comm")).unwrap_or_default();
    String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned()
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
