//! The registry of a process's pools.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use parking_lot::{Mutex, RwLock};

use super::node_pool::Entry;
use super::{NodePool, PoolConfig};
use crate::layers::{Callbacks, Logging, Retry, Stats, Tracking, Watch, log};
use crate::os::{Kernel, Linux, nodes};
use crate::pool::{Pool, Thread};
use crate::sub_allocator::{
    Admissions, Ledger, PROCESS_ADMISSIONS, PoolKind, SubAllocatorSettings, Visitor, Visitors,
    system_failure,
};
use crate::topology::Topology;
use crate::vocabulary::{Amount, Cause, Error, ErrorKind, NodeId, Pressure, Refusal, Region};

struct Slot {
    node: NodeId,
    /// Held while the pool is made.
    config: Mutex<PoolConfig>,
    pool: OnceLock<NodePool>,
    /// Its counters are never freed, so attempts to make the pool share them.
    ledger: OnceLock<Ledger>,
    neighbours: OnceLock<Vec<NodeId>>,
}

pub(super) struct Registry {
    kernel: &'static dyn Kernel,
    admissions: &'static Admissions,
    topology: Topology,
    /// One for each node of the topology, in the same order.
    slots: Box<[Slot]>,
    /// Users' names and overrides, by canonical device name.
    names: RwLock<HashMap<String, NodeId>>,
    hooks: &'static Hooks,
    /// Read while a pool is made, so that none appears behind the state's drop.
    is_open: RwLock<bool>,
}

/// Pools keep using these after their state is gone.
struct Hooks {
    visitors: Visitors,
    callbacks: Callbacks,
}

impl Registry {
    fn slot(&self, node: NodeId) -> Option<&Slot> {
        let index = self.slots.binary_search_by_key(&node, |slot| slot.node).ok()?;
        Some(&self.slots[index])
    }

    fn memory_slot(&self, node: NodeId) -> Result<(&Slot, Option<usize>), Error> {
        let bytes = self.topology.require_memory(node)?.memory_bytes();
        Ok((self.slot(node).expect("every node of the topology has a slot"), bytes))
    }

    pub(super) fn pool(self: &Arc<Self>, node: NodeId) -> Result<NodePool, Error> {
        if let Some(pool) = self.slot(node).and_then(|slot| slot.pool.get()) {
            return Ok(*pool);
        }
        let (slot, node_bytes) = self.memory_slot(node)?;
        let is_open = self.is_open.read();
        let config = slot.config.lock();
        if let Some(pool) = slot.pool.get() {
            return Ok(*pool);
        }
        let made = if *is_open {
            self.make_pool(slot, node_bytes, &config)
        } else {
            Err(Cause::Closed.into())
        };
        let pool = made.map_err(|refusal| creation_error(node, refusal))?;
        Ok(*slot.pool.get_or_init(|| pool))
    }

    fn make_pool(
        self: &Arc<Self>,
        slot: &Slot,
        node_bytes: Option<usize>,
        config: &PoolConfig,
    ) -> Result<NodePool, Refusal> {
        let node = slot.node;
        let reread = || nodes::memory(self.kernel, node).map(|memory| memory.total);
        let node_bytes = match (node_bytes.map_or_else(reread, Ok), config.limit) {
            (Err(errno), Some(Amount::Share(_))) => return Err(system_failure(errno)),
            (bytes, _) => bytes.unwrap_or(usize::MAX),
        };
        // Counters are shared memory, which only the fork handlers keep from a child.
        Pool::prepare_process();
        let ledger =
            slot.ledger.get().copied().map_or_else(|| Ledger::new(self.kernel, None), Ok)?;
        let ledger = slot.ledger.get_or_init(|| ledger);
        let settings = SubAllocatorSettings {
            kernel: self.kernel,
            admissions: self.admissions,
            node,
            policy: Some(config.policy),
            require_binding: config.require_binding,
            huge_pages: config.huge_pages,
            keep_free: config.keep_free.of(node_bytes),
            ledger: ledger.with_limit(config.limit.map(|limit| limit.of(node_bytes))),
            visitors: Some(&self.hooks.visitors),
        };
        let wrap = |pool: &'static Pool| {
            let sub = pool.sub_allocator();
            let capacity = sub.largest_request().min(sub.cgroup_limit().unwrap_or(node_bytes));
            let marks = config.watermarks_for(capacity.min(node_bytes));
            pool.identify(PoolKind::Registry);
            let stack =
                Retry::new(Watch::new(Logging(Tracking(pool)), &self.hooks.callbacks, marks));
            Entry { stack, registry: Arc::downgrade(self), last_spill: AtomicU64::new(0) }
        };
        let entry = Pool::create_within(settings, config.idle_delay, wrap, |entry| &entry.stack)?;
        Ok(NodePool::new(entry, config.when_full))
    }

    /// The other nodes whose memory this process may use, nearest first.
    pub(super) fn neighbours(&self, node: NodeId) -> &[NodeId] {
        self.slot(node).map_or(&[], |slot| {
            slot.neighbours.get_or_init(|| {
                let mut nodes = self.topology.memory_nodes_by_distance(node);
                nodes.retain(|&other| other != node);
                nodes
            })
        })
    }
}

fn creation_error(node: NodeId, refusal: Refusal) -> Error {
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
/// Each pool ever made keeps about 30 KiB of control data for the life of the process.
pub struct ProcessState(Arc<Registry>);

impl ProcessState {
    /// A registry for this machine whose pools have the default [`PoolConfig`].
    pub fn new() -> Result<Self, Error> {
        Self::with_config(PoolConfig::new())
    }

    /// A registry for this machine in which every node's pool has these settings, unless it is
    /// [configured](Self::configure) otherwise.
    pub fn with_config(config: PoolConfig) -> Result<Self, Error> {
        log::start_from_environment();
        Self::over(&Linux, &PROCESS_ADMISSIONS, Topology::detect()?, config)
    }

    /// A registry for an invented machine.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn with_kernel(
        kernel: &'static dyn Kernel,
        config: PoolConfig,
    ) -> Result<Self, Error> {
        Self::over(kernel, Box::leak(Box::new(Admissions::new())), Topology::read(kernel)?, config)
    }

    fn over(
        kernel: &'static dyn Kernel,
        admissions: &'static Admissions,
        topology: Topology,
        config: PoolConfig,
    ) -> Result<Self, Error> {
        config.validate()?;
        let slot = |node| Slot {
            node,
            config: Mutex::new(config.clone()),
            pool: OnceLock::new(),
            ledger: OnceLock::new(),
            neighbours: OnceLock::new(),
        };
        let slots = topology.nodes().iter().map(|node| slot(node.id())).collect();
        let hooks = Hooks { visitors: Visitors::new(), callbacks: Callbacks::default() };
        let hooks = Box::leak(Box::new(hooks));
        let (names, is_open) = (RwLock::default(), RwLock::new(true));
        Ok(Self(Arc::new(Registry { kernel, admissions, topology, slots, names, hooks, is_open })))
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
    /// before the region is released. No lock of the allocator is held meanwhile, and a hook that
    /// allocates from the same pool gets an error.
    ///
    /// Fails with [`ErrorKind::TooLate`] after the first allocation.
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
        self.0.slots.iter().filter_map(|slot| slot.pool.get().copied())
    }

    /// The figures of the pools made so far, in order of node.
    pub fn stats(&self) -> Vec<Stats> {
        self.pools().map(|pool| pool.stats()).collect()
    }

    /// [Trims](NodePool::trim) every pool, and returns how many bytes went back to the kernel.
    pub fn trim(&self) -> usize {
        self.pools().map(|pool| pool.trim()).sum()
    }
}

impl Drop for ProcessState {
    fn drop(&mut self) {
        *self.0.is_open.write() = false;
        self.0.hooks.callbacks.clear();
        self.pools().for_each(|handle| handle.pool().close());
        self.0.hooks.visitors.leave();
    }
}

impl fmt::Debug for ProcessState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessState").field("pools", &self.pools().collect::<Vec<_>>()).finish()
    }
}
