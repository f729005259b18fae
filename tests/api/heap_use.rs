//! A pool takes nothing from the Rust heap, or it could not be that heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::thread;

use numapool::{Buffer, NodePool, Policy};

use crate::support::{Block, KIB, MIB, Sleeper, blocks, open, steady};

thread_local! {
    static HEAP_CALLS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

// SAFETY: every call goes to `System`, and the counter neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_CALLS.set(HEAP_CALLS.get() + 1);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System` with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

fn heap_calls_of(work: impl FnOnce()) -> usize {
    let before = HEAP_CALLS.get();
    work();
    HEAP_CALLS.get() - before
}

fn take_every_path(pool: NodePool, foreign: Block) {
    drop(foreign);
    for size in [1, 3 * KIB, 32 * KIB, 100 * KIB] {
        let mut many: [_; 40] = std::array::from_fn(|_| Block::new(pool, size).unwrap());
        many[0].resize(2 * MIB).unwrap();
        many[0].resize(3 * MIB).unwrap();
        many[0].resize(10).unwrap();
        assert_eq!(Block::new(pool, 8 * MIB).unwrap_err().limit_bytes(), Some(8 * MIB));
    }
    Buffer::<u8>::zeroed_aligned(pool, MIB, 1 << 30).unwrap();
    pool.reset_peaks();
    pool.trim();
    assert_eq!(pool.stats().held_bytes(), 0);
}

#[test]
fn no_call_allocates_from_a_threads_first_on() {
    assert_eq!(heap_calls_of(|| drop(black_box(Box::new(1)))), 1);
    for policy in [Policy::Strict, Policy::Preferred, Policy::Bind, Policy::FirstTouch] {
        let (_state, pool) = open(steady().policy(policy).limit(8 * MIB));
        let sleeper = Sleeper::new();
        let foreign = sleeper.run(move || blocks(pool, 10, 64).pop().unwrap());
        let fresh = thread::spawn(move || heap_calls_of(|| take_every_path(pool, foreign)));
        assert_eq!(fresh.join().unwrap(), 0, "under {policy}");
    }
}
