//! A second fast path for the global heap, while a thread's node is full.
//!
//! Once a small block has spilled, others of its class that miss the thread's own cache come straight
//! from its cache for the other node. That ends at the next checkpoint, when the slow path tries the
//! full node again, and as soon as memory is seen to come back there.

use std::cell::Cell;
use std::ptr;

use super::{Block, Class, Pool, Request, Thread, allocate_cached, pagemap};

/// All zeros means that nothing spills.
#[repr(C)]
pub(super) struct Spill {
    /// A bit for each class that the full pool could not serve.
    classes: Cell<u64>,
    from: Cell<Option<&'static Pool>>,
    to: Cell<Option<&'static Pool>>,
}

impl Spill {
    #[cfg(not(all(numapool_preload, target_arch = "x86_64")))]
    pub(super) const fn new() -> Self {
        Self { classes: Cell::new(0), from: Cell::new(None), to: Cell::new(None) }
    }

    fn is_from(&self, pool: &Pool) -> bool {
        self.from.get().is_some_and(|from| ptr::eq(from, pool))
    }

    #[inline]
    pub(super) fn end_if_from(&self, pool: &Pool) {
        if self.is_from(pool) {
            self.classes.set(0);
        }
    }
}

/// For a request that the thread's default cache has declined.
#[inline(always)]
pub(crate) fn allocate_spilled(size: usize, align: usize) -> Option<Block> {
    let thread = Thread::current();
    let classes = Some(thread.spill.classes.get()).filter(|&classes| classes != 0)?;
    let (from, to) = (thread.spill.from.get()?, thread.spill.to.get()?);
    let own = thread.default_cache();
    if classes >> Class::small(size, align)?.index() & 1 == 0
        || !own.is_of(from)
        || !from.budget().was_exhausted()
    {
        return None;
    }
    let block = allocate_cached(to.key, size, align)?;
    own.stats.spills_out.count();
    thread.slot(to.key).stats.spills_in.count();
    Some(block)
}

impl Thread {
    /// For a `block` that the slow path has got for a request to the default pool, `from`.
    #[inline]
    pub(crate) fn note_served(&self, from: &'static Pool, request: Request, block: &Block) {
        if from.budget().was_exhausted() || self.spill.classes.get() != 0 {
            self.review_spill(from, request, block);
        }
    }

    #[cold]
    fn review_spill(&self, from: &'static Pool, request: Request, block: &Block) {
        let (spill, class) = (&self.spill, from.slab_class(request));
        let (Some(class), Some(to)) = (class, pagemap::owner(block.address)) else { return };
        // Spills of memory that is not placed are counted on other figures than the pools' own.
        let is_placed = |pool: &Pool| pool.source.policy().is_some();
        if to.node() == from.node() || !is_placed(from) || !is_placed(to) {
            return spill.classes.set(spill.classes.get() & !(1 << class.index()));
        }
        let is_as_before = spill.is_from(from) && spill.to.get().is_some_and(|it| ptr::eq(it, to));
        let others = if is_as_before { spill.classes.get() } else { 0 };
        spill.classes.set(others | 1 << class.index());
        spill.from.set(Some(from));
        spill.to.set(Some(to));
        // So that the default cache declines only what it does not have.
        self.pass_checkpoint(self.stats_of(from), from.counters());
    }
}
