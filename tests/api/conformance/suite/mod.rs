//! What every allocator must do.

#[allow(unsafe_code)]
mod block;
mod model;
mod script;

use std::alloc::Layout;
use std::sync::Mutex;
use std::thread;

use proptest::test_runner::{Config, RngSeed, TestRunner};

use block::Block;
pub(super) use model::Figures;
use model::Model;
use numapool::{AllocError, Allocator, Cause, Stats};

const MIB: usize = 1 << 20;
/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override these.
const CASES: u32 = 8;
const SEED: u64 = 0x6e75_6d61;

/// An allocator that nothing else is using, and what it claims about itself.
pub(super) trait Subject: Sync {
    fn allocator(&self) -> &dyn Allocator;

    /// Panics unless the subject's figures agree with the model's.
    fn check(&self, expected: &Figures);

    /// Gives free memory back, and panics if any stays although nothing is live.
    fn trim(&self, _expected: &Figures) {}

    /// Without a limit, no request of the suite may fail.
    fn limit(&self) -> Option<usize> {
        None
    }
}

pub(super) fn run<S: Subject>(make: impl Fn() -> S) {
    random_scripts(&make);
    every_alignment(&make());
    zeroes_what_it_reuses(&make());
    threads_trade_blocks(&make());
}

fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

fn random_scripts<S: Subject>(make: impl Fn() -> S) {
    let mut config =
        Config { failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = CASES;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(SEED);
    }
    let outcome = TestRunner::new(config).run(&script::scripts(), |steps| {
        Model::with(&make(), |model| steps.iter().for_each(|step| step.apply(model)));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

fn every_alignment(subject: &impl Subject) {
    Model::with(subject, |model| {
        for align in (0..=30).map(|shift| 1 << shift) {
            for size in [0, 1, 3000, 40_000] {
                assert!(model.allocate(layout(size, align), false), "{size} bytes at {align}");
            }
            model.reallocate(1, 70_000, None);
            model.reallocate(2, 10, None);
            model.free_all();
            model.trim();
        }
    });
}

fn zeroes_what_it_reuses(subject: &impl Subject) {
    Model::with(subject, |model| {
        for size in [1, 100, 5000, 32 << 10, 100_000, MIB + 1] {
            // The larger request joins used pages to fresh ones.
            for size in [size, size, 2 * size] {
                assert!(model.allocate(layout(size, 8), true), "{size} bytes");
                model.free_all();
            }
        }
    });
}

fn threads_trade_blocks(subject: &impl Subject) {
    let shelves: [Mutex<Option<Block>>; 61] = std::array::from_fn(|_| Mutex::new(None));
    let trade = |trader: usize| {
        let allocator = subject.allocator();
        for round in 0..1500 {
            let mix = (round * 3 + trader).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            let size = 1 + mix % if round % 16 == 0 { 60_000 } else { 600 };
            let block = Block::allocate(allocator, layout(size, 8), round % 5 == 0, mix).unwrap();
            let taken = shelves[mix % shelves.len()].lock().unwrap().replace(block);
            if let Some(mut taken) = taken {
                if round % 7 == 0 {
                    taken.reallocate(allocator, layout(size, 8)).unwrap();
                }
                taken.free(allocator);
            }
        }
    };
    thread::scope(|scope| {
        let traders = [0, 1, 2].map(|trader| scope.spawn(move || trade(trader)));
        traders.into_iter().for_each(|trader| trader.join().unwrap());
    });
    let left = shelves.into_iter().filter_map(|shelf| shelf.into_inner().unwrap());
    left.for_each(|block| block.free(subject.allocator()));
    subject.trim(&Figures::default());
}

/// For a pool, whether or not it is tracked.
pub(super) fn check_held(stats: &Stats, expected: &Figures) {
    assert!(stats.held_bytes() >= expected.granted.live, "{stats:?}");
    assert!(stats.held_peak_bytes() >= expected.peak_with_moves, "{stats:?}");
    assert!(stats.held_peak_bytes() <= stats.limit_bytes().unwrap_or(usize::MAX), "{stats:?}");
    assert_eq!(stats.failures(), expected.failures);
}

pub(super) fn check_tracked(stats: &Stats, expected: &Figures) {
    check_held(stats, expected);
    assert_eq!(stats.live_bytes(), expected.granted.live);
    assert_eq!(stats.total_bytes(), expected.total_with_moves);
    assert_eq!((stats.allocations(), stats.frees()), (expected.allocations, expected.frees));
    assert_eq!(stats.largest_block_bytes(), expected.largest_block);
    assert_eq!((stats.waiters(), stats.waits()), (0, 0));
    let two_threads_slack = 2 * (256 << 10);
    assert!(stats.peak_bytes() >= expected.granted.peak, "{stats:?}");
    assert!(stats.peak_bytes() <= expected.peak_with_moves + two_threads_slack, "{stats:?}");
}

/// For a pool that never gives memory back unasked.
pub(super) fn check_trim(stats: impl Fn() -> Stats, trim: impl Fn() -> usize, expected: &Figures) {
    let before = stats().held_bytes();
    let released = trim();
    let after = stats();
    assert_eq!(after.held_bytes(), before - released);
    if expected.granted.live == 0 {
        assert_eq!((after.live_bytes(), after.held_bytes()), (0, 0));
        assert_eq!(after.allocations(), after.frees());
    }
}
