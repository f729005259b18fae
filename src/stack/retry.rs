//! Keeps requests behind those that already wait, and wakes a waiter when memory comes back.

use super::wait_queue::WaitQueue;
use crate::os::process::coarse_millis;
use crate::pool::{
    Block, CachedLayer, Class, Effort, Entered, Layer, LiveBlock, Pool, Request, Thread,
};
use crate::types::{Cause, Refusal};

pub(crate) struct Retry<L> {
    pub(super) inner: L,
    pub(super) queue: WaitQueue,
    /// For an annex, its host's queue, which also holds requests back and is also woken.
    pub(super) host: Option<&'static WaitQueue>,
}

impl<L: Layer> Retry<L> {
    pub(crate) fn new(inner: L) -> Self {
        Self { inner, queue: WaitQueue::new(), host: None }
    }

    #[inline]
    fn wake_first(&self) {
        self.queue.wake_first();
        if let Some(host) = self.host {
            host.wake_first();
        }
    }

    #[cold]
    fn allocate_behind_waiters(&self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        match self.inner.allocate(thread, request.with(Effort::Cache)) {
            Err(refusal) if refusal.cause.may_pass() => {}
            outcome => return outcome,
        }
        let lets_pass = |queue: &WaitQueue| queue.lets_pass(request.size, coarse_millis());
        if lets_pass(&self.queue) && self.host.is_none_or(lets_pass) {
            return self.inner.allocate(thread, request);
        }
        let cgroup_limit = self.pool().sub_allocator().cgroup_limit();
        let never_fits = cgroup_limit.is_some_and(|limit| request.size > limit);
        Err(if never_fits { Cause::TooLarge } else { Cause::Queued }.into())
    }
}

impl<L: Layer> Layer for Retry<L> {
    #[inline(always)]
    fn pool(&self) -> &'static Pool {
        self.inner.pool()
    }

    #[inline]
    fn allocate(&self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        if self.has_waiters() || self.host.is_some_and(WaitQueue::has_waiters) {
            return self.allocate_behind_waiters(thread, request);
        }
        self.inner.allocate(thread, request)
    }

    #[inline]
    fn free(&self, thread: &Thread, mut block: LiveBlock) -> bool {
        if self.has_waiters() && self.queue.is_wanted(block.size()) {
            block.skip_cache();
        }
        let reached_node = self.inner.free(thread, block);
        if reached_node {
            self.wake_first();
        }
        reached_node
    }

    fn resize(&self, thread: &Thread, block: &mut LiveBlock, size: usize, effort: Effort) -> bool {
        let before = block.size();
        // Growing in place would jump the queue.
        if size > before && self.has_waiters() {
            return false;
        }
        let resized = self.inner.resize(thread, block, size, effort);
        if block.size() < before {
            self.queue.wake_first();
        }
        resized
    }

    #[inline(always)]
    fn has_waiters(&self) -> bool {
        self.queue.has_waiters()
    }

    fn memory_returned(&self) {
        self.wake_first();
    }
}

impl<L: CachedLayer> CachedLayer for Retry<L> {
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
