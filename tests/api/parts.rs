//! `SubAllocator`, `Pool` and `Retry`, as a user puts them together.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use numapool::{
    Amount, Cause, ErrorKind, Placement, Policy, Pool, PressureLevel, Region, Retry, Snapshot,
    SubAllocator, WhenFull,
};

use crate::support::{Block, HANG, KIB, MIB, assert_error, open, some_node, steady, wait_until};

fn limited(bytes: usize) -> SubAllocator {
    SubAllocator::builder(some_node()).limit(bytes).build().unwrap()
}

#[test]
fn regions_are_usable_placed_and_held_to_the_limit() {
    let sub = limited(4 * MIB);
    let regions = [0, 1, 3 * MIB].map(|bytes| sub.take(bytes).unwrap());
    for region in regions.iter().map(|owned| owned.region()) {
        // SAFETY: the region is this test's until it is dropped.
        let bytes = unsafe { std::slice::from_raw_parts_mut(region.as_ptr(), region.bytes()) };
        bytes.fill(7);
        assert!(region.bytes() > 0 && region.node() == sub.node());
        assert_eq!(Placement::of(bytes).unwrap().percent_on(sub.node()), 100.0);
    }
    assert_eq!(sub.held_bytes(), regions.iter().map(|it| it.region().bytes()).sum::<usize>());
    let error = sub.take(MIB).unwrap_err();
    assert_eq!((error.cause(), error.limit_bytes()), (Cause::Limit, Some(4 * MIB)));
    assert_eq!(sub.take(usize::MAX).unwrap_err().cause(), Cause::TooLarge);
    drop(regions);
    assert_eq!(sub.take(4 * MIB).unwrap().region().bytes(), 4 * MIB);
}

#[test]
fn visitors_see_each_region_in_order_and_outlive_the_sub_allocator() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let note = |what: &'static str| {
        let seen = Arc::clone(&seen);
        move |region: Region| seen.lock().unwrap().push((what, region.bytes()))
    };
    let accept = |note: Box<dyn Fn(Region) + Send + Sync>| {
        move |region: Region| {
            note(region);
            if region.bytes() > MIB { Err(io::Error::other("too long")) } else { Ok(()) }
        }
    };
    let sub = SubAllocator::builder(some_node()).policy(Policy::Preferred);
    let sub = sub.visitor(accept(Box::new(note("+a"))), note("-a"));
    let sub = sub.visitor(accept(Box::new(note("+b"))), note("-b")).build().unwrap();
    assert_eq!((sub.take(2 * MIB).unwrap_err().cause(), sub.held_bytes()), (Cause::Visitor, 0));
    let region = sub.take(MIB).unwrap();
    drop((sub, region));
    let expected = [("+a", 2 * MIB), ("+a", MIB), ("+b", MIB), ("-b", MIB), ("-a", MIB)];
    assert_eq!((seen.lock().unwrap().as_slice(), Arc::strong_count(&seen)), (&expected[..], 1));
}

#[test]
fn bad_settings_are_refused_with_the_remedy() {
    assert_error(SubAllocator::builder(999).build(), ErrorKind::UnknownNode, "999");
    let tiny = SubAllocator::builder(some_node()).limit(4096).build();
    assert_error(tiny, ErrorKind::InvalidInput, "give at least");
    let spilling = Pool::builder(limited(MIB)).when_full(WhenFull::Spill).build();
    assert_error(spilling, ErrorKind::InvalidInput, "use a ProcessState");
}

#[test]
fn a_pool_built_by_hand_has_callbacks_figures_and_an_end() {
    let levels = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&levels);
    let builder = Pool::builder(limited(8 * MIB)).watermarks(MIB, 4 * MIB);
    let pool =
        builder.on_pressure(move |it| record.lock().unwrap().push(it.level())).build().unwrap();
    let handle = pool.handle();
    let block = Block::new(handle, 5 * MIB).unwrap();
    assert!(Snapshot::current().node_total(handle.node()).unwrap().live_bytes() >= 5 * MIB);
    pool.set_limit(Some(Amount::Bytes(16 * MIB))).unwrap();
    drop((Block::new(handle, 10 * MIB).unwrap(), block));
    assert_eq!(*levels.lock().unwrap(), [PressureLevel::High, PressureLevel::Low]);
    drop(pool);
    assert_eq!(Block::new(handle, 1).unwrap_err().cause(), Cause::Closed);
    assert_eq!((handle.stats().held_bytes(), Arc::strong_count(&levels)), (0, 1));
}

#[test]
fn retry_waits_for_a_free_and_serves_the_oldest_first() {
    let (_state, pool) = open(steady().limit(4 * MIB));
    let (retry, order) = (Retry::new(pool, HANG), Mutex::new(Vec::new()));
    let everything = Block::new(retry.clone(), 4 * MIB).unwrap();
    thread::scope(|scope| {
        let (retry, order) = (&retry, &order);
        scope.spawn(move || Block::new(retry, 4 * MIB).map(|_| order.lock().unwrap().push("old")));
        // Its first try, and one from its place in the queue.
        wait_until(|| pool.stats().failures() >= 2);
        scope.spawn(move || Block::new(retry, 3 * MIB).map(|_| order.lock().unwrap().push("new")));
        drop(everything);
    });
    assert_eq!(*order.lock().unwrap(), ["old", "new"]);
}

#[test]
fn retry_gives_up_at_its_deadline_and_never_waits_in_vain() {
    let (_state, pool) = open(steady().limit(MIB));
    let mut held = Block::new(Retry::new(pool, Duration::from_millis(30)), 768 * KIB).unwrap();
    let error = Block::new(Retry::new(pool, Duration::from_millis(30)), MIB).unwrap_err();
    assert!(error.cause() == Cause::Limit && error.waited() >= Duration::from_millis(30));
    let error = Block::new(Retry::new(pool, Duration::MAX), 2 * MIB).unwrap_err();
    assert_eq!((error.cause(), error.waited()), (Cause::TooLarge, Duration::ZERO));
    held.resize(64 * KIB).unwrap();
}
