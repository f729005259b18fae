//! Figures as the `metrics` crate's recorder receives them.

use std::collections::BTreeMap;
use std::time::Duration;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use numapool::{NodePool, ProcessState, WhenFull};

use crate::support::{Block, MIB, open, steady};

fn scrape(state: &ProcessState, pool: NodePool) -> BTreeMap<String, f64> {
    let recorder = DebuggingRecorder::new();
    // Twice, because publishing again must not add to the counters.
    metrics::with_local_recorder(&recorder, || (0..2).for_each(|_| state.publish_metrics()));
    let mut values = BTreeMap::new();
    for (key, unit, help, value) in recorder.snapshotter().snapshot().into_vec() {
        let (name, node) = (key.key().name(), pool.node().to_string());
        let labels: Vec<_> = key.key().labels().map(|label| (label.key(), label.value())).collect();
        assert_eq!(labels, [("node", node.as_str()), ("pool", "registry")]);
        assert!(unit.is_some() && help.is_some(), "{name} is not described");
        let value = match (value, name.ends_with("_total")) {
            (DebugValue::Counter(count), true) => count as f64,
            (DebugValue::Gauge(level), false) => level.into_inner(),
            (value, _) => panic!("{name} is a {value:?}"),
        };
        values.insert(name.strip_prefix("numapool_").unwrap().to_owned(), value);
    }
    values
}

#[test]
fn watermarks_and_waiting_time_are_published() {
    let (state, pool) = open(steady().limit(16 * MIB));
    drop([4, 6].map(|size| Block::new(pool, size * MIB).unwrap()));
    let _kept = Block::new(pool, 3 * MIB).unwrap();
    Block::new(pool.when_full(WhenFull::Wait(Duration::from_millis(20))), 15 * MIB).unwrap_err();
    Block::new(pool, 15 * MIB).unwrap_err();
    pool.trim();

    let (values, stats) = (scrape(&state, pool), pool.stats());
    for (name, expected) in [
        ("live_bytes", 3 * MIB),
        ("peak_bytes", 10 * MIB),
        ("held_bytes", 3 * MIB),
        ("held_peak_bytes", stats.held_peak_bytes()),
        ("limit_bytes", 16 * MIB),
        ("largest_block_bytes", 6 * MIB),
        ("allocated_bytes_total", 13 * MIB),
        ("allocations_total", 3),
        ("frees_total", 2),
        ("remote_frees_total", stats.remote_frees() as usize),
        ("failures_total", 2),
        ("waits_total", 1),
        ("waiters", 0),
    ] {
        assert_eq!(values[name], expected as f64, "{name}");
    }
    assert!(values["waited_seconds"] >= 0.02);
}

#[test]
fn a_pool_without_a_limit_publishes_none() {
    let (state, pool) = open(steady());
    let values = scrape(&state, pool);
    assert_eq!((values.get("limit_bytes"), values.get("live_bytes")), (None, Some(&0.0)));
}

#[test]
fn two_states_add_up_and_do_not_overwrite_each_other() {
    let recorder = DebuggingRecorder::new();
    let [(first, one), (second, other)] = [(); 2].map(|()| open(steady()));
    let _kept = [Block::new(one, 2 * MIB).unwrap(), Block::new(other, 3 * MIB).unwrap()];
    metrics::with_local_recorder(&recorder, || {
        [&first, &second, &first].into_iter().for_each(ProcessState::publish_metrics);
    });
    let all = recorder.snapshotter().snapshot().into_vec();
    let value_of = |name: &str| &all.iter().find(|(key, ..)| key.key().name() == name).unwrap().3;
    assert_eq!(*value_of("numapool_live_bytes"), DebugValue::Gauge(((5 * MIB) as f64).into()));
    assert_eq!(*value_of("numapool_allocations_total"), DebugValue::Counter(2));
}
