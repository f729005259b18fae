//! The registry of a process's pools, as users see it.

use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use super::slots::Registry;
use super::{NodePool, PoolConfig};
use crate::budget::{Bookings, PROCESS_BOOKINGS};
use crate::os::{Kernel, Linux};
use crate::pool::{Pool, Thread};
use crate::stack::Stats;
use crate::sub_allocator::Visitor;
use crate::topology::Topology;
use crate::trace;
use crate::types::{Error, ErrorKind, NodeId, Pressure, Region};

struct ClosureVisitor<A, F>(A, F);

impl<A, F> Visitor for ClosureVisitor<A, F>
where
    A: Fn(Region) -> io::Result<()> + Send + Sync,
    F: Fn(Region) + Send + Sync,
{
    fn on_alloc(&self, region: Region) -> io::Result<()> {
        self.0(region)
    }

    fn on_free(&self, region: Region) {
        self.1(region);
    }
}

static INSTALLED: OnceLock<ProcessState> = OnceLock::new();

/// Maps nodes and devices to node-local pools, each made on first use.
///
/// Dropping the state closes its pools. Handles and blocks stay valid, allocation fails with
/// [`Cause::Closed`], free memory goes back at once, and the rest as its last block is freed.
///
/// [`Cause::Closed`]: crate::Cause::Closed
///
/// Each pool ever made keeps about 30 KiB of control data for the life of the process.
pub struct ProcessState(pub(super) Arc<Registry>);

impl ProcessState {
    /// A registry for this machine whose pools have the default [`PoolConfig`].
    pub fn new() -> Result<Self, Error> {
        Self::with_config(PoolConfig::new())
    }

    /// A registry for this machine in which every node's pool has these settings, unless it is
    /// [configured](Self::configure) otherwise.
    pub fn with_config(config: PoolConfig) -> Result<Self, Error> {
        trace::start_from_environment();
        Self::over(&Linux, &PROCESS_BOOKINGS, Topology::detect()?, config)
    }

    /// A registry for an invented machine.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn with_kernel(
        kernel: &'static dyn Kernel,
        config: PoolConfig,
    ) -> Result<Self, Error> {
        Self::over(kernel, Box::leak(Box::new(Bookings::new())), Topology::read(kernel)?, config)
    }

    fn over(
        kernel: &'static dyn Kernel,
        bookings: &'static Bookings,
        topology: Topology,
        config: PoolConfig,
    ) -> Result<Self, Error> {
        config.validate()?;
        Ok(Self(Arc::new(Registry::new(kernel, bookings, topology, &config))))
    }

    /// Makes this the state that [`global`](Self::global) returns. Fails if there is one already.
    pub fn install(self) -> Result<&'static Self, Error> {
        let mut candidate = Some(self);
        let installed = INSTALLED.get_or_init(|| candidate.take().expect("called at most once"));
        let too_late = "a ProcessState is installed already; install yours before the first call \
                        to ProcessState::global";
        candidate.map_or(Ok(installed), |_| Err(Error::new(ErrorKind::TooLate, too_late)))
    }

    /// The process's installed state. If there is none, installs one with the default settings.
    pub fn global() -> Result<&'static Self, Error> {
        if let Some(state) = INSTALLED.get() {
            return Ok(state);
        }
        let state = Self::new()?;
        Ok(INSTALLED.get_or_init(|| state))
    }

    /// The machine as it was when the state was made.
    pub fn topology(&self) -> &Topology {
        &self.0.topology
    }

    /// Gives one node's pool its own settings. Fails once that pool has been made.
    pub fn configure(&self, node: impl Into<NodeId>, config: PoolConfig) -> Result<(), Error> {
        config.validate()?;
        let (slot, _) = self.0.memory_slot(node.into())?;
        let mut current = slot.config.lock();
        if slot.pool.get().is_some() {
            let node = slot.node;
            let message =
                format!("node {node}'s pool exists already; configure it before first use");
            return Err(Error::new(ErrorKind::TooLate, message));
        }
        *current = config;
        Ok(())
    }

    /// The pool of a node.
    pub fn pool(&self, node: impl Into<NodeId>) -> Result<NodePool, Error> {
        self.0.pool(node.into())
    }

    /// The pool nearest to the CPU that runs the calling thread, among those it may use.
    pub fn local_pool(&self) -> Result<NodePool, Error> {
        let home = Thread::current().home();
        match self.0.slot(home).and_then(|slot| slot.pool.get()) {
            Some(pool) => Ok(*pool),
            None => self.pool(self.topology().nearest_memory(home)?),
        }
    }

    /// The pool of the node that a device is near; see [`node_of`](Self::node_of).
    pub fn pool_for(&self, device: &str) -> Result<NodePool, Error> {
        self.pool(self.node_of(device)?)
    }

    /// The node of `node:N`, `cpu:N`, `gpu:N`, a PCI address, a network or block device, or a
    /// [registered](Self::register) name.
    ///
    /// Where the machine has several nodes and does not say which one a device is near, this
    /// fails with [`ErrorKind::UnknownLocality`] until the device is registered.
    pub fn node_of(&self, device: &str) -> Result<NodeId, Error> {
        let names = self.0.names.read();
        if !names.is_empty()
            && let Some(&node) = names.get(&self.topology().canonical_device_name(device))
        {
            return Ok(node);
        }
        self.topology().locate(device)
    }

    /// Gives a node a name of your own, or overrides the node of a device under all its names.
    pub fn register(&self, name: &str, node: impl Into<NodeId>) -> Result<(), Error> {
        let node = self.topology().require_memory(node.into())?.id();
        let key = self.topology().canonical_device_name(name);
        let is_node = |(prefix, _): (&str, _)| prefix.trim().eq_ignore_ascii_case("node");
        if key.is_empty() || key.split_once(':').is_some_and(is_node) {
            let expected = "a name that can be registered; use one that is not empty or node:N";
            return Err(Error::invalid(name, expected));
        }
        self.0.names.write().insert(key, node);
        Ok(())
    }

    /// Adds a pair of hooks that see every region of every pool, to register it with a device, say.
    ///
    /// `on_alloc` hooks run in the order added, once a region is placed. If one fails or panics,
    /// the earlier ones are undone and the request fails. `on_free` hooks run in reverse, just
    /// before the region is released. No lock of the allocator is held meanwhile. A hook that
    /// allocates from the same pool gets an error, and one that trims it has `on_free` run inside it.
    ///
    /// Fails with [`ErrorKind::TooLate`] after the first allocation. The regions of a
    /// [staging pool](crate::staging) are seen only by its own visitor.
    pub fn add_visitor(
        &self,
        on_alloc: impl Fn(Region) -> io::Result<()> + Send + Sync + 'static,
        on_free: impl Fn(Region) + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let visitor: Arc<dyn Visitor> = Arc::new(ClosureVisitor(on_alloc, on_free));
        let too_late = "a visitor was offered after the first allocation, and would miss regions; \
                        add visitors before allocating";
        match self.0.hooks.visitors.add(&visitor) {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::TooLate, too_late)),
        }
    }

    /// Adds a callback for when a node crosses a [watermark](PoolConfig::watermarks), and for each
    /// time a request is about to wait, spill or fail.
    ///
    /// It runs inside an allocation or a free on the thread that caused it, with no lock of the
    /// allocator held. It may free memory, and gets an error if it allocates from that pool. If it
    /// needs a lock that your code holds while allocating or freeing, it must use `try_lock`. A
    /// panic in it is caught.
    pub fn on_pressure(&self, callback: impl Fn(Pressure) + Send + Sync + 'static) {
        self.0.hooks.callbacks.add(Arc::new(callback));
    }

    /// The pools made so far, in order of node.
    pub fn pools(&self) -> impl Iterator<Item = NodePool> + '_ {
        self.0.pools()
    }

    /// The figures of the pools made so far, in order of node.
    pub fn stats(&self) -> Vec<Stats> {
        self.pools().map(|pool| pool.stats()).collect()
    }

    /// [Trims](NodePool::trim) every pool, staging pools included, and returns how many bytes went
    /// back to the kernel.
    pub fn trim(&self) -> usize {
        let annexes = self.pools().flat_map(|host| host.pool().annexes());
        annexes.chain(self.pools().map(|host| host.pool())).map(Pool::trim).sum()
    }
}

impl Drop for ProcessState {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl fmt::Debug for ProcessState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessState").field("pools", &self.pools().collect::<Vec<_>>()).finish()
    }
}
