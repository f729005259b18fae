//! Callbacks at the watermarks.

use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::types::Amount;
use crate::types::PressureLevel::{High, Low};

#[test]
fn each_crossing_of_a_watermark_is_reported_once() {
    let shares = [0.25, 0.75].map(Amount::Share);
    for [low, high] in [[4 * MIB, 12 * MIB].map(Amount::Bytes), shares] {
        let rig = one_node(config().limit(16 * MIB).watermarks(low, high));
        let events = Arc::new(Mutex::new(Vec::new()));
        let record = Arc::clone(&events);
        rig.state.on_pressure(move |event| {
            let figures = (event.level(), event.live_bytes() / MIB, event.excess_bytes() / MIB);
            record.lock().push(figures);
        });
        let mut blocks = Vec::new();
        // The dip to five blocks stays above the low watermark.
        for count in [7, 5, 7, 0, 6, 1] {
            blocks.resize_with(count, || take(rig.pool(0), 2 * MIB));
        }
        assert_eq!(*events.lock(), [(High, 12, 8), (Low, 4, 0), (High, 12, 8), (Low, 4, 0)]);
    }
}

/// A cache that evicts what it is told to.
fn evicting_cache(rig: &Rig) -> Arc<Mutex<Vec<Stamped>>> {
    let cache = Arc::new(Mutex::new(Vec::<Stamped>::new()));
    let entries = Arc::clone(&cache);
    rig.state.on_pressure(move |event| {
        let (mut entries, mut evicted) = (entries.lock(), 0);
        while evicted < event.excess_bytes()
            && let Some(entry) = entries.pop()
        {
            evicted += entry.granted();
        }
    });
    cache
}

#[test]
fn a_cache_evicts_before_anyone_waits() {
    for size in [KIB, 64 * KIB, 1280 * KIB] {
        let rig = one_node(config().limit(8 * MIB).when_full(WhenFull::Wait(PATIENCE)));
        let (pool, cache) = (rig.pool(0), evicting_cache(&rig));
        for _ in 0..32 * MIB / size {
            let entry = take(pool, size);
            cache.lock().push(entry);
        }
        assert_eq!((pool.stats().waits(), pool.stats().failures()), (0, 0));
        assert!(pool.stats().live_bytes() >= 4 * MIB, "evicted far more than was asked");
        rig.audit(cache.lock().iter());
    }
}

#[test]
fn a_refusal_below_the_high_watermark_asks_for_eviction_too() {
    let rig = one_node(config().limit(8 * MIB));
    let (pool, cache) = (rig.pool(0), evicting_cache(&rig));
    *cache.lock() = vec![take(pool, 2 * MIB), take(pool, 2 * MIB)];
    let large = take(pool, 6 * MIB);
    rig.audit([&large]);
}

#[test]
fn a_callback_that_panics_or_allocates_leaves_the_pool_usable() {
    let rig = one_node(config().limit(4 * MIB));
    let (pool, outcomes) = (rig.pool(0), Arc::new(Mutex::new(Vec::new())));
    let record = Arc::clone(&outcomes);
    rig.state.on_pressure(|_| panic!("in a callback"));
    rig.state.on_pressure(move |_| {
        record.lock().push(Stamped::new(pool, KIB).err().map(|error| error.cause()));
    });
    for _ in 0..2 {
        let (blocks, cause) = fill(pool, KIB);
        assert_eq!((blocks.len(), cause), (4096, Cause::Limit));
        rig.audit(&blocks);
    }
    rig.finish();
    // Each round: the high watermark, the refusal, the low watermark.
    assert_eq!(*outcomes.lock(), [Some(Cause::Reentrant); 6]);
}
