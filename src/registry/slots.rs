//! What a `ProcessState` holds: a slot for each node, whose pool is made on first use.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::node_pool::Entry;
use super::{NodePool, PoolConfig};
use crate::budget::{Bookings, Budget};
use crate::os::{Errno, Kernel, nodes, system_failure};
use crate::pool::Pool;
use crate::stack::{Callbacks, Retry, Tracking, Watch};
use crate::stats::PoolKind;
use crate::sub_allocator::{SubAllocatorSettings, Visitors};
use crate::topology::Topology;
use crate::trace::Logging;
use crate::types::{Amount, Cause, Error, ErrorKind, NodeId, Refusal};

pub(super) struct Slot {
    pub(super) node: NodeId,
    /// Held while the pool is made.
    pub(super) config: Mutex<PoolConfig>,
    pub(super) pool: OnceLock<NodePool>,
    /// Its counters are never freed, so attempts to make the pool share them.
    budget: OnceLock<Budget>,
    neighbours: OnceLock<Vec<NodeId>>,
}

pub(super) struct Registry {
    kernel: &'static dyn Kernel,
    bookings: &'static Bookings,
    pub(super) topology: Topology,
    /// One for each node of the topology, in the same order.
    slots: Box<[Slot]>,
    /// Users' names and overrides, by canonical device name.
    pub(super) names: RwLock<HashMap<String, NodeId>>,
    pub(super) hooks: &'static Hooks,
    /// Read while a pool is made, so that none appears behind the state's drop.
    is_open: RwLock<bool>,
}

/// Pools keep using these after their state is gone.
pub(super) struct Hooks {
    pub(super) visitors: Visitors,
    pub(super) callbacks: Callbacks,
}

impl Registry {
    pub(super) fn new(
        kernel: &'static dyn Kernel,
        bookings: &'static Bookings,
        topology: Topology,
        config: &PoolConfig,
    ) -> Self {
        let slot = |node| Slot {
            node,
            config: Mutex::new(config.clone()),
            pool: OnceLock::new(),
            budget: OnceLock::new(),
            neighbours: OnceLock::new(),
        };
        let slots = topology.nodes().iter().map(|node| slot(node.id())).collect();
        let hooks = Hooks { visitors: Visitors::new(), callbacks: Callbacks::default() };
        let hooks = Box::leak(Box::new(hooks));
        let (names, is_open) = (RwLock::default(), RwLock::new(true));
        Self { kernel, bookings, topology, slots, names, hooks, is_open }
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = NodePool> + '_ {
        self.slots.iter().filter_map(|slot| slot.pool.get().copied())
    }

    pub(super) fn close(&self) {
        *self.is_open.write() = false;
        self.hooks.callbacks.clear();
        for handle in self.pools() {
            handle.pool().annexes().for_each(Pool::close_alone);
            handle.pool().close();
        }
        self.hooks.visitors.leave();
    }

    pub(super) fn slot(&self, node: NodeId) -> Option<&Slot> {
        let index = self.slots.binary_search_by_key(&node, |slot| slot.node).ok()?;
        Some(&self.slots[index])
    }

    pub(super) fn memory_slot(&self, node: NodeId) -> Result<(&Slot, Option<usize>), Error> {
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
        let node_bytes = match (self.bytes_of(node, node_bytes), config.limit) {
            (Err(errno), Some(Amount::Share(_))) => return Err(system_failure(errno)),
            (bytes, _) => bytes.unwrap_or(usize::MAX),
        };
        // Counters are shared memory, which only the fork handlers keep from a child.
        Pool::prepare_process();
        let budget =
            slot.budget.get().copied().map_or_else(|| Budget::new(self.kernel, None), Ok)?;
        let budget = slot.budget.get_or_init(|| budget);
        let budget = budget.with_limit(config.limit.map(|limit| limit.of(node_bytes)));
        let settings = self.settings(node, node_bytes, config, budget);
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

    /// The node's memory, from the kernel if the topology did not know it.
    pub(super) fn bytes_of(&self, node: NodeId, known: Option<usize>) -> Result<usize, Errno> {
        known.map_or_else(|| nodes::memory(self.kernel, node).map(|memory| memory.total), Ok)
    }

    pub(super) fn settings(
        &self,
        node: NodeId,
        node_bytes: usize,
        config: &PoolConfig,
        budget: Budget,
    ) -> SubAllocatorSettings {
        SubAllocatorSettings {
            kernel: self.kernel,
            bookings: self.bookings,
            node,
            policy: Some(config.policy),
            require_binding: config.require_binding,
            huge_pages: config.huge_pages,
            keep_free: config.keep_free.of(node_bytes),
            budget,
            visitors: Some(&self.hooks.visitors),
        }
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
