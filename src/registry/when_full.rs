//! A request that missed the thread's cache: try the node, then fail, wait or spill.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{NodePool, WhenFull};
use crate::os::process::coarse_millis;
use crate::pool::{Block, Effort, Layer, Request, SMALL_MAX, Thread};
use crate::stack::explain;
use crate::trace;
use crate::types::{AllocError, Cause};

/// For this long after a spill, small requests do not ask the kernel or disturb other threads to
/// learn that the node is still full.
const STILL_FULL_MILLIS: u64 = 10;

enum Attempt {
    Settled(Result<Block, AllocError>),
    MustWait(Duration),
}

impl NodePool {
    #[inline(never)]
    pub(super) fn allocate_or_sleep(self, size: usize, align: usize) -> Result<Block, AllocError> {
        self.settle(Request::new(size, align))
    }

    #[inline]
    pub(super) fn settle(self, request: Request) -> Result<Block, AllocError> {
        match self.attempt(request) {
            Attempt::Settled(outcome) => outcome,
            Attempt::MustWait(patience) => self.stack().wait(request, patience),
        }
    }

    pub(super) async fn allocate_or_suspend(self, request: Request) -> Result<Block, AllocError> {
        match self.attempt(request) {
            Attempt::Settled(outcome) => outcome,
            Attempt::MustWait(patience) => self.stack().wait_async(request, patience).await,
        }
    }

    /// Without reclaiming, waiting, spilling or counting a failure.
    pub(super) fn allocate_if_easy(&self, request: Request) -> Option<Block> {
        self.stack().allocate(Thread::current(), request.with(Effort::Grow)).ok()
    }

    #[inline]
    fn attempt(&self, request: Request) -> Attempt {
        let thread = Thread::current();
        if self.chosen_when_full() == WhenFull::Spill
            && request.size <= SMALL_MAX
            && self.is_still_full()
        {
            match self.stack().allocate(thread, request.with(Effort::Dirty)) {
                Ok(block) => return Attempt::Settled(Ok(block)),
                Err(refusal) if refusal.cause.may_pass() => {
                    if let Some(block) = self.spill(thread, request) {
                        return Attempt::Settled(Ok(block));
                    }
                }
                Err(_) => {}
            }
        }
        let refusal = match self.stack().allocate(thread, request) {
            Ok(block) => return Attempt::Settled(Ok(block)),
            Err(refusal) => refusal,
        };
        match self.chosen_when_full() {
            WhenFull::Wait(patience) if !patience.is_zero() && refusal.cause.may_pass() => {
                return Attempt::MustWait(patience);
            }
            WhenFull::Spill if refusal.cause.may_pass() || refusal.cause == Cause::TooLarge => {
                if request.size <= SMALL_MAX {
                    self.entry.last_spill.store(coarse_millis(), Relaxed);
                }
                if let Some(block) = self.spill(thread, request) {
                    return Attempt::Settled(Ok(block));
                }
            }
            _ => {}
        }
        Attempt::Settled(Err(explain(self.pool(), refusal, request.size, Duration::ZERO)))
    }

    fn is_still_full(&self) -> bool {
        coarse_millis() < self.entry.last_spill.load(Relaxed) + STILL_FULL_MILLIS
    }

    #[cold]
    fn spill(&self, thread: &Thread, request: Request) -> Option<Block> {
        let registry = self.entry.registry.upgrade()?;
        registry.neighbours(self.node()).iter().find_map(|&node| {
            let neighbour = registry.pool(node).ok()?;
            let block = neighbour.stack().allocate(thread, request).ok()?;
            self.pool().counters().spills_out.fetch_add(1, Relaxed);
            neighbour.pool().counters().spills_in.fetch_add(1, Relaxed);
            trace::spill(self.pool(), neighbour.pool(), request.size);
            Some(block)
        })
    }
}
