//! The names of what is measured.

use numapool::traffic::{Measurement, Metric};

#[derive(Clone, Copy)]
pub(super) struct Column {
    pub(super) metric: Metric,
    /// For `--only`.
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    /// For JSON.
    pub(super) key: &'static str,
}

const fn column(metric: Metric, [name, title, key]: [&'static str; 3]) -> Column {
    Column { metric, name, title, key }
}

pub(super) const ALL: &[Column] = &[
    column(Metric::Latency, ["latency", "Latency ns", "latency_ns"]),
    column(Metric::Read, ["read", "Read GB/s", "read_gbps"]),
    column(Metric::Write, ["write", "Write GB/s", "write_gbps"]),
    column(Metric::Copy, ["copy", "Copy GB/s", "copy_gbps"]),
    column(Metric::Triad, ["triad", "Triad GB/s", "triad_gbps"]),
    column(Metric::Bounce, ["bounce", "Bounced line ns", "bounce_ns"]),
    column(Metric::Free, ["free", "Free ns", "free_ns"]),
    column(Metric::ForeignFree, ["foreign-free", "Foreign free ns", "foreign_free_ns"]),
];
/// Those that are measured on a buffer.
pub(super) const LARGE: &[Column] = ALL.split_at(5).0;
pub(super) const SMALL: &[Column] = ALL.split_at(5).1;
pub(super) const BANDWIDTHS: &[Column] = LARGE.split_at(1).1;

impl Column {
    pub(super) fn is_bandwidth(self) -> bool {
        BANDWIDTHS.iter().any(|it| it.metric == self.metric)
    }
}

/// What `--only` takes.
pub(super) fn measurements() -> impl Iterator<Item = (&'static str, Measurement)> {
    ALL.iter().map(|it| (it.name, it.metric.into())).chain([
        ("loaded", Measurement::Loaded),
        ("together", Measurement::Together),
        ("sizes", Measurement::Sizes),
    ])
}
