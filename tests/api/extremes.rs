//! Nothing, and far too much.

use std::alloc::System;
use std::time::Duration;

use numapool::{Amount, Buffer, BufferPool, Cause, ErrorKind, Policy, ProcessState};

use crate::support::{Block, KIB, MIB, PATIENT, assert_error, least_limit, open, steady};

const LARGEST: usize = isize::MAX as usize;
const POLICIES: [Policy; 4] = [Policy::Strict, Policy::Preferred, Policy::Bind, Policy::FirstTouch];

#[test]
fn zero_bytes_always_succeed_and_count_for_nothing() {
    let (state, pool) = open(steady().limit(0));
    let before = pool.stats();
    drop(state);
    for align in (0..64).map(|shift| 1 << shift) {
        let block = Block::aligned(pool, 0, align).unwrap();
        assert_eq!((block.granted(), block.as_ptr().addr() % align), (0, 0));
    }
    assert_eq!(pool.stats(), before);
}

#[test]
fn vast_sizes_and_alignments_fail_at_once() {
    let vast = [LARGEST, LARGEST - 8 * KIB, 1 << 62, 1 << 47].map(|size| (size, 1));
    let askew = [(1, 1 << 62), (1 << 62, 1 << 61), (LARGEST - 4095, 4096), (64, 1 << 47)];
    for policy in POLICIES {
        let (_state, pool) = open(steady().policy(policy).when_full(PATIENT));
        for (size, align) in vast.into_iter().chain(askew) {
            let error = Block::aligned(pool, size, align).unwrap_err();
            assert_eq!((error.cause(), error.waited()), (Cause::TooLarge, Duration::ZERO));
            assert_eq!(error.requested_bytes(), size);
            assert!(error.to_string().contains("can never fit"), "{error}");
        }
        assert_eq!((pool.stats().failures(), pool.stats().held_bytes()), (8, 0));
    }
}

#[test]
fn vast_growth_leaves_the_block_as_it_was() {
    for policy in POLICIES {
        let (_state, pool) = open(steady().policy(policy).when_full(PATIENT));
        for size in [0, 64, 64 * KIB, 2 * MIB] {
            let mut block = Block::new(pool, size).unwrap();
            assert_eq!(block.resize(LARGEST).unwrap_err().cause(), Cause::TooLarge);
            assert_eq!(pool.stats().live_bytes(), size);
        }
    }
}

#[test]
fn more_than_the_node_has_fails_at_once() {
    let (state, pool) = open(steady().when_full(PATIENT));
    let node_bytes = state.topology().node(pool.node()).unwrap().memory_bytes().unwrap();
    assert_eq!(Block::new(pool, node_bytes + 1).unwrap_err().cause(), Cause::TooLarge);
}

#[test]
fn lengths_that_overflow_are_errors() {
    let (_state, pool) = open(steady());
    for error in [
        Buffer::<u8>::zeroed(pool, usize::MAX).unwrap_err(),
        Buffer::<u64>::zeroed(pool, usize::MAX / 8 + 2).unwrap_err(),
        Buffer::filled(pool, usize::MAX, 0u16).unwrap_err(),
        BufferPool::new(System, usize::MAX).get().unwrap_err(),
    ] {
        assert_eq!((error.cause(), error.requested_bytes()), (Cause::TooLarge, usize::MAX));
        assert!(error.to_string().contains("can never fit"), "{error}");
    }
    for align in [usize::MAX, 1 << 63, 1 << 62] {
        let error = Buffer::<u8>::zeroed_aligned(pool, 1, align).unwrap_err();
        assert_eq!(error.cause(), Cause::TooLarge);
    }
}

#[test]
fn extreme_settings_work() {
    let (_state, pool) = open(steady().limit(usize::MAX).watermarks(usize::MAX, usize::MAX));
    drop(Block::new(pool, MIB).unwrap());
    for config in [steady().limit(0), steady().keep_free(usize::MAX)] {
        let (_state, pool) = open(config.when_full(PATIENT));
        assert_eq!(Block::new(pool, 1).unwrap_err().cause(), Cause::TooLarge);
    }
}

#[test]
fn senseless_settings_are_refused() {
    for share in [-0.1, 1.5, f64::NAN, f64::INFINITY] {
        let outcome = ProcessState::with_config(steady().limit(Amount::Share(share)));
        assert_error(outcome, ErrorKind::InvalidInput, "limit");
    }
    let outcome = ProcessState::with_config(steady().limit(512));
    assert_error(outcome, ErrorKind::InvalidInput, "less than a page");
}

#[test]
fn a_tiny_limit_serves_every_size_up_to_itself() {
    for limit in [8, 32, 64, 128].map(|kib| least_limit().max(kib * KIB)) {
        let (_state, pool) = open(steady().limit(limit));
        for size in (1..limit).step_by(251).chain([limit]) {
            let mut block = Block::new(pool, size).unwrap();
            block.resize(size / 3 + 1).unwrap();
        }
        assert_eq!(pool.stats().live_bytes(), 0);
    }
}
