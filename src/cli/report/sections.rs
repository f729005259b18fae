//! A summary as tables, which the terminal and the page each draw in their own way.

use std::fmt::{self, Display};

use numapool::ByteSize;

use super::summary::{Holding, NodeSummary, Summary};
use crate::present::percent;

#[derive(Clone, Copy)]
pub(super) enum Datum<'a> {
    Text(&'a str),
    Node(Option<u32>),
    Number(i128),
    Bytes(Option<u64>),
    Nanos(u64),
    Percent(f64),
    Address(u64),
}
use Datum::{Address, Bytes, Nanos, Node, Percent, Text};

impl Datum<'_> {
    /// What a column of figures is sorted by.
    pub(super) fn magnitude(self) -> Option<f64> {
        Some(match self {
            Text(_) => return None,
            Node(id) => id.map_or(-1.0, f64::from),
            Self::Number(number) => number as f64,
            Bytes(bytes) => bytes.map_or(-1.0, |bytes| bytes as f64),
            Nanos(number) | Address(number) => number as f64,
            Percent(share) => share,
        })
    }
}

impl Display for Datum<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Text("") => f.write_str("(unnamed)"),
            Text(text) => f.write_str(text),
            Node(Some(id)) => id.fmt(f),
            Node(None) => f.write_str("none"),
            Self::Number(number) => number.fmt(f),
            Bytes(Some(bytes)) => ByteSize::new(bytes as usize).fmt(f),
            Bytes(None) => f.write_str("-"),
            Nanos(nanos @ ..1_000_000_000) => write!(f, "{:.1} ms", nanos as f64 / 1e6),
            Nanos(nanos) => write!(f, "{:.2} s", nanos as f64 / 1e9),
            Percent(share) => f.write_str(&percent(share)),
            Address(address) => write!(f, "{address:#x}"),
        }
    }
}

pub(super) struct Section<'a> {
    pub(super) title: &'static str,
    pub(super) columns: &'static [&'static str],
    pub(super) rows: Vec<Vec<Datum<'a>>>,
}

fn section<'a, const N: usize>(
    title: &'static str,
    columns: &'static [&'static str; N],
    rows: impl Iterator<Item = [Datum<'a>; N]>,
) -> Section<'a> {
    Section { title, columns, rows: rows.map(Vec::from).collect() }
}

fn number<'a>(number: impl Into<i128>) -> Datum<'a> {
    Datum::Number(number.into())
}

fn size<'a>(bytes: u64) -> Datum<'a> {
    Bytes(Some(bytes))
}

/// Largest first, whichever node they are on.
fn holdings<'a>(
    summary: &'a Summary,
    title: &'static str,
    of: fn(&NodeSummary) -> (&[Holding], u64),
) -> Section<'a> {
    let mut all: Vec<_> =
        summary.nodes.iter().flat_map(|node| of(node).0.iter().map(move |it| (node, it))).collect();
    all.sort_by_key(|(_, it)| std::cmp::Reverse(it.bytes));
    let rows = all.into_iter().map(|(node, it)| {
        let share = Percent(100.0 * it.bytes as f64 / of(node).1.max(1) as f64);
        [Node(node.id), size(it.bytes), share, number(it.blocks), Text(&it.operation)]
    });
    section(title, &["Node", "Bytes", "Share", "Blocks", "Operation"], rows)
}

/// Those that have rows.
pub(super) fn sections(summary: &Summary) -> Vec<Section<'_>> {
    let nodes = summary.nodes.iter().map(|it| {
        let [allocations, waits, spills, failures] =
            [it.allocations, it.waits, it.spills, it.failures].map(number);
        let (peak, end) = (size(it.peak_bytes), size(it.live_bytes));
        [Node(it.id), peak, Nanos(it.peak_ns), end, allocations, waits, spills, failures]
    });
    let steps = summary.steps.iter();
    let steps =
        steps.map(|it| [number(it.id), size(it.peak_bytes), size(it.live_bytes), Text(&it.handle)]);
    let accounts = summary.accounts.iter();
    let accounts = accounts.map(|it| [size(it.peak_bytes), size(it.live_bytes), Text(&it.name)]);
    let failures = summary.failures.iter().map(|it| {
        let [asked, live, limit] = [it.bytes, it.live_bytes, it.limit_bytes].map(Bytes);
        let (cause, operation) = (Text(&it.cause), Text(&it.operation));
        [Nanos(it.ns), Node(it.node), asked, live, limit, cause, number(it.step), operation]
    });
    let routes = summary.cross_node_frees.iter();
    let routes = routes
        .map(|it| [number(it.node), number(it.thread_node), size(it.bytes), number(it.blocks)]);
    let deferred = summary.unmatched_deferred_frees.iter().map(|it| {
        [Nanos(it.ns), Address(it.address), Bytes(it.bytes), number(it.step), Text(&it.operation)]
    });
    let mut sections = vec![
        section(
            "Nodes",
            &[
                "Node",
                "Peak",
                "Reached at",
                "At the end",
                "Allocations",
                "Waits",
                "Spills",
                "Failures",
            ],
            nodes,
        ),
        holdings(summary, "Live at each node's peak", |it| (&it.at_peak, it.peak_bytes)),
        section("Steps with the highest peaks", &["Step", "Peak", "At the end", "Handle"], steps),
        section("Accounts with the highest peaks", &["Peak", "At the end", "Account"], accounts),
        holdings(summary, "Never freed", |it| (&it.never_freed, it.live_bytes)),
        section(
            "Failed requests",
            &["Time", "Node", "Asked", "Live", "Limit", "Cause", "Step", "Operation"],
            failures,
        ),
        section("Cross-node frees", &["Node", "Freed from node", "Bytes", "Blocks"], routes),
        section(
            "Deferred frees that never happened",
            &["Time", "Address", "Bytes", "Step", "Operation"],
            deferred,
        ),
    ];
    sections.retain(|section| !section.rows.is_empty());
    sections
}

/// One sentence about the log as a whole.
pub(super) fn overview(summary: &Summary) -> String {
    let process = summary.pid.map(|pid| format!(" of process {pid}")).unwrap_or_default();
    let events = crate::present::count(summary.events as usize, "event");
    let unknown = match summary.frees_of_unknown_blocks {
        0 => String::new(),
        count => {
            format!(" Frees of blocks from before the log, which no figure includes: {count}.")
        }
    };
    format!("{events}{process} in {}.{unknown}", Nanos(summary.duration_ns))
}
