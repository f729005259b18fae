//! Publishes figures through the `metrics` crate, from outside the allocation path.

use metrics::{Unit, counter, describe_counter, describe_gauge, gauge};

use super::Snapshot;
use super::series::{Family, Gone};
use crate::os::Mutex;
use crate::registry::{ProcessState, Registry};

/// The states that have published to each recorder, by the recorder's address. A state that has
/// been dropped stays while any other there is open, so that no counter falls.
static PUBLISHERS: Mutex<Vec<(usize, Vec<&'static Registry>)>> = Mutex::new(Vec::new());

impl ProcessState {
    /// As [`Snapshot::publish_metrics`], for this state's pools. If other states have published to
    /// the same recorder, the series are the sums over all of them.
    pub fn publish_metrics(&self) {
        let recorder = metrics::with_recorder(|recorder| std::ptr::from_ref(recorder).addr());
        let registries = PUBLISHERS.with(|all| {
            all.retain(|(_, registries)| registries.iter().any(|registry| !registry.is_closed()));
            let index = all.iter().position(|&(known, _)| known == recorder).unwrap_or_else(|| {
                all.push((recorder, Vec::new()));
                all.len() - 1
            });
            let registries = &mut all[index].1;
            if !registries.iter().any(|&known| std::ptr::eq(known, self.registry)) {
                registries.push(self.registry);
            }
            registries.clone()
        });
        Snapshot::of_meters(registries.into_iter().flat_map(Registry::meters)).publish_metrics();
    }
}

impl Snapshot {
    /// Writes the figures to the `metrics` crate's recorder. Call it before each scrape, or on a
    /// timer, on [`Snapshot::current`] or on [`Observer::current`](crate::Observer::current), which
    /// adds the kernel's figures.
    ///
    /// Everything is described and set afresh, so a recorder that is installed late misses nothing.
    pub fn publish_metrics(&self) {
        for family in self.families(Gone::Zero) {
            let Family { name, help, .. } = family;
            let unit = match name {
                _ if name.contains("_bytes") => Unit::Bytes,
                _ if name.contains("_seconds") => Unit::Seconds,
                _ => Unit::Count,
            };
            for (labels, value) in &family.series {
                if family.is_counter() {
                    describe_counter!(name, unit, help);
                    counter!(name, labels).absolute(*value as u64);
                } else {
                    describe_gauge!(name, unit, help);
                    gauge!(name, labels).set(*value);
                }
            }
        }
    }
}
