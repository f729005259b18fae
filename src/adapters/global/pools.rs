//! The global allocator's pools. Each is made on first use, so an unused node costs nothing.

use super::settings::Settings;
use crate::budget::{Budget, PROCESS_BOOKINGS};
use crate::os::{Linux, MAX_NODES, StaticRef};
use crate::pool::{Block, CREATION, Effort, Layer, LiveBlock, Pool, Request, Thread};
use crate::stack::Tracking;
use crate::stats::PoolKind;
use crate::sub_allocator::SubAllocatorSettings;
use crate::trace::Logging;
use crate::types::{Cause, NodeId, Policy, Refusal};

pub(crate) type Stack = Logging<Tracking<&'static Pool>>;

static BY_NODE: [StaticRef<Stack>; MAX_NODES] = [const { StaticRef::empty() }; _];
static UNPLACED: StaticRef<Unplaced> = StaticRef::empty();

/// Memory whose pages land wherever the policy of the thread that first touches them says.
pub(crate) struct Unplaced {
    stack: Stack,
    /// Reused pages would stay where an earlier block's users put them.
    keeps_pages_fresh: bool,
}

impl Layer for Unplaced {
    fn pool(&self) -> &'static Pool {
        self.stack.pool()
    }

    fn allocate(&self, thread: &Thread, request: Request) -> Result<Block, Refusal> {
        self.stack.allocate(thread, request)
    }

    fn free(&self, thread: &Thread, mut block: LiveBlock) -> bool {
        if !self.keeps_pages_fresh {
            return self.stack.free(thread, block);
        }
        block.skip_cache();
        self.stack.free(thread, block);
        self.pool().decommit_idle(thread);
        true
    }

    fn resize(&self, thread: &Thread, block: &mut LiveBlock, size: usize, effort: Effort) -> bool {
        let before = block.size();
        let resized = self.stack.resize(thread, block, size, effort);
        if self.keeps_pages_fresh && block.size() < before {
            self.pool().decommit_idle(thread);
        }
        resized
    }
}

#[cold]
fn create<L: Layer>(
    slot: &StaticRef<L>,
    settings: &Settings,
    node: NodeId,
    policy: Option<Policy>,
    wrap: impl FnOnce(Stack) -> L,
) -> Result<&'static L, Refusal> {
    Pool::prepare_process();
    let _creating = CREATION.lock();
    if let Some(existing) = slot.get() {
        return Ok(existing);
    }
    let parts = SubAllocatorSettings {
        kernel: &Linux,
        bookings: &PROCESS_BOOKINGS,
        node,
        policy,
        require_binding: false,
        huge_pages: settings.huge_pages,
        keep_free: 0,
        budget: Budget::new(&Linux, None)?,
        visitors: None,
    };
    let wrap = |pool: &'static Pool| {
        pool.identify(policy.map_or(PoolKind::Unplaced, |_| PoolKind::Global));
        wrap(Logging(Tracking(pool)))
    };
    Pool::create(parts, settings.idle_delay, wrap).inspect(|&made| slot.set(Some(made)))
}

#[inline]
pub(crate) fn existing(node: NodeId) -> Option<&'static Stack> {
    BY_NODE.get(node.get() as usize)?.get()
}

#[inline]
pub(crate) fn on_node(settings: &Settings, node: NodeId) -> Result<&'static Stack, Refusal> {
    let slot = BY_NODE.get(node.get() as usize).ok_or(Cause::Placement)?;
    slot.get().map_or_else(|| create(slot, settings, node, Some(settings.policy), |it| it), Ok)
}

pub(super) fn unplaced(settings: &Settings) -> Result<&'static Unplaced, Refusal> {
    if let Some(existing) = UNPLACED.get() {
        return Ok(existing);
    }
    // Only the pool's records are on this node.
    let node = NodeId::new(settings.usable.iter().next().unwrap_or(0));
    let keeps_pages_fresh = !settings.is_interleaved;
    create(&UNPLACED, settings, node, None, |stack| Unplaced { stack, keeps_pages_fresh })
}

/// The nodes' pools that exist, in order of node.
pub(crate) fn placed() -> impl Iterator<Item = &'static Pool> {
    BY_NODE.iter().filter_map(StaticRef::get).map(Layer::pool)
}

pub(crate) fn existing_unplaced() -> Option<&'static Pool> {
    UNPLACED.get().map(Layer::pool)
}

/// `None` for the unplaced pool, whose node is only that of its records.
#[cfg(numapool_preload)]
pub(crate) fn node_of(pool: &Pool) -> Option<NodeId> {
    existing(pool.node()).filter(|stack| std::ptr::eq(stack.pool(), pool)).map(|_| pool.node())
}

pub(crate) fn trim() -> usize {
    placed().chain(existing_unplaced()).map(Pool::trim).sum()
}
