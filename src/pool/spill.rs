//! Shortcuts for the global heap, while a thread's node is full.
//!
//! Once a block has spilled, the next of its class skip the full node, and small ones come straight from
//! the thread's cache for the other node. That ends as soon as memory is seen to come back to the full
//! node, and otherwise at the first checkpoint after a few milliseconds.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::block::take_cached;
use super::size_class::PAGE;
use super::{Block, Class, Pool, Request, Thread, pagemap};
use crate::os::process;

/// Small blocks that other threads free to the full node go unseen for this long.
const MILLIS: u64 = 10;

/// All zeros means that nothing spills.
#[repr(C)]
pub(super) struct Spill {
    /// A bit for each class that the thread's default pool could not serve.
    classes: Cell<u64>,
    /// That pool, and the one that served them.
    from: Cell<Option<&'static Pool>>,
    to: Cell<Option<&'static Pool>>,
    /// In coarse milliseconds.
    until: Cell<u64>,
    /// The first one's count of returns, when it refused.
    returns: Cell<u32>,
}

impl Spill {
    #[inline]
    pub(super) fn end(&self) {
        self.classes.set(0);
    }

    /// For any checkpoint, since frees can keep the fast path supplied for good.
    #[inline]
    pub(super) fn end_if_due(&self, now: u64) {
        if now >= self.until.get() {
            self.end();
        }
    }

    #[inline]
    pub(super) fn end_if_from(&self, pool: &Pool) {
        if is(self.from.get(), pool) {
            self.end();
        }
    }

    fn still_holds(&self, from: &Pool) -> bool {
        is(self.from.get(), from)
            && from.returns.load(Relaxed) == self.returns.get()
            && from.budget().was_exhausted()
            && process::coarse_millis() < self.until.get()
    }

    #[inline(always)]
    fn pools_for(&self, class: Class) -> Option<(&'static Pool, &'static Pool)> {
        (self.classes.get() >> class.index() & 1 == 1)
            .then(|| self.from.get().zip(self.to.get()))?
    }
}

#[inline]
fn is(known: Option<&Pool>, pool: &Pool) -> bool {
    known.is_some_and(|known| ptr::eq(known, pool))
}

/// For a request that the thread's default cache has declined.
#[inline(always)]
pub(super) fn allocate_spilled(size: usize, align: usize) -> Option<Block> {
    let (thread, class) = (Thread::current(), Class::small(size, align)?);
    let (_, to) = thread.spill.pools_for(class).filter(|it| it.0.budget().was_exhausted())?;
    let other = thread.slot(to.key);
    let block = take_cached(to.key, class)?;
    thread.default_cache().stats.spills_out.count();
    other.stats.spills_in.count();
    Some(block)
}

fn class_of(pool: &Pool, request: Request) -> Option<Class> {
    pool.slab_class(request).or(Class::medium(request.size).filter(|_| request.align <= PAGE))
}

impl Thread {
    /// For when the nodes that the thread may use could have changed.
    pub(crate) fn end_spill(&self) {
        self.spill.end();
    }

    /// Where a request to `pool` should go at once, since that has just refused its like.
    #[inline]
    pub(crate) fn spill_target(&self, pool: &Pool, request: Request) -> Option<&'static Pool> {
        let class = (self.spill.classes.get() != 0).then(|| class_of(pool, request))??;
        let (_, to) = self.spill.pools_for(class)?;
        self.spill.still_holds(pool).then_some(to)
    }

    /// For a `block` that the slow path has got for a request to the default pool, `from`.
    #[inline]
    pub(crate) fn note_served(&self, from: &'static Pool, request: Request, block: &Block) {
        if from.budget().was_exhausted() || self.spill.classes.get() != 0 {
            self.review_spill(from, request, block);
        }
    }

    #[cold]
    fn review_spill(&self, from: &'static Pool, request: Request, block: &Block) {
        let (spill, class) = (&self.spill, class_of(from, request));
        let (Some(class), Some(to)) = (class, pagemap::owner(block.address)) else { return };
        // Spills of memory that is not placed are counted on other figures than the pools' own.
        let is_placed = |pool: &Pool| pool.source.policy().is_some();
        if to.node() == from.node()
            || !is_placed(from)
            || !is_placed(to)
            || !self.default_cache().is_of(from)
        {
            return spill.classes.set(spill.classes.get() & !(1 << class.index()));
        }
        if !spill.still_holds(from) || !is(spill.to.get(), to) {
            spill.end();
            spill.from.set(Some(from));
            spill.to.set(Some(to));
            spill.until.set(process::coarse_millis() + MILLIS);
            spill.returns.set(from.returns.load(Relaxed));
        }
        spill.classes.set(spill.classes.get() | 1 << class.index());
        // So that the default cache declines only what it does not have.
        self.pass_checkpoint(self.stats_of(from), from.counters());
    }
}
