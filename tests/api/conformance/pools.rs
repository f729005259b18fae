use std::time::Duration;

use numapool::{Allocator, NodePool, Policy, PoolConfig, ProcessState};

use super::suite::{self, Figures, Subject};
use crate::support::{MIB, RegionBook, steady, wait_until};

pub(super) struct Registered {
    pub(super) pool: NodePool,
    book: Option<RegionBook>,
    _state: ProcessState,
}

impl Registered {
    pub(super) fn new(config: PoolConfig, is_visited: bool) -> Self {
        let state = ProcessState::with_config(config).unwrap();
        let book = is_visited.then(|| RegionBook::attach(&state));
        Self { pool: state.local_pool().unwrap(), book, _state: state }
    }
}

impl Subject for Registered {
    fn allocator(&self) -> &dyn Allocator {
        &self.pool
    }

    fn check(&self, expected: &Figures) {
        let stats = self.pool.stats();
        suite::check_tracked(&stats, expected);
        if let Some(book) = &self.book {
            assert_eq!(book.bytes(), stats.held_bytes());
        }
    }

    fn trim(&self, expected: &Figures) {
        suite::check_trim(|| self.pool.stats(), || self.pool.trim(), expected);
    }

    fn limit(&self) -> Option<usize> {
        self.pool.stats().limit_bytes()
    }
}

fn conforms(policy: Policy, is_visited: bool) {
    // Small pages keep the suite quick; one test below has huge ones.
    let config = steady().policy(policy).huge_pages(false);
    for config in [config.clone(), config.limit(6 * MIB)] {
        suite::run(|| Registered::new(config.clone(), is_visited));
    }
}

macro_rules! under_each_policy {
    ($($name:ident: $policy:ident),*) => {$(
        mod $name {
            #[test]
            fn without_visitors() {
                super::conforms(super::Policy::$policy, false);
            }

            #[test]
            fn with_a_visitor() {
                super::conforms(super::Policy::$policy, true);
            }
        }
    )*};
}

under_each_policy!(strict: Strict, preferred: Preferred, bind: Bind, first_touch: FirstTouch);

/// Any thread's decay may take this pool's memory at any moment.
struct Decaying(Registered);

impl Subject for Decaying {
    fn allocator(&self) -> &dyn Allocator {
        &self.0.pool
    }

    fn check(&self, expected: &Figures) {
        self.0.check(expected);
    }

    fn trim(&self, expected: &Figures) {
        wait_until(|| {
            self.0.pool.trim();
            expected.granted.live > 0 || self.0.pool.stats().held_bytes() == 0
        });
    }
}

#[test]
fn with_huge_pages_and_idle_memory_released_at_once() {
    let config = PoolConfig::new().release_idle_after(Duration::ZERO);
    suite::run(|| Decaying(Registered::new(config.clone(), false)));
}
