//! The metrics' names and meanings, and Prometheus's text format.

use std::fmt::Write;

use super::accounts::{AccountUsage, Accounts};
use super::node_usage::Resident;
use super::{NodeUsage, PoolStats, Room, Snapshot};
use crate::stats::Stats;

type Labels = Vec<(&'static str, String)>;

/// One metric, with a value for each set of labels.
pub(super) struct Family {
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    pub(super) series: Vec<(Labels, f64)>,
}

impl Family {
    fn gauge(
        name: &'static str,
        help: &'static str,
        series: impl IntoIterator<Item = (Labels, usize)>,
    ) -> Self {
        Self { name, help, series: series.into_iter().map(|(it, n)| (it, n as f64)).collect() }
    }

    pub(super) fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }
}

struct OfPool {
    name: &'static str,
    help: &'static str,
    value: fn(&Stats) -> Option<f64>,
}

macro_rules! series {
    ($($name:literal, $help:literal, |$stats:ident| $value:expr;)*) => {
        &[$(OfPool {
            name: concat!("numapool_", $name),
            help: $help,
            value: |$stats| Some($value as _),
        }),*]
    };
}

const OF_POOLS: &[OfPool] = series! {
    "live_bytes", "Bytes that callers hold", |it| it.live_bytes();
    "peak_bytes", "High watermark of live bytes", |it| it.peak_bytes();
    "held_bytes", "Bytes committed", |it| it.held_bytes();
    "held_peak_bytes", "High watermark of held bytes", |it| it.held_peak_bytes();
    "limit_bytes", "Limit on held bytes", |it| it.limit_bytes()?;
    "largest_block_bytes", "Largest block granted", |it| it.largest_block_bytes();
    "waiters", "Requests waiting for memory", |it| it.waiters();
    "allocated_bytes_total", "Bytes granted", |it| it.total_bytes();
    "allocations_total", "Blocks granted", |it| it.allocations();
    "frees_total", "Blocks freed", |it| it.frees();
    "remote_frees_total", "Frees from another node", |it| it.remote_frees();
    "failures_total", "Requests that failed", |it| it.failures();
    "waits_total", "Requests that had to wait", |it| it.waits();
    "spills_out_total", "Requests that another node served", |it| it.spills_out();
    "spills_in_total", "Requests served for another node", |it| it.spills_in();
    "wait_seconds_total", "Time spent waiting for memory", |it| it.wait_time().as_secs_f64();
    // The `metrics` crate's counters are integers, so there the one above moves in whole seconds.
    "waited_seconds", "Time spent waiting for memory, as a gauge", |it| it.wait_time().as_secs_f64();
};

fn of_pools(pools: &[PoolStats]) -> impl Iterator<Item = Family> {
    let labels = |pool: &PoolStats| {
        let node = pool.node().map_or("none".to_owned(), |node| node.to_string());
        vec![("node", node), ("pool", pool.name().to_owned())]
    };
    OF_POOLS.iter().map(move |&OfPool { name, help, value }| {
        let series = pools.iter().filter_map(|pool| Some((labels(pool), value(pool.stats())?)));
        Family { name, help, series: series.collect() }
    })
}

/// Every limit has its series, and not only the one that binds, so that labels stay as they are.
fn of_nodes(nodes: &[NodeUsage]) -> [Family; 4] {
    let node = |usage: &NodeUsage| ("node", usage.node.to_string());
    let resident = nodes.iter().flat_map(|usage| {
        let labels = Resident::KINDS.map(|kind| vec![node(usage), ("kind", kind.to_owned())]);
        labels.into_iter().zip(usage.resident.to_array())
    });
    let remote = nodes.iter().map(|usage| (vec![node(usage)], usage.remote));
    let rooms = |value: fn(&Room) -> usize| {
        nodes.iter().flat_map(move |usage| {
            let labels = move |room: &Room| vec![node(usage), ("limit", room.name().to_owned())];
            usage.rooms.iter().map(move |room| (labels(room), value(room)))
        })
    };
    [
        Family::gauge("numapool_resident_bytes", "Bytes that the kernel has on the node", resident),
        Family::gauge("numapool_remote_bytes", "Resident bytes where no thread runs", remote),
        Family::gauge("numapool_room_bytes", "Bytes left under a limit", rooms(Room::left_bytes)),
        Family::gauge("numapool_room_limit_bytes", "Size of a limit", rooms(Room::limit_bytes)),
    ]
}

/// What becomes of the series of an account that has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gone {
    LeftOut,
    /// For a recorder, which would otherwise repeat the last value for ever.
    #[cfg(feature = "metrics")]
    Zero,
}

/// Nothing for a process that has never had an account.
fn of_accounts(accounts: &Accounts, gone: Gone) -> Option<[Family; 4]> {
    let named = Some(accounts.labelled()).filter(|named| !named.is_empty())?;
    let by_name = |value: fn(&AccountUsage) -> usize| {
        let shown = named.iter().filter(move |(_, it)| it.is_some() || gone != Gone::LeftOut);
        shown.map(move |(name, it)| (vec![("account", name.clone())], it.as_ref().map_or(0, value)))
    };
    let [live, peak] = [AccountUsage::live_bytes, AccountUsage::peak_bytes].map(by_name);
    let largest = [(Vec::new(), accounts.largest.first().map_or(0, AccountUsage::live_bytes))];
    Some([
        Family::gauge("numapool_account_live_bytes", "Bytes charged to an account", live),
        Family::gauge("numapool_account_peak_bytes", "High watermark of an account", peak),
        Family::gauge("numapool_largest_account_bytes", "Most live bytes of any account", largest),
        Family::gauge("numapool_accounts", "Accounts that exist", [(Vec::new(), accounts.count)]),
    ])
}

/// A label's value, which may be a user's text.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))
}

impl Snapshot {
    /// Those that have a series.
    pub(super) fn families(&self, gone: Gone) -> impl Iterator<Item = Family> {
        let count = Some(self.processes.len()).filter(|&it| it > 0).map(|it| (Vec::new(), it));
        let processes = Family::gauge("numapool_processes", "Processes in the figures", count);
        let all = of_pools(self.pools()).chain(of_nodes(self.nodes())).chain([processes]);
        let accounts = self.accounts.as_ref().and_then(|accounts| of_accounts(accounts, gone));
        all.chain(accounts.into_iter().flatten()).filter(|family| !family.series.is_empty())
    }

    /// The figures in Prometheus's text format. A pool's are labelled with `node` and `pool`.
    pub fn to_prometheus(&self) -> String {
        let mut text = String::new();
        for family in self.families(Gone::LeftOut) {
            let Family { name, help, .. } = family;
            let kind = if family.is_counter() { "counter" } else { "gauge" };
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for (labels, value) in family.series {
                let pairs = labels.iter().map(|(key, value)| format!("{key}={}", quoted(value)));
                let _ = match pairs.collect::<Vec<_>>().join(",").as_str() {
                    "" => writeln!(text, "{name} {value}"),
                    pairs => writeln!(text, "{name}{{{pairs}}} {value}"),
                };
            }
        }
        text
    }
}
