//! Readings, and the rates between two of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use numapool::{NodeId, Snapshot, Topology};

use crate::failure::Failure;
use crate::process::{self, Usage};

pub(super) struct Sample {
    taken: Instant,
    pub(super) processes: BTreeMap<u32, Snapshot>,
    /// The kernel's `numa_miss` and `numa_foreign`, for the whole machine.
    misses: BTreeMap<NodeId, [u64; 2]>,
}

impl Sample {
    pub(super) fn take(pid: Option<u32>, topology: &Topology) -> Result<Self, Failure> {
        let processes = match pid {
            Some(pid) => [(pid, process::snapshot(pid)?)].into(),
            None => process::all()
                .filter_map(|pid| Some((pid, Snapshot::of_process(pid).ok()?)))
                .collect(),
        };
        let nodes = topology.nodes().iter().map(|node| node.id());
        let misses = nodes.filter_map(|node| Some((node, kernel_misses(node)?))).collect();
        Ok(Self { taken: Instant::now(), processes, misses })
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
    pub(super) node_bytes: Option<usize>,
    /// Each second: allocations, remote frees, misses and foreign pages.
    pub(super) rates: [Option<f64>; 4],
}

pub(super) struct View {
    pub(super) title: String,
    /// Nodes in use come first.
    pub(super) rows: Vec<Row>,
    /// Largest first, and empty when one process was asked for.
    pub(super) processes: Vec<(u32, String, Usage)>,
}

impl View {
    pub(super) fn new(pid: Option<u32>, old: &Sample, new: &Sample, topology: &Topology) -> Self {
        let seconds = (new.taken - old.taken).as_secs_f64();
        let rate =
            |old: u64, new: u64| (seconds > 0.0).then(|| new.saturating_sub(old) as f64 / seconds);
        // Only processes that are in both readings, so that comings and goings make no spikes.
        let [before, after] = [(old, new), (new, old)].map(|(this, other)| {
            let common = this.processes.iter().filter(|(pid, _)| other.processes.contains_key(pid));
            process::by_node(common.map(|(_, snapshot)| snapshot))
        });
        let mut nodes = process::by_node(new.processes.values());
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
            let node_bytes = node.and_then(|node| topology.node(node).ok()?.memory_bytes());
            Row {
                node,
                usage,
                node_bytes,
                rates: [allocations, remote_frees, kernel(0), kernel(1)],
            }
        };
        let mut rows: Vec<_> = nodes.into_iter().map(row).collect();
        rows.sort_by_key(|row| (row.usage.peak == 0, row.node.is_none()));

        let total = |it| process::by_node([it]).into_values().fold(Usage::default(), Usage::plus);
        let listed = new.processes.iter().filter(|_| pid.is_none());
        let mut processes: Vec<_> =
            listed.map(|(&pid, snapshot)| (pid, process::name(pid), total(snapshot))).collect();
        processes.sort_by_key(|(.., usage)| Reverse(usage.held));
        let title = match (pid, processes.len()) {
            (Some(pid), _) => format!("Process {pid} ({})", process::name(pid)),
            (None, 0) => "No process of yours uses numapool".to_owned(),
            (None, 1) => "1 process".to_owned(),
            (None, count) => format!("{count} processes"),
        };
        Self { title, rows, processes }
    }
}
