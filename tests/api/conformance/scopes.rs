use std::alloc::System;

use numapool::{Allocator, NodePool, Scope, ScopeStats};

use super::pools::Registered;
use super::suite::{self, Figures, Subject};
use crate::support::{MIB, steady};

struct Scoped<A> {
    outermost: Scope<A>,
    inner: Option<Scope<NodePool>>,
    pool: Option<Registered>,
}

fn check_scope(stats: ScopeStats, expected: &Figures) {
    for (found, expected) in
        [(stats.requested(), expected.requested), (stats.granted(), expected.granted)]
    {
        assert_eq!(
            (found.total_bytes(), found.peak_bytes(), found.live_bytes()),
            (expected.total, expected.peak, expected.live)
        );
    }
}

impl<A: Allocator + Send + Sync> Subject for Scoped<A> {
    fn allocator(&self) -> &dyn Allocator {
        &self.outermost
    }

    fn check(&self, expected: &Figures) {
        check_scope(self.outermost.stats(), expected);
        self.inner.iter().for_each(|inner| check_scope(inner.stats(), expected));
        self.pool.iter().for_each(|pool| pool.check(expected));
    }

    fn trim(&self, expected: &Figures) {
        assert_eq!(self.outermost.stats().granted().live_bytes(), expected.granted.live);
        self.pool.iter().for_each(|pool| pool.trim(expected));
    }

    fn limit(&self) -> Option<usize> {
        self.pool.as_ref()?.limit()
    }
}

#[test]
fn over_the_system_allocator() {
    suite::run(|| Scoped { outermost: Scope::new(System), inner: None, pool: None });
}

#[test]
fn over_a_pool() {
    suite::run(|| {
        let pool = Registered::new(steady().huge_pages(false), false);
        Scoped { outermost: Scope::new(pool.pool), inner: None, pool: Some(pool) }
    });
}

#[test]
fn nested_over_a_pool_with_a_limit() {
    suite::run(|| {
        let pool = Registered::new(steady().huge_pages(false).limit(5 * MIB), false);
        let inner = Scope::new(pool.pool);
        Scoped { outermost: Scope::new(inner.clone()), inner: Some(inner), pool: Some(pool) }
    });
}
