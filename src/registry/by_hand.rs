//! Builds one node's stack without a registry, from the same parts that a registry uses.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::NodePool;
use super::entry::Entry;
use super::state::{creation_error, has_several_nodes, inherited_bind};
use crate::budget::{Budget, Callbacks, PROCESS_BOOKINGS, Watch};
use crate::config::{PoolConfig, WhenFull, validate_limit};
use crate::os::Linux;
use crate::pool::{self, Role};
use crate::stack;
use crate::stats::PoolKind;
use crate::sub_allocator::{
    Source, SourceSettings, SubAllocator, Target, Visitor, Visitors, bytes_of,
};
use crate::trace;
use crate::types::{Amount, Error, ErrorKind, NodeId, Policy, Pressure, Region};
use crate::workers;

/// The settings of a [`SubAllocator`]. Each means what it does in a [`PoolConfig`].
#[must_use]
pub struct SubAllocatorBuilder {
    node: NodeId,
    config: PoolConfig,
    visitors: Vec<Arc<dyn Visitor>>,
}

impl SubAllocator {
    /// Begins one on `node`, with the strict policy, no limit and no visitors.
    pub fn builder(node: impl Into<NodeId>) -> SubAllocatorBuilder {
        SubAllocatorBuilder { node: node.into(), config: PoolConfig::new(), visitors: Vec::new() }
    }
}

impl SubAllocatorBuilder {
    /// How pages get onto the node.
    pub fn policy(self, policy: Policy) -> Self {
        Self { config: self.config.policy(policy), ..self }
    }

    /// Whether to fail where `mbind` is denied, instead of falling back to first touch.
    pub fn require_binding(self, require_binding: bool) -> Self {
        Self { config: self.config.require_binding(require_binding), ..self }
    }

    /// The most that may be held: bytes, or a share of the node's memory.
    pub fn limit(self, limit: impl Into<Amount>) -> Self {
        Self { config: self.config.limit(limit), ..self }
    }

    /// Memory to leave on the node for others.
    pub fn keep_free(self, amount: impl Into<Amount>) -> Self {
        Self { config: self.config.keep_free(amount), ..self }
    }

    /// Whether to ask for transparent huge pages. On by default.
    pub fn huge_pages(self, huge_pages: bool) -> Self {
        Self { config: self.config.huge_pages(huge_pages), ..self }
    }

    /// Adds a pair of hooks that see every region, under the rules of
    /// [`ProcessState::add_visitor`](crate::ProcessState::add_visitor).
    pub fn visitor(
        mut self,
        on_alloc: impl Fn(Region) -> io::Result<()> + Send + Sync + 'static,
        on_free: impl Fn(Region) + Send + Sync + 'static,
    ) -> Self {
        self.visitors.push(Arc::new((on_alloc, on_free)));
        self
    }

    /// Fails if a setting is out of range, or if the process cannot use the node's memory.
    pub fn build(self) -> Result<SubAllocator, Error> {
        let Self { node, config, visitors: hooks } = self;
        config.validate()?;
        workers::machine()?.require_memory(node)?;
        trace::start_from_environment();
        let visitors: &'static _ = Box::leak(Box::new(Visitors::new()));
        let within = inherited_bind().filter(|nodes| nodes.contains(node.get()));
        let create = || {
            let budget = Budget::new_root(&Linux)?;
            budget.set_limit(config.limit.map(|it| bytes_of(it, &Linux, node)).transpose()?);
            Source::create(SourceSettings {
                kernel: &Linux,
                bookings: &PROCESS_BOOKINGS,
                node,
                target: within.map_or(Target::Node, Target::NodeWithin),
                config,
                visits_node: true,
                has_other_nodes: has_several_nodes(&Linux),
                budget,
                visitors: Some(visitors),
            })
        };
        let source = create().map_err(|refusal| creation_error(node, refusal))?;
        hooks.iter().for_each(|visitor| _ = visitors.add(visitor));
        Ok(SubAllocator(source))
    }
}

impl fmt::Debug for SubAllocatorBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SubAllocatorBuilder").field("node", &self.node).finish_non_exhaustive()
    }
}

/// Owns a pool that was built by hand on a [`SubAllocator`]. Blocks come through its
/// [handles](Self::handle).
///
/// It is the same pool that a [`ProcessState`](crate::ProcessState) makes, and shows in snapshots
/// as `registry`, but it has no neighbours to spill to. Dropping it closes the pool in the same way.
///
/// ```
/// use numapool::{Buffer, Pool, SubAllocator, Topology};
///
/// let node = Topology::detect()?.memory_nodes().iter().next().unwrap();
/// let pool = Pool::builder(SubAllocator::builder(node).limit(64 << 20).build()?).build()?;
/// let rows = Buffer::<u64>::zeroed(pool.handle(), 1024)?;
/// assert_eq!(pool.handle().stats().live_bytes(), size_of_val(&*rows));
/// # Ok::<(), numapool::Error>(())
/// ```
pub struct Pool {
    handle: NodePool,
    callbacks: &'static Callbacks,
    /// Dropped after the pool is closed, since it keeps the visitors.
    _sub_allocator: SubAllocator,
}

/// The settings of a [`Pool`]. Each means what it does in a [`PoolConfig`].
#[must_use]
pub struct PoolBuilder {
    sub_allocator: SubAllocator,
    config: PoolConfig,
    callbacks: Vec<Arc<dyn Fn(Pressure) + Send + Sync>>,
}

impl Pool {
    /// Begins a pool whose requests fail when there is no room.
    pub fn builder(sub_allocator: SubAllocator) -> PoolBuilder {
        let config = PoolConfig::new().when_full(WhenFull::Fail);
        PoolBuilder { sub_allocator, config, callbacks: Vec::new() }
    }

    /// A handle to allocate through. It may outlive this value.
    pub fn handle(&self) -> NodePool {
        self.handle
    }

    /// As [`ProcessState::set_limit`](crate::ProcessState::set_limit).
    pub fn set_limit(&self, limit: Option<Amount>) -> Result<(), Error> {
        validate_limit(limit)?;
        let (pool, node) = (self.handle.pool(), self.handle.node());
        let bytes = limit.map(|limit| bytes_of(limit, &Linux, node)).transpose();
        pool.budget().set_limit(bytes.map_err(|refusal| super::state::size_error(node, &refusal))?);
        stack::apply_new_limit(pool);
        Ok(())
    }
}

impl PoolBuilder {
    /// What requests do when there is no room: fail or wait.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { config: self.config.when_full(when_full), ..self }
    }

    /// The live bytes at which pressure callbacks run.
    pub fn watermarks(self, low: impl Into<Amount>, high: impl Into<Amount>) -> Self {
        Self { config: self.config.watermarks(low, high), ..self }
    }

    /// How long free memory stays in the pool.
    pub fn release_idle_after(self, delay: Duration) -> Self {
        Self { config: self.config.release_idle_after(delay), ..self }
    }

    /// As [`PoolConfig::background`].
    pub fn background(self, background: bool) -> Self {
        Self { config: self.config.background(background), ..self }
    }

    /// Adds a callback, under the rules of
    /// [`ProcessState::on_pressure`](crate::ProcessState::on_pressure).
    pub fn on_pressure(mut self, callback: impl Fn(Pressure) + Send + Sync + 'static) -> Self {
        self.callbacks.push(Arc::new(callback));
        self
    }

    /// Makes the pool. It holds no memory until it is asked.
    pub fn build(self) -> Result<Pool, Error> {
        let Self { sub_allocator, config, callbacks: hooks } = self;
        config.validate()?;
        if config.when_full == WhenFull::Spill {
            let message = "a pool built by hand has no node to spill to; use a ProcessState";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let (source, node) = (sub_allocator.0, sub_allocator.node());
        let pool = pool::Pool::create(source, Role::General, None, config.idle_delay)
            .map_err(|refusal| creation_error(node, refusal))?;
        let callbacks: &'static _ = Box::leak(Box::new(Callbacks::new(false)));
        hooks.into_iter().for_each(|callback| callbacks.add(callback));
        pool.budget().set_watch(Box::leak(Box::new(Watch::new(callbacks, config.watermarks))));
        pool.counters().identify(PoolKind::Registry, node);
        config.background.then(pool::background::start);
        let entry = Box::leak(Box::new(Entry { pool, slot: None, when_full: config.when_full }));
        Ok(Pool {
            handle: NodePool::new(entry, config.when_full),
            callbacks,
            _sub_allocator: sub_allocator,
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.callbacks.clear();
        self.handle.pool().counters().mark_closed();
        self.handle.pool().close();
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.handle).finish()
    }
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PoolBuilder").field(&self.sub_allocator).finish_non_exhaustive()
    }
}
