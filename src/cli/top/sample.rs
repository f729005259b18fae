//! Readings, and the rates between two of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Instant;

use numapool::{AccountUsage, NodeId, NodeUsage, Observer, Snapshot, Topology};

use crate::failure::Failure;
use crate::process::{self, Subject, Usage};
use crate::stat::{self, notes};

pub(super) struct Sample {
    taken: Instant,
    pub(super) snapshot: Snapshot,
    /// The kernel's `numa_miss` and `numa_foreign`, for the whole machine.
    misses: BTreeMap<NodeId, [u64; 2]>,
}

impl Sample {
    pub(super) fn take(
        subject: Subject,
        observer: &mut Observer,
        topology: &Topology,
    ) -> Result<Self, Failure> {
        let snapshot = subject.read(observer)?;
        let nodes = topology.nodes().iter().map(|node| node.id());
        let misses = nodes.filter_map(|node| Some((node, kernel_misses(node)?))).collect();
        Ok(Self { taken: Instant::now(), snapshot, misses })
    }
}

fn kernel_misses(node: NodeId) -> Option<[u64; 2]> {
    let text = fs::read_to_string(format!("/sys/devices/system/node/node{node}/numastat")).ok()?;
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    Some([field("numa_miss")?, field("numa_foreign")?])
}

#[derive(Default)]
pub(super) struct Row {
    pub(super) node: Option<NodeId>,
    pub(super) usage: Usage,
    /// `None` for a node that is not in use, and for unplaced memory.
    pub(super) kernel: Option<NodeUsage>,
    /// Each second: allocations, remote frees, misses and foreign pages.
    pub(super) rates: [Option<f64>; 4],
}

pub(super) struct View {
    pub(super) title: String,
    /// Nodes in use come first.
    pub(super) rows: Vec<Row>,
    /// Largest first, and empty when one process was asked for.
    pub(super) processes: Vec<Listed>,
    /// The largest, and their heading.
    pub(super) accounts: (Vec<AccountUsage>, String),
    pub(super) notes: Vec<String>,
}

pub(super) struct Listed {
    pub(super) pid: u32,
    pub(super) name: String,
    pub(super) usage: Usage,
    pub(super) resident: usize,
}

impl View {
    pub(super) fn new(subject: Subject, old: &Sample, new: &Sample, topology: &Topology) -> Self {
        let seconds = (new.taken - old.taken).as_secs_f64();
        let rate =
            |old: u64, new: u64| (seconds > 0.0).then(|| new.saturating_sub(old) as f64 / seconds);
        // Only processes that are in both readings, so that comings and goings make no spikes.
        let [before, after] = [(old, new), (new, old)].map(|(this, other)| {
            let others: BTreeSet<_> = other.snapshot.processes().map(|(pid, _)| pid).collect();
            let common = this.snapshot.processes().filter(|(pid, _)| others.contains(pid));
            process::by_node(common.map(|(_, snapshot)| snapshot))
        });
        let mut nodes = process::by_node([&new.snapshot]);
        for node in topology.nodes().iter().filter(|node| node.memory_bytes() != Some(0)) {
            nodes.entry(Some(node.id())).or_default();
        }
        let row = |(node, usage): (Option<NodeId>, Usage)| {
            let [before, after] =
                [&before, &after].map(|it| it.get(&node).copied().unwrap_or_default());
            let kernel =
                |index: usize| rate(old.misses.get(&node?)?[index], new.misses.get(&node?)?[index]);
            let allocations = rate(before.allocations, after.allocations);
            let remote_frees = node.and(rate(before.remote_frees, after.remote_frees));
            let rates = [allocations, remote_frees, kernel(0), kernel(1)];
            let kernel = new.snapshot.nodes().iter().find(|it| Some(it.node()) == node).cloned();
            Row { node, usage, kernel, rates }
        };
        let mut rows: Vec<_> = nodes.into_iter().map(row).collect();
        rows.sort_by_key(|row| (row.usage.peak == 0, row.node.is_none(), row.kernel.is_none()));

        let listed = |(pid, snapshot): (u32, &Snapshot)| Listed {
            pid,
            name: process::name(pid),
            usage: process::by_node([snapshot]).into_values().fold(Usage::default(), Usage::plus),
            resident: snapshot.nodes().iter().map(NodeUsage::resident_bytes).sum(),
        };
        let all = new.snapshot.processes().filter(|_| !matches!(subject, Subject::Process(_)));
        let mut processes: Vec<_> = all.map(listed).collect();
        processes.sort_by_key(|process| Reverse(process.resident));
        let outside = notes::outside_heap(&new.snapshot).map(|(_, warning)| warning);
        let notes = outside.into_iter().chain(notes::shared_pages(&new.snapshot)).collect();
        let (accounts, heading) = stat::largest_accounts(&new.snapshot);
        let accounts = (accounts.to_vec(), heading);
        Self { title: subject.title(&new.snapshot), rows, processes, accounts, notes }
    }
}
