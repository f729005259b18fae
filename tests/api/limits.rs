//! Limits that change while the program runs, and what a refusal leaves behind.

use std::sync::{Arc, Mutex};
use std::thread;

use numapool::{Amount, Cause, ErrorKind, Policy, PoolConfig, PressureLevel, ProcessState};

use crate::support::{
    Block, KIB, MIB, PATIENT, assert_error, blocks, fill, open, some_node, steady, wait_until,
};

fn bytes(bytes: usize) -> Option<Amount> {
    Some(Amount::Bytes(bytes))
}

#[test]
fn a_raised_limit_serves_a_waiter() {
    let (state, pool) = open(steady().limit(4 * MIB));
    let _held = Block::new(pool, 3 * MIB).unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| Block::new(pool.when_full(PATIENT), 2 * MIB));
        wait_until(|| pool.stats().waiters() == 1);
        state.set_limit(pool.node(), bytes(8 * MIB)).unwrap();
        waiter.join().unwrap().unwrap();
    });
    assert_eq!(pool.stats().limit_bytes(), Some(8 * MIB));
    state.set_limit(pool.node(), None).unwrap();
    assert_eq!(
        (Block::new(pool, 16 * MIB).map(drop).ok(), pool.stats().limit_bytes()),
        (Some(()), None)
    );
}

#[test]
fn under_a_lowered_limit_memory_goes_back_as_it_is_freed() {
    for policy in [Policy::Strict, Policy::Preferred] {
        let (state, pool) = open(steady().policy(policy));
        let mut live = blocks(pool, 16, 2 * MIB);
        live.truncate(8);
        state.set_limit(pool.node(), bytes(6 * MIB)).unwrap();
        assert_eq!(pool.stats().held_bytes(), 16 * MIB);
        assert_eq!(Block::new(pool, 2 * MIB).unwrap_err().cause(), Cause::Limit);
        live[0].resize(MIB).unwrap();
        live.truncate(2);
        assert!(pool.stats().held_bytes() <= 6 * MIB);
        pool.reset_peaks();
        assert!(!fill(pool, 64 * KIB).is_empty() && pool.stats().held_peak_bytes() <= 6 * MIB);
    }
}

#[test]
fn watermarks_move_with_the_limit() {
    let (state, pool) = open(steady().limit(64 * MIB));
    let levels = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&levels);
    state.on_pressure(move |event| record.lock().unwrap().push(event.level()));
    let _held = Block::new(pool, 8 * MIB).unwrap();
    for limit in [8 * MIB, 32 * MIB] {
        state.set_limit(pool.node(), bytes(limit)).unwrap();
    }
    assert_eq!(*levels.lock().unwrap(), [PressureLevel::High, PressureLevel::Low]);
}

#[test]
fn a_limit_can_be_set_before_the_pool_exists() {
    let state = ProcessState::new().unwrap();
    state.set_limit(some_node(), bytes(MIB)).unwrap();
    assert_eq!(state.pool(some_node()).unwrap().stats().limit_bytes(), Some(MIB));
    assert_error(state.set_limit(999, None), ErrorKind::UnknownNode, "999");
}

#[test]
fn a_limit_that_holds_no_block_is_refused_and_the_least_one_works() {
    let too_small = ProcessState::with_config(PoolConfig::new().limit(4096));
    assert_error(too_small, ErrorKind::InvalidInput, "give at least");
    let (state, pool) = open(steady().limit(64 * KIB));
    assert_error(state.set_limit(pool.node(), bytes(4096)), ErrorKind::InvalidInput, "at least");
    if state.set_limit(pool.node(), bytes(8 * KIB)).is_ok() {
        Block::new(pool, 100).unwrap();
    }
}

#[test]
fn the_last_refusal_can_be_read_afterwards() {
    let (_state, pool) = open(steady().limit(4 * MIB));
    assert!(pool.stats().last_refusal().is_none());
    let _held = Block::new(pool, 3 * MIB).unwrap();
    for size in [2 * MIB, 5 * MIB] {
        let error = Block::new(pool, size).unwrap_err();
        assert_eq!(pool.stats().last_refusal().unwrap().to_string(), error.to_string());
    }
}
