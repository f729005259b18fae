//! Room to register is shared across nodes. States stand in for nodes: each has its own ledgers.

use std::time::Instant;

use super::*;

fn apart(device: &Arc<Device>) -> (ProcessState, StagingPool<usize>) {
    let (state, host) = open(steady());
    let pool = beside(&state, host).build(Arc::clone(device)).unwrap();
    (state, pool)
}

#[test]
fn idle_regions_on_another_ledger_do_not_starve_a_waiter() {
    let device = Device::with_room(MIB);
    let [(_here, first), (_there, second)] = [&device; 2].map(apart);
    let staged = first.try_acquire(4 * KIB).unwrap();
    let context = &mut Context::from_waker(Waker::noop());
    let mut waiter = pin!(second.acquire_async(4 * KIB, Duration::MAX));
    assert!(waiter.as_mut().poll(context).is_pending());
    drop(staged);
    wait_until(|| waiter.as_mut().poll(context).map(Result::unwrap).is_ready());
    assert_eq!(first.held_bytes(), 0);
}

#[test]
fn pools_take_turns_on_a_device_without_waiting() {
    let device = Device::with_room(MIB);
    let pools = [&device; 2].map(apart);
    for (_, pool) in pools.iter().cycle().take(6) {
        pool.try_acquire(MIB).unwrap();
    }
}

#[test]
fn no_more_pools_give_way_than_need_to() {
    let device = Device::with_room(2 * MIB);
    let pools = [&device; 3].map(apart);
    pools.iter().for_each(|(_, pool)| pool.reserve(1, MIB).unwrap());
    assert_eq!((device.issued(), device.bytes()), (3, 2 * MIB));
}

#[test]
fn a_pool_at_its_own_limit_takes_nothing() {
    let ((_there, reserved), (state, host)) = (apart(&Device::new()), open(steady()));
    reserved.reserve(1, MIB).unwrap();
    let full = beside(&state, host).limit(MIB).build(()).unwrap();
    assert_eq!((until_refused(&full, MIB).len(), reserved.held_bytes()), (1, MIB));
}

#[test]
fn after_a_vain_try_only_regions_that_stay_idle_are_taken() {
    let devices = [Device::with_room(MIB), Device::new()];
    let [(_here, full), (_there, busy)] = devices.each_ref().map(apart);
    let (_only, started) = (full.try_acquire(MIB).unwrap(), Instant::now());
    // A stall of about a second rightly costs one more registration.
    let mut stalls = 0;
    let mut round = || {
        let began = Instant::now();
        busy.try_acquire(64 * KIB).unwrap();
        full.try_acquire(64 * KIB).unwrap_err();
        stalls += usize::from(began.elapsed() > Duration::from_millis(900));
    };
    round();
    wait_until(|| {
        round();
        started.elapsed() > Duration::from_millis(1200)
    });
    assert!((2..=2 + stalls).contains(&devices[1].issued()), "{}", devices[1].issued());
    wait_until(|| full.try_acquire(MIB).is_err() && busy.held_bytes() == 0);
}
