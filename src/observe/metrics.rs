//! Publishes figures through the `metrics` crate, from outside the allocation path.

use metrics::{Unit, counter, describe_counter, describe_gauge, gauge};

use super::Snapshot;
use super::series::{SERIES, Series, labels};
use crate::registry::ProcessState;

impl ProcessState {
    /// As [`Snapshot::publish_metrics`], for this state's pools alone.
    pub fn publish_metrics(&self) {
        Snapshot::of_registry(self).publish_metrics();
    }
}

impl Snapshot {
    /// Writes the figures to the `metrics` crate's recorder, labelled with `node` and `pool`. Call
    /// `Snapshot::current().publish_metrics()` before each scrape, or on a timer.
    ///
    /// Everything is described and set afresh, so a recorder that is installed late misses nothing.
    pub fn publish_metrics(&self) {
        for pool in self.pools() {
            let labels = labels(pool);
            for series @ &Series { name, help, value } in SERIES {
                let Some(value) = value(pool.stats()) else { continue };
                let unit = match name {
                    _ if name.contains("_bytes") => Unit::Bytes,
                    _ if name.contains("_seconds") => Unit::Seconds,
                    _ => Unit::Count,
                };
                if series.is_counter() {
                    describe_counter!(name, unit, help);
                    counter!(name, &labels).absolute(value as u64);
                } else {
                    describe_gauge!(name, unit, help);
                    gauge!(name, &labels).set(value);
                }
            }
        }
    }
}
