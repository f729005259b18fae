//! A further pool on a node, with regions and a visitor of its own, below the node's budget. Staging
//! pools are built on it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::ProcessState;
use super::entry::Entry;
use super::state::creation_error;
use crate::budget::Share;
use crate::config::WhenFull;
use crate::pool::{Block, LiveBlock, Pool, Request, Role, Thread};
use crate::stack::{self, Refused};
use crate::sub_allocator::{Source, Visitor, Visitors};
use crate::types::{AllocError, ByteSize, Cause, Error, NodeId, Policy, Refusal};

pub(crate) struct SubPoolSettings {
    pub(crate) policy: Policy,
    pub(crate) limit: Option<usize>,
    /// The node's own setting can still turn them off.
    pub(crate) allows_huge_pages: bool,
    pub(crate) visitor: Arc<dyn Visitor>,
}

/// Closes the pool when dropped. Its blocks stay valid, and the visitor lives as long as they do.
pub(crate) struct SubPool {
    entry: Entry,
    visitors: &'static Visitors,
}

impl SubPool {
    pub(crate) fn new(
        state: &ProcessState,
        node: NodeId,
        own: SubPoolSettings,
    ) -> Result<Self, Error> {
        let (host, slot) = (state.pool(node)?.pool(), state.slot(node)?);
        let visitors: &'static _ = Box::leak(Box::new(Visitors::new()));
        let create = || {
            let (kernel, meter) = (host.source().kernel(), host.budget().meter());
            let mut settings =
                slot.source_settings(host.budget().new_child(kernel, Share::Staging, meter)?)?;
            settings.budget.set_limit(own.limit);
            settings.config.policy = own.policy;
            settings.config.huge_pages &= own.allows_huge_pages;
            settings.visitors = Some(visitors);
            Pool::create(Source::create(settings)?, Role::Staging, Some(host), Duration::MAX)
        };
        let pool = create().map_err(|refusal| creation_error(node, refusal))?;
        visitors.add(&own.visitor);
        Ok(Self { entry: Entry { pool, slot: None, when_full: WhenFull::Fail }, visitors })
    }

    pub(crate) fn pool(&self) -> &'static Pool {
        self.entry.pool
    }

    /// For a block that starts on a page.
    fn request(&self, size: usize) -> Request {
        Request::new(size.max(1), self.pool().source().kernel().page_size()).fallible()
    }

    /// Counts a failure, and attaches the node's figures to it.
    pub(crate) fn refuse(&self, refusal: impl Into<Refusal>, size: usize) -> AllocError {
        self.explain(Refused::new(self.pool(), size, refusal))
    }

    fn explain(&self, mut refused: Refused) -> AllocError {
        if let (Cause::StagingFull, None) = (refused.refusal.cause, &refused.refusal.source)
            && let Some(limit) = self.pool().budget().own_limit()
        {
            let message = format!("its own limit is {}; raise that", ByteSize::new(limit));
            refused.refusal.source = Some(io::Error::new(io::ErrorKind::QuotaExceeded, message));
        }
        refused.into_error()
    }

    fn stage(
        &self,
        served: Result<Block, Refused>,
        size: usize,
    ) -> Result<StagedBlock, AllocError> {
        let block = served.map_err(|refused| self.explain(Refused { size, ..refused }))?;
        Ok(StagedBlock { block: Some(block.into_live()), len: size })
    }

    pub(crate) fn allocate(
        &self,
        size: usize,
        patience: Duration,
    ) -> Result<StagedBlock, AllocError> {
        let (request, when_full) = (self.request(size), WhenFull::Wait(patience));
        self.stage(self.entry.serve(Thread::current(), request, when_full, |_| {}), size)
    }

    pub(crate) async fn allocate_async(
        &self,
        size: usize,
        patience: Duration,
    ) -> Result<StagedBlock, AllocError> {
        self.stage(self.entry.serve_async(self.request(size), WhenFull::Wait(patience)).await, size)
    }

    /// Grows until `count` blocks of `size` bytes fit, which never count as live.
    pub(crate) fn reserve(&self, count: usize, size: usize) -> Result<(), AllocError> {
        let (pool, request, thread) = (self.pool(), self.request(size), Thread::current());
        let each = request.size.checked_next_multiple_of(request.align).unwrap_or(usize::MAX);
        let total = count.saturating_mul(each);
        if total > pool.source().largest_request() {
            return Err(self.refuse(Cause::TooLarge, total));
        }
        let (mut blocks, held_before) = (Vec::new(), pool.budget().charged());
        let outcome = (1..=count).rev().try_for_each(|missing| {
            let request = Request { expected: missing.try_into().unwrap_or(0), ..request };
            stack::take(pool, thread, request).map(|block| blocks.push(block))
        });
        blocks.into_iter().for_each(|block| _ = pool.free(thread, block.into_live()));
        if outcome.is_err() && pool.budget().charged() > held_before {
            pool.trim();
        }
        pool.wake_waiters();
        outcome.map_err(|refusal| self.refuse(refusal, total))
    }
}

impl Drop for SubPool {
    fn drop(&mut self) {
        self.pool().close();
        self.visitors.leave();
    }
}

/// Owns the leading bytes of a block of a [`SubPool`].
pub(crate) struct StagedBlock {
    /// `None` only while this is dropped.
    block: Option<LiveBlock>,
    len: usize,
}

impl StagedBlock {
    pub(crate) fn bytes(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], |block| &block.bytes()[..self.len])
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.block.as_mut().map_or(&mut [], |block| &mut block.bytes_mut()[..self.len])
    }
}

impl Drop for StagedBlock {
    fn drop(&mut self) {
        self.block.take().map(stack::free);
    }
}

// Users' code never runs while a pool's state is inconsistent.
impl std::panic::UnwindSafe for StagedBlock {}
impl std::panic::RefUnwindSafe for StagedBlock {}
