//! Calls users back when a node's live bytes cross a watermark, so that caches can evict.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::pool::{
    Block, CachedLayer, Class, Effort, Entered, Layer, LiveBlock, Pool, Request, Thread,
};
use crate::sub_allocator::call_user;
use crate::types::{Cause, Pressure, PressureLevel, Refusal};

type Callback = Arc<dyn Fn(Pressure) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Callbacks {
    list: Mutex<Arc<[Callback]>>,
    /// Relaxed: a thread that sees it set reads the list under the mutex.
    any: AtomicBool,
}

impl Callbacks {
    pub(crate) fn add(&self, callback: Callback) {
        let mut list = self.list.lock();
        *list = list.iter().cloned().chain([callback]).collect();
        self.any.store(true, Relaxed);
    }

    pub(crate) fn clear(&self) {
        self.any.store(false, Relaxed);
        // Dropped after the unlock, because a callback may own blocks.
        let _callbacks = std::mem::take(&mut *self.list.lock());
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Watermarks {
    pub(crate) high: usize,
    pub(crate) low: usize,
}

/// Looks at the published live bytes on the slow path, which every change of them takes.
pub(crate) struct Watch<L> {
    pub(super) inner: L,
    callbacks: &'static Callbacks,
    marks: Watermarks,
    /// Relaxed: it only picks the one thread that reports a crossing.
    pub(super) is_high: AtomicBool,
}

impl<L: Layer> Watch<L> {
    pub(crate) fn new(inner: L, callbacks: &'static Callbacks, marks: Watermarks) -> Self {
        Self { inner, callbacks, marks, is_high: AtomicBool::new(false) }
    }

    /// A callback's own frees report nothing, so it is never called from within itself.
    #[inline]
    pub(super) fn is_watching(&self, thread: &Thread) -> bool {
        self.callbacks.any.load(Relaxed) && !thread.is_calling_out(self.pool())
    }

    fn live(&self, thread: &Thread) -> usize {
        let own = thread.stats_of(self.pool()).map_or(0, |stats| stats.balance());
        self.pool().counters().published_live.load(Relaxed).wrapping_add(own).max(0) as usize
    }

    pub(super) fn report(&self, thread: &Thread, level: PressureLevel, refused_bytes: usize) {
        let live_bytes = self.live(thread);
        let excess_bytes = live_bytes.saturating_sub(self.marks.low).max(refused_bytes);
        let event = Pressure { node: self.pool().node(), level, live_bytes, excess_bytes };
        let callbacks = self.callbacks.list.lock().clone();
        thread.call_out(self.pool(), || {
            callbacks.iter().for_each(|callback| _ = call_user(|| callback(event)));
            call_user(|| drop(callbacks));
        });
    }

    /// Gives the callbacks a chance to make room if `source` refuses for a shortage.
    #[inline]
    fn allocate_from(
        &self,
        source: &impl Layer,
        thread: &Thread,
        request: Request,
        is_shortage: impl Fn(Cause) -> bool,
    ) -> Result<Block, Refusal> {
        let mut outcome = source.allocate(thread, request);
        if request.effort == Effort::Reclaim
            && outcome.as_ref().is_err_and(|refusal| is_shortage(refusal.cause))
            && self.is_watching(thread)
        {
            self.is_high.store(true, Relaxed);
            self.report(thread, PressureLevel::High, request.size);
            outcome = source.allocate(thread, request);
        }
        if outcome.is_ok() {
            self.report_crossings(thread);
        }
        outcome
    }

    pub(super) fn report_crossings(&self, thread: &Thread) {
        if !self.is_watching(thread) {
            return;
        }
        let turn = |high: bool| {
            self.is_high.load(Relaxed) != high && self.is_high.swap(high, Relaxed) != high
        };
        if self.live(thread) >= self.marks.high && turn(true) {
            self.report(thread, PressureLevel::High, 0);
        }
        let live = self.live(thread);
        if live <= self.marks.low && live < self.marks.high && turn(false) {
            self.report(thread, PressureLevel::Low, 0);
        }
    }
}

impl<L: Layer> Layer for Watch<L> {
    #[inline(always)]
    fn pool(&self) -> &'static Pool {
        self.inner.pool()
    }

    #[inline]
    fn allocate(&self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        self.allocate_from(&self.inner, thread, request, Cause::may_pass)
    }

    #[inline]
    fn free(&self, thread: &Thread, block: LiveBlock) -> bool {
        let reached_node = self.inner.free(thread, block);
        self.report_crossings(thread);
        reached_node
    }

    fn resize(&self, thread: &Thread, block: &mut LiveBlock, size: usize, effort: Effort) -> bool {
        let resized = self.inner.resize(thread, block, size, effort);
        self.report_crossings(thread);
        resized
    }
}

impl<L: CachedLayer> CachedLayer for Watch<L> {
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

/// Puts an annex under its host's watch, so that the node reports each crossing once.
pub(crate) struct SharedWatch<L, H: 'static> {
    pub(super) inner: L,
    pub(super) host: &'static Watch<H>,
}

impl<L: Layer, H: Layer> Layer for SharedWatch<L, H> {
    fn pool(&self) -> &'static Pool {
        self.inner.pool()
    }

    fn allocate(&self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        if thread.is_calling_out(self.host.pool()) {
            return Err(Cause::Reentrant.into());
        }
        let is_node_short = |cause: Cause| cause.may_pass() && !cause.limits_registration();
        self.host.allocate_from(&self.inner, thread, request, is_node_short)
    }

    fn free(&self, thread: &Thread, block: LiveBlock) -> bool {
        let reached_node = self.inner.free(thread, block);
        self.host.report_crossings(thread);
        reached_node
    }

    fn resize(&self, _: &Thread, _: &mut LiveBlock, _: usize, _: Effort) -> bool {
        false
    }
}
