//! The registry of a process's pools, as users see it.

use std::collections::HashMap;
use std::sync::Arc;
use std::{fmt, io};

use super::NodePool;
use super::slots::{Registry, Setup, Slot, Variant};
use crate::budget::{Bookings, PROCESS_BOOKINGS};
use crate::config::{PoolConfig, Settings, validate_limit};
use crate::os::{Kernel, Linux, Mutex, NodeMask, Once, StaticRef, nodes, thread};
use crate::pool::{self, Thread};
use crate::stats::{PoolKind, Stats};
use crate::sub_allocator::Visitor;
use crate::topology::Topology;
use crate::trace;
use crate::types::{Amount, Cause, Error, ErrorKind, NodeId, NodeSet, Pressure, Refusal, Region};

static INSTALLED: Once<ProcessState> = Once::new();

/// Maps nodes and devices to node-local pools, each made on first use.
///
/// Dropping the state closes its pools. Handles and blocks stay valid, allocation fails with
/// [`Cause::Closed`], free memory goes back at once, and the rest as its last block is freed.
///
/// [`Cause::Closed`]: crate::Cause::Closed
///
/// Each pool ever made keeps about 30 KiB of control data for the life of the process.
pub struct ProcessState {
    /// Never freed, because handles to its pools outlive the state.
    pub(crate) registry: &'static Registry,
    topology: Topology,
    /// Users' names and overrides, by canonical device name.
    names: Mutex<HashMap<String, NodeId>>,
}

impl ProcessState {
    /// A registry for this machine whose pools have the default [`PoolConfig`].
    pub fn new() -> Result<Self, Error> {
        Self::with_config(PoolConfig::new())
    }

    /// A registry for this machine in which every node's pool has these settings, unless it is
    /// [configured](Self::configure) otherwise.
    pub fn with_config(config: PoolConfig) -> Result<Self, Error> {
        pool::prepare_process();
        trace::start_from_environment();
        let wants_background = config.background;
        let state = Self::over(&Linux, &PROCESS_BOOKINGS, Topology::detect()?, config)?;
        wants_background.then(pool::background::start);
        Ok(state)
    }

    /// A registry for an invented machine.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn with_kernel(
        kernel: &'static dyn Kernel,
        config: PoolConfig,
    ) -> Result<Self, Error> {
        pool::prepare_process();
        Self::over(kernel, Box::leak(Box::new(Bookings::new())), Topology::read(kernel)?, config)
    }

    fn over(
        kernel: &'static dyn Kernel,
        bookings: &'static Bookings,
        topology: Topology,
        config: PoolConfig,
    ) -> Result<Self, Error> {
        config.validate()?;
        let mask = |nodes: NodeSet| nodes.iter().map(NodeId::get).collect::<NodeMask>();
        let ids = topology.nodes().iter().map(|node| node.id().get() + 1).max().unwrap_or(0);
        let slots = (0..ids).map(|_| StaticRef::empty()).collect::<Vec<_>>().leak();
        let registry =
            Box::leak(Box::new(Registry::new(kernel, bookings, PoolKind::Registry, slots)));
        *registry.allowed.lock() = mask(topology.default_memory_nodes());
        registry.setup.set(Setup {
            settings: Settings::of_registry(config),
            with_memory: mask(topology.memory_nodes()),
            has_several_nodes: has_several_nodes(kernel),
            inherited_bind: inherited_bind(),
        });
        Ok(Self { registry, topology, names: Mutex::default() })
    }

    /// Makes this the state that [`global`](Self::global) returns. Fails if there is one already.
    pub fn install(self) -> Result<&'static Self, Error> {
        let (installed, candidate) = INSTALLED.set(self);
        let too_late = "a ProcessState is installed already; install yours before the first call \
                        to ProcessState::global";
        candidate.map_or(Ok(installed), |_| Err(Error::new(ErrorKind::TooLate, too_late)))
    }

    /// The process's installed state. If there is none, installs one with the default settings.
    pub fn global() -> Result<&'static Self, Error> {
        if let Some(state) = INSTALLED.get() {
            return Ok(state);
        }
        Ok(INSTALLED.set(Self::new()?).0)
    }

    /// The machine as it was when the state was made.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Gives one node's pool its own settings. Fails once that pool has been made.
    pub fn configure(&self, node: impl Into<NodeId>, config: PoolConfig) -> Result<(), Error> {
        config.validate()?;
        let node = node.into();
        let too_late =
            || format!("node {node}'s pool exists already; configure it before first use");
        let wants_background = config.background;
        if !self.slot(node)?.configure(config) {
            return Err(Error::new(ErrorKind::TooLate, too_late()));
        }
        wants_background.then(pool::background::start);
        Ok(())
    }

    /// Changes a node's [limit](PoolConfig::limit), at any time. `None` removes it.
    ///
    /// Raising it serves waiters. Below what the pool holds, idle memory goes back to the kernel at
    /// once and the rest as it is freed, and the pool does not grow until it is under the limit.
    /// Watermarks that are shares move with it.
    pub fn set_limit(&self, node: impl Into<NodeId>, limit: Option<Amount>) -> Result<(), Error> {
        set_limit(self.slot(node.into())?, limit)
    }

    pub(super) fn slot(&self, node: NodeId) -> Result<&'static Slot, Error> {
        self.topology.require_memory(node)?;
        self.registry.slot(node).map_err(|refusal| creation_error(node, refusal))
    }

    fn existing_pool(&self, node: NodeId) -> Option<NodePool> {
        let entry = self.registry.existing_slot(node)?.existing(Variant::Main)?;
        Some(NodePool::new(entry, entry.when_full))
    }

    /// The pool of a node.
    pub fn pool(&self, node: impl Into<NodeId>) -> Result<NodePool, Error> {
        let node = node.into();
        if let Some(pool) = self.existing_pool(node) {
            return Ok(pool);
        }
        let entry = self.slot(node)?.entry(Variant::Main).map_err(|it| creation_error(node, it))?;
        Ok(NodePool::new(entry, entry.when_full))
    }

    /// The pool nearest to the CPU that runs the calling thread, among those it may use.
    pub fn local_pool(&self) -> Result<NodePool, Error> {
        let home = Thread::current().home();
        self.existing_pool(home).map_or_else(|| self.pool(self.topology.nearest_memory(home)?), Ok)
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
        if !self.names.with(|names| names.is_empty()) {
            let key = self.topology.canonical_device_name(device);
            if let Some(node) = self.names.with(|names| names.get(&key).copied()) {
                return Ok(node);
            }
        }
        self.topology.locate(device)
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
        self.names.with(|names| names.insert(key, node));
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
        let visitor: Arc<dyn Visitor> = Arc::new((on_alloc, on_free));
        let too_late = "a visitor was offered after the first allocation, and would miss regions; \
                        add visitors before allocating";
        match self.registry.visitors.add(&visitor) {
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
    /// panic in it is caught. While one runs, no other is called on that thread.
    pub fn on_pressure(&self, callback: impl Fn(Pressure) + Send + Sync + 'static) {
        self.registry.callbacks.add(Arc::new(callback));
    }

    /// The pools made so far, in order of node.
    pub fn pools(&self) -> impl Iterator<Item = NodePool> + '_ {
        self.registry.slots().filter_map(|slot| self.existing_pool(slot.node))
    }

    /// The figures of the pools made so far, in order of node.
    pub fn stats(&self) -> Vec<Stats> {
        self.pools().map(|pool| pool.stats()).collect()
    }

    /// [Trims](NodePool::trim) every pool, staging pools included, and returns how many bytes went
    /// back to the kernel.
    pub fn trim(&self) -> usize {
        self.registry.trim()
    }
}

impl Drop for ProcessState {
    fn drop(&mut self) {
        self.registry.close();
    }
}

impl fmt::Debug for ProcessState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessState").field("pools", &self.pools().collect::<Vec<_>>()).finish()
    }
}

pub(super) fn has_several_nodes(kernel: &dyn Kernel) -> bool {
    !nodes::with_memory(kernel).is_ok_and(|nodes| nodes.iter().nth(1).is_none())
}

/// The nodes of `numactl --membind`, if the calling thread has such a policy.
pub(super) fn inherited_bind() -> Option<NodeMask> {
    match thread::memory_policy() {
        Ok(thread::MemoryPolicy::Bind(nodes)) => Some(nodes),
        _ => None,
    }
}

pub(super) fn set_limit(slot: &Slot, limit: Option<Amount>) -> Result<(), Error> {
    validate_limit(limit)?;
    slot.set_limit(limit).map_err(|refusal| size_error(slot.node, &refusal))
}

pub(super) fn size_error(node: NodeId, refusal: &Refusal) -> Error {
    let message =
        format!("cannot read the size of node {node}: {refusal}; give the limit in bytes");
    Error::new(ErrorKind::System, message)
}

pub(super) fn creation_error(node: NodeId, refusal: Refusal) -> Error {
    let errno = refusal.source.as_ref().and_then(io::Error::raw_os_error);
    let (kind, reason) = match (refusal.cause, errno) {
        (Cause::Placement, Some(libc::EPERM | libc::ENOSYS)) => (
            ErrorKind::BindingDenied,
            "mbind is denied or missing; in Docker add `--cap-add SYS_NICE`, or allow the fallback \
             to first touch"
                .to_owned(),
        ),
        (Cause::Placement, _) => (
            ErrorKind::NodeNotAllowed,
            "the kernel refuses to bind memory to it; add it to the process's cpuset".to_owned(),
        ),
        _ => (ErrorKind::System, refusal.to_string()),
    };
    Error::new(kind, format!("cannot make a pool on node {node}: {reason}"))
}
