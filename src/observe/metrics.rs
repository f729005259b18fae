//! Publishes figures through the `metrics` crate, from outside the allocation path.

use metrics::{Unit, counter, describe_counter, describe_gauge, gauge};

use crate::layers::Stats;
use crate::registry::ProcessState;

struct Series<T> {
    name: &'static str,
    unit: Unit,
    help: &'static str,
    value: fn(&Stats) -> T,
}

const fn series<T>(
    name: &'static str,
    unit: Unit,
    help: &'static str,
    value: fn(&Stats) -> T,
) -> Series<T> {
    Series { name, unit, help, value }
}

const GAUGES: [Series<Option<usize>>; 7] = [
    series("numapool_live_bytes", Unit::Bytes, "Bytes that callers hold", |s| Some(s.live_bytes())),
    series("numapool_peak_bytes", Unit::Bytes, "High watermark of live bytes", |s| {
        Some(s.peak_bytes())
    }),
    series("numapool_held_bytes", Unit::Bytes, "Bytes committed", |s| Some(s.held_bytes())),
    series("numapool_held_peak_bytes", Unit::Bytes, "High watermark of held bytes", |s| {
        Some(s.held_peak_bytes())
    }),
    series("numapool_limit_bytes", Unit::Bytes, "Limit on held bytes", Stats::limit_bytes),
    series("numapool_largest_block_bytes", Unit::Bytes, "Largest block granted", |s| {
        Some(s.largest_block_bytes())
    }),
    series("numapool_waiters", Unit::Count, "Requests waiting for memory", |s| Some(s.waiters())),
];

const COUNTERS: [Series<u64>; 9] = [
    series("numapool_allocated_bytes_total", Unit::Bytes, "Bytes granted", Stats::total_bytes),
    series("numapool_allocations_total", Unit::Count, "Blocks granted", Stats::allocations),
    series("numapool_frees_total", Unit::Count, "Blocks freed", Stats::frees),
    series(
        "numapool_remote_frees_total",
        Unit::Count,
        "Frees from another node",
        Stats::remote_frees,
    ),
    series("numapool_failures_total", Unit::Count, "Requests that failed", Stats::failures),
    series("numapool_waits_total", Unit::Count, "Requests that had to wait", Stats::waits),
    series(
        "numapool_spills_out_total",
        Unit::Count,
        "Requests that another node served",
        Stats::spills_out,
    ),
    series(
        "numapool_spills_in_total",
        Unit::Count,
        "Requests served for another node",
        Stats::spills_in,
    ),
    // The `metrics` crate's counters are integers, so this one moves in whole seconds.
    series(
        "numapool_wait_seconds_total",
        Unit::Seconds,
        "Whole seconds spent waiting for memory",
        |s| s.wait_time().as_secs(),
    ),
];

/// Everything is described and set afresh, so a recorder that is installed late misses nothing.
pub(super) fn publish(pool: &'static str, stats: &Stats) {
    let labels = [("node", stats.node().to_string()), ("pool", pool.to_owned())];
    for Series { name, unit, help, value } in GAUGES {
        if let Some(value) = value(stats) {
            describe_gauge!(name, unit, help);
            gauge!(name, &labels).set(value as f64);
        }
    }
    for Series { name, unit, help, value } in COUNTERS {
        describe_counter!(name, unit, help);
        counter!(name, &labels).absolute(value(stats));
    }
    let (name, help) = ("numapool_waited_seconds", "Time spent waiting for memory, with fractions");
    describe_gauge!(name, Unit::Seconds, help);
    gauge!(name, &labels).set(stats.wait_time().as_secs_f64());
}

impl ProcessState {
    /// Writes every pool's present figures to the `metrics` crate's recorder, labelled with `node`
    /// and `pool="registry"`. Call it before each scrape, or on a timer.
    pub fn publish_metrics(&self) {
        self.stats().iter().for_each(|stats| publish("registry", stats));
    }
}
