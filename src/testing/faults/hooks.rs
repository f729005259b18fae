//! Visitors that fail, panic or call back into their pool.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;

use super::*;

/// Refuses each region of a workload in turn, from between two visitors that must stay balanced.
fn refuse_each_region(refuse: fn() -> io::Result<()>, message: &str) {
    for nth in 0.. {
        let mut rig = one_node(config());
        let (offered, released) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let (offer, release) = (Arc::clone(&offered), Arc::clone(&released));
        rig.add_audited_visitor();
        let on_alloc = move |_| if offer.fetch_add(1, Relaxed) == nth { refuse() } else { Ok(()) };
        rig.state.add_visitor(on_alloc, move |_| _ = release.fetch_add(1, Relaxed)).unwrap();
        rig.add_audited_visitor();

        let (mut workload, mut refusals) = (Workload::default(), 0);
        for step in random_steps(2).take(80) {
            if let Err(error) = workload.apply(rig.pool(0), step) {
                assert_eq!(error.cause(), Cause::Visitor);
                assert!(error.to_string().contains(message), "{error}");
                refusals += 1;
            }
            rig.audit(&workload.blocks);
        }
        drop(workload);
        rig.finish();
        assert_eq!(released.load(Relaxed) + refusals, offered.load(Relaxed));
        if refusals == 0 {
            return assert!(nth >= 3, "the workload needs too few regions");
        }
    }
}

#[test]
fn a_visitor_that_fails_undoes_the_earlier_ones() {
    refuse_each_region(|| Err(io::Error::other("the device is gone")), "the device is gone");
}

#[test]
fn a_visitor_that_panics_fails_only_its_request() {
    refuse_each_region(|| panic!("in a visitor"), "a visitor refused");
}

#[test]
fn a_panic_on_the_way_out_stops_neither_other_visitors_nor_the_release() {
    struct PanicsAgain;
    impl Drop for PanicsAgain {
        fn drop(&mut self) {
            panic!("in the drop of a panic's payload");
        }
    }
    let mut rig = one_node(config());
    rig.add_audited_visitor();
    rig.state.add_visitor(|_| Ok(()), |_| std::panic::panic_any(PanicsAgain)).unwrap();
    exercise(&rig, rig.pool(0), 80);
    rig.finish();
}

#[test]
fn a_visitor_that_allocates_from_its_own_pool_gets_an_error() {
    let rig = one_node(config().when_full(WhenFull::Wait(PATIENCE)));
    let (pool, outcomes) = (rig.pool(0), Arc::new(Mutex::new(Vec::new())));
    let record = Arc::clone(&outcomes);
    let on_free = move |_| {
        let attempt = |size| Stamped::new(pool, size).err().map(|error| error.cause());
        record.lock().extend([64, 100 * KIB, 4 * MIB].map(attempt));
    };
    let same = on_free.clone();
    let on_alloc = move |region| {
        same(region);
        Ok(())
    };
    rig.state.add_visitor(on_alloc, on_free).unwrap();
    // The second region arrives while this thread's cache could serve the visitor.
    drop([(); 8].map(|()| take(pool, 64)));
    drop(take(pool, 4 * MIB));
    rig.finish();
    assert_eq!(*outcomes.lock(), [Some(Cause::Reentrant); 12]);
}

#[test]
fn a_visitor_may_free_trim_and_use_another_pool() {
    let mut rig = Rig::new(machine(4 * KIB, &[0, 1]), config());
    rig.add_audited_visitor();
    let (pool, other) = (rig.pool(0), rig.pool(1));
    let (victims, has_failed) =
        (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
    let (to_free, failure) = (Arc::clone(&victims), Arc::clone(&has_failed));
    let on_free = move |region: crate::types::Region| {
        if region.node() == pool.node() {
            let victim: Option<Stamped> = to_free.lock().pop();
            drop(victim);
            pool.trim();
            failure.fetch_or(Stamped::new(other, KIB).is_err(), Relaxed);
        }
    };
    let same = on_free.clone();
    let on_alloc = move |region| {
        same(region);
        Ok(())
    };
    rig.state.add_visitor(on_alloc, on_free).unwrap();
    *victims.lock() = [64, 100 * KIB, 2 * MIB, 64, 3 * MIB].map(|size| take(pool, size)).into();
    while !victims.lock().is_empty() {
        drop(take(pool, 4 * MIB));
        pool.trim();
    }
    assert!(!has_failed.load(Relaxed));
    rig.finish();
}
