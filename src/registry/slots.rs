//! A registry: a slot for each node, whose pools are made on first use. Nothing here allocates, so
//! an unused node costs nothing and the global heap can be one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::entry::Entry;
use crate::budget::{Bookings, Budget, Callbacks, Share, Watch};
use crate::config::{PoolConfig, Settings};
use crate::os::{
    CpuMask, Kernel, LeafLock, NodeMask, Once, StaticRef, metadata, nodes, system_failure,
};
use crate::pool::{CREATION, Pool, Role};
use crate::stack;
use crate::stats::{Meter, PoolKind};
use crate::sub_allocator::{Source, SourceSettings, Target, Visitors, bytes_of};
use crate::types::{Amount, Cause, NodeId, Policy, Refusal};

/// The pools that a node can have, all on one budget. A `ProcessState` has only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Variant {
    Main,
    /// Where `mbind` is denied, for blocks that must be on the node whoever writes them first.
    Touched,
    /// For threads that have bound themselves to the node with `set_mempolicy`.
    Bound,
    /// For what pressure callbacks allocate when the node is full.
    Reserve,
    /// Not placed: always fresh pages, which land beside whichever thread writes them first.
    FirstTouch,
    /// Not placed: left to the policy of the threads, and reused like any other memory.
    Kernel,
}

impl Variant {
    pub(super) const ALL: [Self; 6] =
        [Self::Main, Self::Touched, Self::Bound, Self::Reserve, Self::FirstTouch, Self::Kernel];

    pub(super) fn is_placed(self) -> bool {
        !matches!(self, Self::FirstTouch | Self::Kernel)
    }
}

/// What a registry learns once, before its first pool.
pub(super) struct Setup {
    pub(super) settings: Settings,
    pub(super) with_memory: NodeMask,
    /// With memory, whether or not this process may use them.
    pub(super) has_several_nodes: bool,
    /// The nodes of `numactl --membind`.
    pub(super) inherited_bind: Option<NodeMask>,
}

pub(crate) struct Registry {
    pub(super) kernel: &'static dyn Kernel,
    bookings: &'static Bookings,
    kind: PoolKind,
    pub(super) setup: Once<Setup>,
    /// By node id.
    slots: &'static [StaticRef<Slot>],
    /// The nodes that a request may go to unasked. It follows the cpuset.
    pub(super) allowed: LeafLock<NodeMask>,
    /// The one row of figures for all memory that is not placed.
    unplaced: StaticRef<Meter>,
    pub(super) visitors: Visitors,
    pub(super) callbacks: Callbacks,
    /// Written and read under `CREATION`, so that no pool appears behind a close.
    is_closed: AtomicBool,
}

pub(super) struct Slot {
    pub(super) registry: &'static Registry,
    pub(super) node: NodeId,
    /// Changed only under `CREATION`.
    config: LeafLock<PoolConfig>,
    /// Never freed, so attempts to make a pool share it.
    budget: StaticRef<Budget>,
    entries: [StaticRef<Entry>; Variant::ALL.len()],
    by_distance: Once<&'static [NodeId]>,
    cpus: Once<&'static CpuMask>,
}

impl Registry {
    pub(super) const fn new(
        kernel: &'static dyn Kernel,
        bookings: &'static Bookings,
        kind: PoolKind,
        slots: &'static [StaticRef<Slot>],
    ) -> Self {
        Self {
            kernel,
            bookings,
            kind,
            setup: Once::new(),
            slots,
            allowed: LeafLock::new(NodeMask::EMPTY),
            unplaced: StaticRef::empty(),
            visitors: Visitors::new(),
            callbacks: Callbacks::new(matches!(kind, PoolKind::Global)),
            is_closed: AtomicBool::new(false),
        }
    }

    fn setup(&self) -> Result<&Setup, Refusal> {
        self.setup.get().ok_or(Cause::Closed.into())
    }

    #[inline]
    pub(super) fn existing_slot(&self, node: NodeId) -> Option<&'static Slot> {
        self.slots.get(node.get() as usize)?.get()
    }

    #[inline]
    pub(super) fn slot(&'static self, node: NodeId) -> Result<&'static Slot, Refusal> {
        self.existing_slot(node).map_or_else(|| self.make_slot(node), Ok)
    }

    #[cold]
    fn make_slot(&'static self, node: NodeId) -> Result<&'static Slot, Refusal> {
        let place = self.slots.get(node.get() as usize).ok_or(Cause::Placement)?;
        let config = self.setup()?.settings.of_node(node);
        place.fill(metadata::place(self.kernel, None, || Slot {
            registry: self,
            node,
            config: LeafLock::new(config),
            budget: StaticRef::empty(),
            entries: [const { StaticRef::empty() }; _],
            by_distance: Once::new(),
            cpus: Once::new(),
        })?);
        place.get().ok_or(Cause::System.into())
    }

    /// In order of node.
    pub(super) fn slots(&self) -> impl Iterator<Item = &'static Slot> + use<> {
        self.slots.iter().filter_map(StaticRef::get)
    }

    /// The figures of each node that has a pool, in order of node.
    pub(crate) fn meters(&self) -> impl Iterator<Item = &'static Meter> + use<> {
        self.slots().filter_map(Slot::meter)
    }

    pub(super) fn unplaced_meter(&self) -> Option<&'static Meter> {
        self.unplaced.get()
    }

    /// Staging pools included.
    fn pools(&self) -> impl Iterator<Item = &'static Pool> + use<> {
        self.slots().filter_map(Slot::any_pool).flat_map(Pool::family)
    }

    pub(super) fn trim(&self) -> usize {
        self.pools().filter(|pool| !pool.is_closed()).map(Pool::trim).sum()
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(super) fn close(&self) {
        let creating = CREATION.lock();
        self.is_closed.store(true, Relaxed);
        drop(creating);
        self.callbacks.clear();
        self.meters().for_each(|meter| meter.counters().mark_closed());
        self.pools().for_each(Pool::close);
        self.visitors.leave();
    }
}

impl Slot {
    #[inline]
    pub(super) fn existing(&self, variant: Variant) -> Option<&'static Entry> {
        self.entries[variant as usize].get()
    }

    #[inline]
    pub(super) fn entry(&'static self, variant: Variant) -> Result<&'static Entry, Refusal> {
        self.existing(variant).map_or_else(|| self.make_entry(variant), Ok)
    }

    fn any_pool(&self) -> Option<&'static Pool> {
        self.entries.iter().find_map(StaticRef::get).map(|entry| entry.pool)
    }

    /// `None` until the node has a pool.
    pub(super) fn meter(&self) -> Option<&'static Meter> {
        self.any_pool().map(|pool| pool.budget().root().meter())
    }

    pub(super) fn config(&self) -> PoolConfig {
        self.config.lock().clone()
    }

    /// Returns `false` if it is too late.
    pub(super) fn configure(&self, config: PoolConfig) -> bool {
        let _creating = CREATION.lock();
        self.any_pool().is_none().then(|| *self.config.lock() = config).is_some()
    }

    pub(super) fn set_limit(&self, limit: Option<Amount>) -> Result<(), Refusal> {
        let bytes = self.in_bytes(limit)?;
        let creating = CREATION.lock();
        self.config.lock().limit = limit;
        self.budget.get().inspect(|budget| budget.set_limit(bytes));
        drop(creating);
        self.any_pool().into_iter().for_each(stack::apply_new_limit);
        Ok(())
    }

    fn in_bytes(&self, limit: Option<Amount>) -> Result<Option<usize>, Refusal> {
        limit.map(|limit| bytes_of(limit, self.registry.kernel, self.node)).transpose()
    }

    /// What any pool on this node starts from.
    pub(super) fn source_settings(
        &self,
        budget: &'static Budget,
    ) -> Result<SourceSettings, Refusal> {
        let Registry { kernel, bookings, kind, .. } = *self.registry;
        let within = self.registry.setup()?.inherited_bind.clone();
        let within = within.filter(|nodes| nodes.contains(self.node.get()));
        Ok(SourceSettings {
            kernel,
            bookings,
            node: self.node,
            target: within.map_or(Target::Node, Target::NodeWithin),
            config: self.config(),
            // A user who asks for a node's pool has named the node.
            visits_node: kind == PoolKind::Registry,
            has_other_nodes: self.registry.setup()?.has_several_nodes,
            budget,
            visitors: (kind == PoolKind::Registry).then_some(&self.registry.visitors),
        })
    }

    #[cold]
    #[inline(never)]
    fn make_entry(&'static self, variant: Variant) -> Result<&'static Entry, Refusal> {
        let (registry, kernel) = (self.registry, self.registry.kernel);
        let _creating = CREATION.lock();
        if let Some(entry) = self.existing(variant) {
            return Ok(entry);
        }
        if registry.is_closed.load(Relaxed) {
            return Err(Cause::Closed.into());
        }
        let root = self.root_budget()?;
        let meter = match (variant.is_placed(), registry.unplaced.get()) {
            (true, _) => root.meter(),
            (false, Some(meter)) => meter,
            (false, None) => Meter::new(kernel).inspect(|&it| registry.unplaced.set(Some(it)))?,
        };
        let mut settings = self.source_settings(root)?;
        let mut role = Role::General;
        match variant {
            Variant::Main => {}
            Variant::Touched => settings.visits_node = true,
            Variant::Bound => settings.config.policy = Policy::Bind,
            Variant::Reserve => {
                settings.budget = root.new_child(kernel, Share::Reserve, meter)?;
                role = Role::Uncached;
            }
            Variant::FirstTouch | Variant::Kernel => {
                settings.budget = root.new_child(kernel, Share::Plain, meter)?;
                settings.target = Target::Anywhere(registry.allowed.lock().clone());
                role = if variant == Variant::FirstTouch { Role::FirstTouch } else { role };
            }
        }
        let (idle_delay, when_full) = (settings.config.idle_delay, settings.config.when_full);
        let pool = Pool::create(Source::create(settings)?, role, None, idle_delay)?;
        let entry = Entry { pool, slot: Some((self, variant)), when_full };
        let entry = metadata::place(kernel, self.node, || entry)?;
        if root.watch().is_none() {
            let watch = Watch::new(&registry.callbacks, self.config().watermarks);
            root.set_watch(metadata::place(kernel, self.node, || watch)?);
        }
        root.counters().identify(registry.kind, self.node);
        if meter.counters().identity().is_none() {
            meter.counters().identify(PoolKind::Unplaced, self.node);
        }
        self.entries[variant as usize].set(Some(entry));
        Ok(entry)
    }

    /// The caller holds `CREATION`.
    fn root_budget(&self) -> Result<&'static Budget, Refusal> {
        let (kernel, config) = (self.registry.kernel, self.config());
        let budget = self.budget.get().map_or_else(|| Budget::new_root(kernel), Ok)?;
        self.budget.set(Some(budget));
        if self.any_pool().is_none() {
            budget.set_limit(self.in_bytes(config.limit)?);
        }
        Ok(budget)
    }

    /// Every node with memory, nearest first.
    pub(super) fn by_distance(&self) -> &'static [NodeId] {
        self.by_distance.get().copied().unwrap_or_else(|| self.read_distances().unwrap_or(&[]))
    }

    #[cold]
    #[inline(never)]
    fn read_distances(&self) -> Result<&'static [NodeId], Refusal> {
        let (kernel, all) = (self.registry.kernel, &self.registry.setup()?.with_memory);
        let mut nearest = nodes::by_distance(kernel, self.node, all);
        let next = || nearest.next().unwrap_or(self.node);
        Ok(self.by_distance.set(metadata::place_slice(kernel, None, all.iter().count(), next)?).0)
    }

    /// As they were when first asked for.
    pub(super) fn cpus(&self) -> Result<&'static CpuMask, Refusal> {
        if let Some(cpus) = self.cpus.get() {
            return Ok(cpus);
        }
        let cpus = nodes::cpus(self.registry.kernel, self.node).map_err(system_failure)?;
        Ok(self.cpus.set(metadata::place(self.registry.kernel, None, || cpus)?).0)
    }
}
