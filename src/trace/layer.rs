//! Records a pool's blocks. While the log is on, every call takes the slow path, so the fast path
//! has nothing to check.

use super::event::{Kind, record_in_step};
use super::session::is_on;
use crate::pool::{
    Block, CachedLayer, Class, Effort, Entered, Layer, LiveBlock, Pool, Request, Thread,
};
use crate::types::Refusal;

pub(crate) struct Logging<L>(pub(crate) L);

impl<L: Layer> Logging<L> {
    #[cold]
    fn record(&self, kind: Kind, address: usize, bytes: usize) {
        record_in_step(kind, self.pool().counters().identity(), address as u64, bytes as u64);
    }
}

impl<L: Layer> Layer for Logging<L> {
    #[inline(always)]
    fn pool(&self) -> &'static Pool {
        self.0.pool()
    }

    #[inline]
    fn allocate(&self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        let block = self.0.allocate(thread, request)?;
        if is_on() {
            self.record(Kind::Allocate, block.as_ptr().addr(), block.size());
        }
        Ok(block)
    }

    #[inline]
    fn free(&self, thread: &Thread, block: LiveBlock) -> bool {
        if is_on() {
            self.record(Kind::Free, block.address(), block.size());
        }
        self.0.free(thread, block)
    }

    fn resize(&self, thread: &Thread, block: &mut LiveBlock, size: usize, effort: Effort) -> bool {
        let before = block.size();
        let resized = self.0.resize(thread, block, size, effort);
        if is_on() && block.size() != before {
            self.record(Kind::Resize, block.address(), block.size());
        }
        resized
    }
}

impl<L: CachedLayer> CachedLayer for Logging<L> {
    #[inline(always)]
    fn take_cached(cache: &mut Entered, class: Class) -> Option<Block> {
        L::take_cached(cache, class)
    }

    #[inline(always)]
    unsafe fn put_cached(cache: &mut Entered, class: Class, address: usize) -> bool {
        // SAFETY: the caller's promise is passed on.
        unsafe { L::put_cached(cache, class, address) }
    }
}
