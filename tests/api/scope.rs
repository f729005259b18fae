//! Exact figures for one request.

use std::alloc::System;
use std::sync::Barrier;
use std::thread;

use numapool::{Buffer, Scope, ScopeBytes};

use crate::support::{Block, MIB, Witness, open, steady};

fn figures(bytes: ScopeBytes) -> (u64, usize, usize) {
    (bytes.total_bytes(), bytes.peak_bytes(), bytes.live_bytes())
}

#[test]
fn twelve_freed_and_four_kept() {
    let exact = Scope::new(System);
    drop(Block::new(&exact, 12));
    let _kept = Block::new(&exact, 4);
    assert_eq!(figures(exact.stats().requested()), (16, 12, 4));
    assert_eq!(figures(exact.stats().granted()), (16, 12, 4));

    let (_state, pool) = open(steady());
    let rounding = Scope::new(pool);
    drop(Block::new(&rounding, 12));
    let _kept = Block::new(&rounding, 4);
    assert_eq!(figures(rounding.stats().requested()), (16, 12, 4));
    assert_eq!(figures(rounding.stats().granted()), (32, 16, 16));
}

#[test]
fn a_failure_changes_no_figure() {
    let (_state, pool) = open(steady().limit(MIB));
    let scope = Scope::new(pool);
    let mut kept = Block::new(&scope, 1000).unwrap();
    let before = scope.stats();
    Block::new(&scope, MIB).unwrap_err();
    Buffer::<u8, _>::zeroed(&scope, 2 * MIB).unwrap_err();
    kept.resize(MIB).unwrap_err();
    assert_eq!(scope.stats(), before);
}

#[test]
fn the_scope_goes_away_with_its_last_block() {
    let (allocator, is_dropped) = Witness::new();
    let scope = Scope::new(allocator);
    let [first, last] = [1u8, 2].map(|value| Buffer::filled(scope.clone(), 10, value).unwrap());
    drop(scope);
    thread::spawn(move || drop(first)).join().unwrap();

    assert_eq!(*last, [2; 10]);
    assert_eq!(figures(last.allocator().stats().requested()), (20, 20, 10));
    assert!(!is_dropped());
    drop(last);
    assert!(is_dropped());
}

#[test]
fn a_parent_counts_its_children_and_they_count_only_themselves() {
    let parent = Scope::new(System);
    let children = [(); 2].map(|()| Scope::new(parent.clone()));
    let _own = Block::new(&parent, 1);
    drop(Block::new(&children[0], 100));
    let _kept = Block::new(&children[1], 10);
    assert_eq!(figures(children[0].stats().requested()), (100, 100, 0));
    assert_eq!(figures(children[1].stats().requested()), (10, 10, 10));
    assert_eq!(figures(parent.stats().requested()), (111, 101, 11));
}

#[test]
fn threads_that_share_a_scope_lose_no_byte() {
    let (_state, pool) = open(steady());
    let (scope, all_hold) = (Scope::new(pool), Barrier::new(4));
    thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                let _kept: Vec<_> = (0..2000).map(|_| Block::new(&scope, 10)).collect();
                all_hold.wait();
            });
        }
    });
    assert_eq!(figures(scope.stats().requested()), (80_000, 80_000, 0));
    assert_eq!(figures(scope.stats().granted()), (128_000, 128_000, 0));
}
