//! An annex: a further pool on a node, with its own regions and visitor, that shares the budget,
//! the watermarks and the waiting line of the node's pool. Staging pools are built on it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use super::ProcessState;
use super::slots::creation_error;
use crate::pool::{self, Block, Layer, LiveBlock, Pool, Request, Thread};
use crate::stack::{AnnexStack, Tracking, explain};
use crate::sub_allocator::{SubAllocatorSettings, Visitor, Visitors};
use crate::trace::Logging;
use crate::types::{AllocError, Cause, Error, NodeId, Policy, Refusal};

pub(crate) struct AnnexSettings {
    pub(crate) policy: Policy,
    pub(crate) limit: Option<usize>,
    /// The node's own setting can still turn them off.
    pub(crate) allows_huge_pages: bool,
    pub(crate) visitor: Arc<dyn Visitor>,
}

/// Closes the pool when dropped. Its blocks stay valid, and the visitor lives as long as they do.
pub(crate) struct AnnexPool {
    stack: &'static AnnexStack<Logging<Tracking<&'static Pool>>>,
    visitors: &'static Visitors,
}

impl AnnexPool {
    pub(crate) fn new(
        state: &ProcessState,
        node: NodeId,
        own: AnnexSettings,
    ) -> Result<Self, Error> {
        let host = state.pool(node)?;
        let (slot, node_bytes) = state.0.memory_slot(node)?;
        let budget = host.pool().sub_allocator().budget().for_annex(own.limit);
        let node_bytes = state.0.bytes_of(node, node_bytes).unwrap_or(usize::MAX);
        let shared = state.0.settings(node, node_bytes, &slot.config.lock(), budget);
        let visitors: &'static _ = Box::leak(Box::new(Visitors::new()));
        visitors.add(&own.visitor);
        let settings = SubAllocatorSettings {
            policy: Some(own.policy),
            huge_pages: shared.huge_pages && own.allows_huge_pages,
            visitors: Some(visitors),
            ..shared
        };
        let wrap = |pool| AnnexStack::beside(host.stack(), pool);
        let stack = Pool::create(settings, Duration::MAX, wrap).map_err(|refusal| {
            visitors.leave();
            creation_error(node, refusal)
        })?;
        Ok(Self { stack, visitors })
    }

    pub(crate) fn pool(&self) -> &'static Pool {
        self.stack.pool()
    }

    fn request(&self, size: usize) -> Request {
        Request::new(size.max(1), self.pool().sub_allocator().kernel().page_size())
    }

    /// Counts a failure, and attaches the node's figures to it.
    pub(crate) fn refuse(&self, refusal: impl Into<Refusal>, size: usize) -> AllocError {
        explain(self.pool(), refusal.into(), size, Duration::ZERO)
    }

    /// Continues if the request should wait.
    fn attempt(&self, size: usize, patience: Duration) -> ControlFlow<Result<Block, AllocError>> {
        let request = self.request(size);
        if !self.pool().could_ever_grant(request) {
            return Break(Err(self.refuse(Cause::TooLarge, size)));
        }
        match self.stack.allocate(Thread::current(), request) {
            Err(refusal) if refusal.cause.may_pass() && !patience.is_zero() => Continue(()),
            outcome => Break(outcome.map_err(|refusal| self.refuse(refusal, size))),
        }
    }

    /// A block of at least `size` bytes that starts on a page.
    pub(crate) fn allocate(
        &self,
        size: usize,
        patience: Duration,
    ) -> Result<AnnexBlock, AllocError> {
        let block = match self.attempt(size, patience) {
            Break(outcome) => outcome,
            Continue(()) => self.stack.wait(self.request(size), patience),
        };
        block.map(|block| AnnexBlock::new(block, size))
    }

    pub(crate) async fn allocate_async(
        &self,
        size: usize,
        patience: Duration,
    ) -> Result<AnnexBlock, AllocError> {
        let block = match self.attempt(size, patience) {
            Break(outcome) => outcome,
            Continue(()) => self.stack.wait_async(self.request(size), patience).await,
        };
        block.map(|block| AnnexBlock::new(block, size))
    }

    /// Grows until `count` blocks of `size` bytes fit, which never count as live.
    pub(crate) fn reserve(&self, count: usize, size: usize) -> Result<(), AllocError> {
        let (pool, annex, request) = (self.pool(), self.stack.annex(), self.request(size));
        let each = request.size.checked_next_multiple_of(request.align).unwrap_or(usize::MAX);
        let total = count.saturating_mul(each);
        if total > pool.sub_allocator().largest_request() {
            return Err(self.refuse(Cause::TooLarge, total));
        }
        let (thread, mut blocks) = (Thread::current(), Vec::new());
        let held_before = pool.sub_allocator().budget().annex_held();
        let outcome = (1..=count).rev().try_for_each(|missing| {
            annex.take(thread, request, missing * each).map(|block| blocks.push(block))
        });
        for block in blocks {
            // SAFETY: the block was taken above, and nobody else has seen it.
            annex.give_back(thread, unsafe { LiveBlock::at(block.as_ptr().addr()) });
        }
        if outcome.is_err() && pool.sub_allocator().budget().annex_held() > held_before {
            pool.trim();
        }
        self.stack.memory_returned();
        outcome.map_err(|refusal| self.refuse(refusal, total))
    }
}

impl Drop for AnnexPool {
    fn drop(&mut self) {
        self.pool().close_alone();
        self.visitors.leave();
    }
}

/// Owns the leading bytes of a block of an annex.
///
/// They are always initialised: the kernel supplies defined pages, the pool keeps nothing in them,
/// and an annex's memory is only ever handed out as bytes.
pub(crate) struct AnnexBlock(NonNull<[u8]>);

// SAFETY: it is plain bytes with one owner, which any thread may free.
unsafe impl Send for AnnexBlock {}
// SAFETY: shared access only reads.
unsafe impl Sync for AnnexBlock {}

impl AnnexBlock {
    fn new(block: Block, size: usize) -> Self {
        let len = size.min(block.size());
        Self(NonNull::slice_from_raw_parts(block.into_slice().cast(), len))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the block is live, initialised and this value's alone.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `bytes`, and it is borrowed mutably.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for AnnexBlock {
    fn drop(&mut self) {
        // SAFETY: the block is live, and is not used again.
        unsafe { pool::free(self.0.addr().get()) };
    }
}
