//! The metrics' names and meanings, and Prometheus's text format.

use std::fmt::Write;

use super::{PoolStats, Snapshot};
use crate::stats::Stats;

pub(super) struct Series {
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    pub(super) value: fn(&Stats) -> Option<f64>,
}

impl Series {
    pub(super) fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }
}

macro_rules! series {
    ($($name:literal, $help:literal, |$stats:ident| $value:expr;)*) => {
        &[$(Series {
            name: concat!("numapool_", $name),
            help: $help,
            value: |$stats| Some($value as _),
        }),*]
    };
}

pub(super) const SERIES: &[Series] = series! {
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

/// Neither value ever holds a user's text, so neither needs escaping.
pub(super) fn labels(pool: &PoolStats) -> [(&'static str, String); 2] {
    let node = pool.node().map_or("none".to_owned(), |node| node.to_string());
    [("node", node), ("pool", pool.name().to_owned())]
}

impl Snapshot {
    /// The figures in Prometheus's text format, labelled with `node` and `pool`.
    pub fn to_prometheus(&self) -> String {
        let mut text = String::new();
        for series @ Series { name, help, value } in SERIES {
            let kind = if series.is_counter() { "counter" } else { "gauge" };
            let mut heading = Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
            for pool in self.pools() {
                let Some(value) = value(pool.stats()) else { continue };
                let labels = labels(pool).map(|(key, value)| format!("{key}=\"{value}\""));
                text.extend(heading.take());
                let _ = writeln!(text, "{name}{{{}}} {value}", labels.join(","));
            }
        }
        text
    }
}
