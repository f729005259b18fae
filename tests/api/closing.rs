//! Dropping a `ProcessState` while its pools are in use.

use std::thread;

use numapool::{Buffer, Cause, PoolConfig, ProcessState};

use crate::support::{
    Block, HANG, KIB, MIB, PATIENT, RegionBook, Sleeper, blocks, open, steady, wait_until,
};

const SIZES: [usize; 5] = [16, 700, 20 * KIB, 200 * KIB, 2 * MIB];

#[test]
fn blocks_outlive_the_state_and_take_the_last_memory_with_them() {
    for is_visited in [false, true] {
        let (state, pool) = open(steady());
        let book = is_visited.then(|| RegionBook::attach(&state));
        let holder = Sleeper::new();
        let kept = holder.run(move || {
            let kept = SIZES.map(|size| Buffer::filled(pool, size, 7u8).unwrap());
            SIZES.into_iter().for_each(|size| drop(blocks(pool, 8, size)));
            kept
        });
        let held = pool.stats().held_bytes();

        drop(state);
        assert!((2 * MIB..held).contains(&pool.stats().held_bytes()));
        assert!(!book.as_ref().is_some_and(RegionBook::hooks_are_dropped));
        holder.run(move || {
            for size in SIZES {
                assert_eq!(Block::new(pool, size).unwrap_err().cause(), Cause::Closed);
            }
            assert!(kept.iter().all(|buffer| buffer.iter().all(|&byte| byte == 7)));
        });

        assert_eq!((pool.stats().live_bytes(), pool.stats().held_bytes()), (0, 0));
        assert!(book.is_none_or(|book| book.regions().is_empty() && book.hooks_are_dropped()));
        holder.exit();
        assert_eq!(pool.stats().allocations(), pool.stats().frees());
    }
}

#[test]
fn a_warm_cache_alone_keeps_nothing() {
    let (state, pool) = open(steady());
    let book = RegionBook::attach(&state);
    let sleeper = Sleeper::new();
    sleeper.run(move || SIZES.map(|size| drop(blocks(pool, 8, size))));
    drop(state);
    assert_eq!((pool.stats().held_bytes(), book.bytes()), (0, 0));
    assert!(book.hooks_are_dropped());
}

#[test]
fn an_unused_state_drops_its_visitors() {
    let state = ProcessState::new().unwrap();
    let book = RegionBook::attach(&state);
    drop(state);
    assert!(book.hooks_are_dropped());
}

#[test]
fn a_block_of_a_closed_pool_shrinks_but_does_not_grow() {
    let (state, pool) = open(steady());
    let mut block = Block::new(pool, 4 * MIB).unwrap();
    drop(state);
    assert_eq!(block.resize(5 * MIB).unwrap_err().cause(), Cause::Closed);
    block.resize(2 * MIB).unwrap();
    assert_eq!(pool.stats().held_bytes(), 2 * MIB);
}

#[test]
fn waiters_are_sent_home() {
    let (state, pool) = open(steady().limit(MIB).when_full(PATIENT));
    let _all = Block::new(pool, MIB).unwrap();
    let waiters = [64, MIB].map(|size| thread::spawn(move || Block::new(pool, size)));
    wait_until(|| pool.stats().waiters() == 2);
    drop(state);
    for waiter in waiters {
        let error = waiter.join().unwrap().unwrap_err();
        assert!(error.cause() == Cause::Closed && error.waited() < HANG, "{error}");
    }
}

#[test]
fn closing_under_busy_threads_leaves_nothing() {
    for round in 0..40 {
        let (state, pool) = open(PoolConfig::new().huge_pages(false));
        let book = (round % 2 == 0).then(|| RegionBook::attach(&state));
        let churn = move || {
            let mut kept: [Option<Block>; 13] = Default::default();
            for step in 0.. {
                match Block::new(pool, SIZES[step % 4]) {
                    Ok(block) => kept[step % kept.len()] = Some(block),
                    Err(error) => return assert_eq!(error.cause(), Cause::Closed),
                }
            }
        };
        let threads = [thread::spawn(churn), thread::spawn(churn)];
        wait_until(|| pool.stats().allocations() > round * round);
        drop(state);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        // Another thread's decay may be giving the last of it back.
        wait_until(|| pool.stats().held_bytes() == 0);
        assert!(book.is_none_or(|book| book.regions().is_empty() && book.hooks_are_dropped()));
    }
}
