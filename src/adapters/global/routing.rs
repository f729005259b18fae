//! Chooses the pool for a request that missed the thread's cache.
//!
//! The tables here are hints that any thread would compute alike, so they are Relaxed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU64};
use std::time::Duration;

use super::pools;
use super::settings::Settings;
use crate::os::{self, Linux, MAX_NODES, nodes, process};
use crate::pool::{Block, Effort, Layer, Pool, Request, SMALL_MAX, Thread};
use crate::stack::explain;
use crate::trace;
use crate::types::{Cause, MIB, NodeId, Refusal};

/// From this size on, a block from a thread that roams is likely an array that others will fill.
pub(super) const VERY_LARGE: usize = 16 * MIB;
/// How long an answer from the kernel about a thread's CPUs or a full node is trusted.
const TRUSTED_MILLIS: u64 = 10;

/// A node for each node, or none yet.
struct NodeTable([AtomicU16; MAX_NODES]);

impl NodeTable {
    const fn new() -> Self {
        Self([const { AtomicU16::new(0) }; _])
    }

    fn get(&self, node: NodeId) -> Option<NodeId> {
        let entry = self.0[node.get() as usize % MAX_NODES].load(Relaxed);
        entry.checked_sub(1).map(|id| NodeId::new(id.into()))
    }

    fn set(&self, node: NodeId, other: NodeId) {
        self.0[node.get() as usize % MAX_NODES].store(other.get() as u16 + 1, Relaxed);
    }
}

/// The node for this thread's blocks; `None` if they are left to the kernel.
#[inline]
fn target(settings: &Settings, thread: &Thread) -> Option<NodeId> {
    static NEAREST_USABLE: NodeTable = NodeTable::new();

    let home = thread.home();
    if thread.chosen_node().is_some() || settings.is_interleaved {
        return thread.chosen_node();
    }
    if settings.usable.contains(home.get()) {
        return Some(home);
    }
    NEAREST_USABLE.get(home).or_else(|| {
        nodes::nearest(&Linux, home, &settings.usable)
            .inspect(|&node| NEAREST_USABLE.set(home, node))
    })
}

/// The pool that this thread's small blocks come from, if it has been made.
#[inline]
pub(super) fn existing_target(settings: &Settings, thread: &Thread) -> Option<&'static Pool> {
    match target(settings, thread) {
        Some(node) => pools::existing(node).map(Layer::pool),
        None => pools::existing_unplaced(),
    }
}

#[inline]
pub(super) fn is_left_to_first_touch(settings: &Settings, thread: &Thread, size: usize) -> bool {
    size >= VERY_LARGE
        && settings.has_several_nodes()
        && thread.chosen_node().is_none()
        && !thread.is_confined(TRUSTED_MILLIS, may_run_on_one_node_only)
}

fn may_run_on_one_node_only() -> bool {
    let (Ok(affinity), Some(node)) = (os::thread::affinity(), os::thread::current_node()) else {
        return false;
    };
    nodes::cpus(&Linux, node).is_ok_and(|cpus| affinity.iter().all(|cpu| cpus.contains(cpu)))
}

#[inline]
pub(super) fn allocate(settings: &Settings, thread: &Thread, request: Request) -> Option<Block> {
    let Some(node) = target(settings, thread) else {
        let unplaced = pools::unplaced(settings).ok()?;
        let block = count_failure(unplaced.pool(), request, unplaced.allocate(thread, request));
        thread.set_default_pool(unplaced.pool());
        return block;
    };
    if is_left_to_first_touch(settings, thread, request.size) {
        let unplaced = pools::unplaced(settings).ok()?;
        return count_failure(unplaced.pool(), request, unplaced.allocate(thread, request));
    }
    let home = thread.last_home();
    let is_hopeless = request.size <= SMALL_MAX && Spill::is_recent(node);
    let outcome = pools::on_node(settings, node).and_then(|stack| {
        let effort = if is_hopeless { Effort::Dirty } else { Effort::Reclaim };
        let block = stack.allocate(thread, request.with(effort))?;
        // The pool may have found meanwhile that the thread has moved.
        if thread.last_home() == home {
            thread.set_default_pool(stack.pool());
        }
        Ok(block)
    });
    outcome.map_or_else(
        |refusal| Spill { settings, thread, request, from: node }.run(&refusal, is_hopeless),
        Some,
    )
}

#[inline]
fn count_failure(pool: &Pool, request: Request, outcome: Result<Block, Refusal>) -> Option<Block> {
    outcome.map_err(|refusal| explain(pool, refusal, request.size, Duration::ZERO)).ok()
}

/// When each node last refused a small request, in coarse milliseconds.
static REFUSED_AT: [AtomicU64; MAX_NODES] = [const { AtomicU64::new(0) }; _];
static LAST_REFUGE: NodeTable = NodeTable::new();

/// A request on its way from a node that refused it to the nearest that will not.
struct Spill<'a> {
    settings: &'a Settings,
    thread: &'a Thread,
    request: Request,
    from: NodeId,
}

impl Spill<'_> {
    #[inline]
    fn is_recent(node: NodeId) -> bool {
        let refused_at = REFUSED_AT[node.get() as usize % MAX_NODES].load(Relaxed);
        refused_at != 0 && process::coarse_millis() < refused_at + TRUSTED_MILLIS
    }

    #[cold]
    fn run(&self, refusal: &Refusal, was_hopeless: bool) -> Option<Block> {
        let block = if was_hopeless {
            let last_refuge = LAST_REFUGE.get(self.from).and_then(|node| self.try_node(node));
            last_refuge.or_else(|| self.try_node(self.from)).or_else(|| self.try_others())
        } else if matches!(refusal.cause, Cause::Cgroup | Cause::AddressSpace | Cause::MemoryLock) {
            // Every node draws on the same supply of these.
            None
        } else {
            self.try_others().or_else(|| self.try_unplaced(refusal.cause))
        };
        match pools::existing(self.from) {
            Some(origin) => {
                count_failure(origin.pool(), self.request, block.ok_or(refusal.cause.into()))
            }
            None => block,
        }
    }

    fn try_node(&self, node: NodeId) -> Option<Block> {
        self.try_pool(pools::on_node(self.settings, node).ok()?)
    }

    fn try_pool(&self, stack: &dyn Layer) -> Option<Block> {
        let block = stack.allocate(self.thread, self.request).ok()?;
        if let Some(origin) = pools::existing(self.from).map(Layer::pool)
            && !std::ptr::eq(origin, stack.pool())
        {
            origin.counters().spills_out.fetch_add(1, Relaxed);
            stack.pool().counters().spills_in.fetch_add(1, Relaxed);
            trace::spill(origin, stack.pool(), self.request.size);
        }
        Some(block)
    }

    fn try_others(&self) -> Option<Block> {
        let mut candidates = self.settings.refuges.clone();
        candidates.remove(self.from.get());
        loop {
            let node = nodes::nearest(&Linux, self.from, &candidates)?;
            if let Some(block) = self.try_node(node) {
                LAST_REFUGE.set(self.from, node);
                if self.request.size <= SMALL_MAX {
                    let refused_at = &REFUSED_AT[self.from.get() as usize % MAX_NODES];
                    refused_at.store(process::coarse_millis(), Relaxed);
                }
                return Some(block);
            }
            candidates.remove(node.get());
        }
    }

    /// For a block that no one node can hold though the machine can, and for when binding fails
    /// for a reason that has nothing to do with room.
    fn try_unplaced(&self, cause: Cause) -> Option<Block> {
        let available = |node| nodes::memory(&Linux, NodeId::new(node)).map_or(0, |m| m.available);
        let fits_the_machine = || {
            let spare =
                self.settings.refuges.iter().map(|node| available(node).saturating_sub(32 * MIB));
            self.request.size >= VERY_LARGE
                && self.settings.refuges.iter().nth(1).is_some()
                && spare.sum::<usize>() > self.request.size
        };
        let is_worth_trying =
            matches!(cause, Cause::Placement | Cause::System) || fits_the_machine();
        is_worth_trying.then(|| self.try_pool(pools::unplaced(self.settings).ok()?)).flatten()
    }
}
