use std::fs;
use std::time::{Duration, Instant};

use numapool::{Cause, NodePool, PoolConfig, WhenFull};

use super::start_waiter;
use crate::support::{Block, HANG, MIB, PATIENT, open, steady, wait_until};

const SHORT: Duration = Duration::from_millis(120);

fn assert_gives_up_after(pool: NodePool, patience: Duration) {
    let _all = Block::new(pool, MIB).unwrap();
    let started = Instant::now();
    let error = Block::new(pool, 64).unwrap_err();
    let (elapsed, stats) = (started.elapsed(), pool.stats());
    assert!(patience <= error.waited() && error.waited() <= elapsed && elapsed < HANG, "{error}");
    assert!((patience..=elapsed).contains(&stats.wait_time()), "{stats:?}");
    assert_eq!((stats.waits(), stats.waiters(), stats.failures()), (1, 0, 1));
    assert!(error.cause() == Cause::Limit && error.to_string().contains("waited"), "{error}");
}

#[test]
fn the_default_is_one_second() {
    assert_eq!(WhenFull::default(), WhenFull::Wait(Duration::from_secs(1)));
    let (_state, pool) = open(PoolConfig::new().limit(MIB));
    assert_gives_up_after(pool, Duration::from_secs(1));
}

#[test]
fn a_pool_has_its_own_deadline() {
    let (_state, pool) = open(steady().limit(MIB).when_full(WhenFull::Wait(SHORT)));
    assert_gives_up_after(pool, SHORT);
}

#[test]
fn a_handle_overrides_its_pools_deadline() {
    for of_pool in [WhenFull::Fail, PATIENT] {
        let (_state, pool) = open(steady().limit(MIB).when_full(of_pool));
        assert_gives_up_after(pool.when_full(WhenFull::Wait(SHORT)), SHORT);
    }
}

#[test]
fn a_zero_wait_never_sleeps() {
    let (_state, pool) = open(steady().limit(MIB).when_full(PATIENT));
    let _all = Block::new(pool, MIB).unwrap();
    for when_full in [WhenFull::Wait(Duration::ZERO), WhenFull::Fail] {
        let error = Block::new(pool.when_full(when_full), 64).unwrap_err();
        assert_eq!((error.cause(), error.waited()), (Cause::Limit, Duration::ZERO));
    }
    assert_eq!((pool.stats().waits(), pool.stats().failures()), (0, 2));
}

#[test]
fn a_wait_may_be_for_ever() {
    let (_state, pool) = open(steady().limit(MIB).when_full(WhenFull::Wait(Duration::MAX)));
    let all = Block::new(pool, MIB).unwrap();
    let waiter = std::thread::spawn(move || Block::new(pool, MIB));
    wait_until(|| pool.stats().waiters() == 1);
    drop(all);
    waiter.join().unwrap().unwrap();
}

#[test]
fn time_is_counted_while_a_request_waits_and_success_is_no_failure() {
    let (_state, pool) = open(steady().limit(MIB));
    let all = Block::new(pool, MIB).unwrap();
    let waiter = start_waiter(pool, MIB);
    wait_until(|| pool.stats().wait_time() >= SHORT);
    assert_eq!(pool.stats().waiters(), 1);
    drop(all);
    waiter.join().unwrap().unwrap();
    assert_eq!((pool.stats().waits(), pool.stats().waiters(), pool.stats().failures()), (1, 0, 0));
}

/// This thread's time on a CPU, in the kernel's ticks of 10 ms.
fn cpu_ticks() -> u64 {
    let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[test]
fn a_waiter_sleeps_instead_of_spinning() {
    let (_state, pool) = open(steady().limit(MIB).when_full(WhenFull::default()));
    let _all = Block::new(pool, MIB).unwrap();
    let before = cpu_ticks();
    Block::new(pool, 64).unwrap_err();
    assert!(cpu_ticks() - before < 15);
}
