//! The real lock under loom: a thread frees another's blocks into its own cache while others
//! borrow that cache. Loom reports a race on the bin; the count at the end, a lost or doubled block.
//!
//! Loom has no barrier on all threads, so both it and the owner's compiler fence are full fences.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use loom::cell::UnsafeCell;
use loom::sync::Mutex;
use loom::sync::atomic::fence;
use loom::thread::{self, JoinHandle};

#[path = "asymmetric_lock.rs"]
#[allow(clippy::duplicate_mod)]
mod asymmetric_lock;

mod sync {
    pub(super) use loom::sync::atomic::{AtomicBool, AtomicU32};

    pub(super) fn owner_fence() {
        super::fence(super::SeqCst);
    }
}

use asymmetric_lock::AsymmetricLock;

const KEY: u32 = 7;
const NO_KEY: u32 = 0;

type Block = u8;

/// A pool with one thread's cache.
struct Pool {
    lock: AsymmetricLock,
    bin: UnsafeCell<Vec<Block>>,
    cache_list: Mutex<()>,
    slabs: Mutex<Vec<Block>>,
}

// SAFETY: loom runs one thread at a time, and fails the test if two could meet in the bin.
unsafe impl Sync for Pool {}

impl Pool {
    fn with_bin<T>(&self, action: impl FnOnce(&mut Vec<Block>) -> T) -> T {
        // SAFETY: loom panics before it lends the pointer to a second thread.
        self.bin.with_mut(|bin| action(unsafe { &mut *bin }))
    }

    fn in_cache<T>(&self, action: impl FnOnce(&mut Vec<Block>) -> T) -> Option<T> {
        let outcome = (self.lock.enter() == KEY).then(|| self.with_bin(action));
        self.lock.leave();
        outcome
    }

    fn free(&self, block: Block) {
        if self.in_cache(|bin| bin.push(block)).is_none() {
            self.slabs.lock().unwrap().push(block);
        }
    }

    fn allocate(&self) -> Option<Block> {
        self.in_cache(Vec::pop).flatten().or_else(|| self.slabs.lock().unwrap().pop())
    }

    fn empty_cache(&self) {
        let _list = self.cache_list.lock().unwrap();
        self.lock.shut(NO_KEY);
        fence(SeqCst);
        while !self.lock.is_vacant() {
            thread::yield_now();
        }
        let mut blocks = self.with_bin(std::mem::take);
        self.slabs.lock().unwrap().append(&mut blocks);
        self.lock.open(KEY);
    }

    fn spawn<T: 'static>(self: &Arc<Self>, work: fn(&Self) -> T) -> JoinHandle<T> {
        let pool = Arc::clone(self);
        thread::spawn(move || work(&pool))
    }
}

/// The main thread has allocated blocks 1 and 2. `scenario` returns those that end up live.
fn explore(preemptions: usize, scenario: fn(&Arc<Pool>) -> Option<Block>) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        let pool = Arc::new(Pool {
            lock: AsymmetricLock {
                key: sync::AtomicU32::new(KEY),
                inside: sync::AtomicBool::new(false),
            },
            bin: UnsafeCell::new(Vec::new()),
            cache_list: Mutex::new(()),
            slabs: Mutex::new(Vec::new()),
        });
        let live = scenario(&pool);
        pool.empty_cache();
        let mut blocks = pool.slabs.lock().unwrap().clone();
        blocks.extend(live);
        blocks.sort_unstable();
        assert_eq!(blocks, [1, 2]);
    });
}

fn free_both(pool: &Pool) {
    pool.free(1);
    pool.free(2);
}

#[test]
fn frees_race_with_a_borrower() {
    explore(5, |pool| {
        let (freer, borrower) = (pool.spawn(free_both), pool.spawn(Pool::empty_cache));
        freer.join().unwrap();
        borrower.join().unwrap();
        None
    });
}

#[test]
fn a_block_is_reused_or_taken_back_but_not_both() {
    explore(3, |pool| {
        let freer = pool.spawn(|pool| {
            free_both(pool);
            pool.allocate()
        });
        pool.empty_cache();
        freer.join().unwrap()
    });
}

#[test]
fn frees_race_with_two_borrowers() {
    explore(2, |pool| {
        let (freer, borrower) = (pool.spawn(free_both), pool.spawn(Pool::empty_cache));
        pool.empty_cache();
        freer.join().unwrap();
        borrower.join().unwrap();
        None
    });
}
