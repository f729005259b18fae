//! The parts that users put together themselves, each alone and all in one stack.

use std::alloc::System;
use std::time::Duration;

use numapool::{Allocator, Pool, Retry, Scope, SubAllocator};

use super::suite::{self, Figures, Subject};
use crate::support::{MIB, some_node};

/// The suite fills limits on purpose, so each refusal costs this.
const PATIENCE: Duration = Duration::from_micros(200);

struct Stacked<A> {
    top: A,
    pool: Option<Pool>,
}

impl<A: Allocator + Sync> Subject for Stacked<A> {
    fn allocator(&self) -> &dyn Allocator {
        &self.top
    }

    /// `Retry` tries a refused request again, and the pool counts each of those failures.
    fn check(&self, expected: &Figures) {
        for stats in self.pool.iter().map(|pool| pool.handle().stats()) {
            assert!(stats.failures() >= expected.failures);
            suite::check_tracked(&stats, &Figures { failures: stats.failures(), ..*expected });
        }
    }

    fn trim(&self, expected: &Figures) {
        for pool in self.pool.iter().map(Pool::handle) {
            suite::check_trim(|| pool.stats(), || pool.trim(), expected);
        }
    }

    fn limit(&self) -> Option<usize> {
        self.pool.as_ref()?.handle().stats().limit_bytes()
    }
}

fn over_a_pool<A: Allocator + Sync>(wrap: impl Fn(numapool::NodePool) -> A) {
    for limit in [None, Some(4 * MIB)] {
        suite::run(|| {
            let sub = SubAllocator::builder(some_node()).huge_pages(false);
            let sub = limit.into_iter().fold(sub, |sub, limit| sub.limit(limit)).build().unwrap();
            let pool = Pool::builder(sub).release_idle_after(Duration::MAX).build().unwrap();
            Stacked { top: wrap(pool.handle()), pool: Some(pool) }
        });
    }
}

#[test]
fn the_system_allocator_and_a_reference_to_it() {
    suite::run(|| Stacked { top: System, pool: None });
    suite::run(|| Stacked { top: &System, pool: None });
}

#[test]
fn retry_over_the_system_allocator() {
    suite::run(|| Stacked { top: Retry::new(System, PATIENCE), pool: None });
}

#[test]
fn a_pool_built_by_hand() {
    over_a_pool(|pool| pool);
}

#[test]
fn retry_over_a_pool() {
    over_a_pool(|pool| Retry::new(pool, PATIENCE));
}

#[test]
fn retry_over_a_scope_over_a_pool() {
    over_a_pool(|pool| Retry::new(Scope::new(pool), PATIENCE));
}

#[test]
fn a_scope_over_retry_over_a_pool() {
    over_a_pool(|pool| Scope::new(Retry::new(pool, PATIENCE)));
}
