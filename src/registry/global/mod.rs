//! The process-wide heap behind `NumaAlloc` and `malloc`: a static [`Registry`], and the rules that
//! choose one of its pools for the calling thread. Nothing on its paths allocates or unwinds.
//!
//! Functions that take `asked` get the program's own settings. Only the first call uses them.

mod routing;
mod serving;

use std::sync::Arc;

#[cfg(numapool_preload)]
pub(crate) use serving::allocate_if_room;
pub(crate) use serving::{allocate, free, reallocate};
#[cfg(numapool_c)]
pub(crate) use serving::{allocate_cached_on, allocate_on, reallocate_with, try_allocate};

use super::slots::{Registry, Setup, Slot};
use super::state;
use crate::budget::PROCESS_BOOKINGS;
use crate::config::Settings;
use crate::os::thread::{self, MemoryPolicy};
use crate::os::{Linux, MAX_NODES, NodeMask, Once, StaticRef, nodes, process, sys};
use crate::pool::{self, CREATION};
use crate::stack::tracking;
use crate::stats::{LastRefusal, Meter, PoolKind, Stats};
use crate::types::{AllocError, Amount, Error, NodeId, Policy, Pressure};
use crate::workers;

static SLOTS: [StaticRef<Slot>; MAX_NODES] = [const { StaticRef::empty() }; _];
static REGISTRY: Registry = Registry::new(&Linux, &PROCESS_BOOKINGS, PoolKind::Global, &SLOTS);
static MACHINE: Once<Machine> = Once::new();

/// What routing knows from the start.
struct Machine {
    shape: Shape,
    /// A GPU's own memory, which is used only when it is named.
    device_memory: NodeMask,
    /// The first thread's policy, as `numactl` set it.
    inherited: MemoryPolicy,
    is_strict: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// All memory is on this node.
    OneNode(NodeId),
    SeveralNodes,
    /// The nodes are hidden, or may not be asked about, so the kernel does all the placing.
    Unknown,
}

#[inline]
fn machine(asked: &Settings) -> &'static Machine {
    MACHINE.get().unwrap_or_else(|| start(asked))
}

#[cold]
#[inline(never)]
fn start(asked: &Settings) -> &'static Machine {
    sys::obey_syscalls_variable();
    pool::prepare_process();
    let creating = CREATION.lock();
    let machine = MACHINE.get_or_init(|| {
        let (machine, with_memory) = read_machine();
        let settings = read_settings(asked, &with_memory);
        let is_strict = matches!(settings.pool.policy, Policy::Strict | Policy::FirstTouch);
        let inherited_bind = match &machine.inherited {
            MemoryPolicy::Bind(nodes) => Some(nodes.clone()),
            _ => None,
        };
        let has_several_nodes = machine.shape == Shape::SeveralNodes;
        REGISTRY.setup.set(Setup { settings, with_memory, has_several_nodes, inherited_bind });
        Machine { is_strict, ..machine }
    });
    drop(creating);
    // The loader may make the first call to `malloc`, too early to start a thread.
    if cfg!(not(numapool_preload)) {
        crate::trace::start_from_environment();
        if REGISTRY.setup.get().is_some_and(|setup| setup.settings.pool.background) {
            pool::background::want();
        }
    }
    machine
}

/// Also returns the nodes with memory.
#[inline(never)]
fn read_machine() -> (Machine, NodeMask) {
    let is_known = !sys::is_minimal() && nodes::are_known(&Linux);
    let with_memory = nodes::with_memory(&Linux).ok().filter(|nodes| !nodes.is_empty());
    let with_memory = with_memory.unwrap_or_else(|| NodeMask::from_iter([0]));
    let mut machine = Machine {
        shape: Shape::Unknown,
        device_memory: NodeMask::EMPTY,
        inherited: MemoryPolicy::Local,
        is_strict: false,
    };
    let mut allowed = with_memory.clone();
    match (with_memory.iter().next(), with_memory.iter().nth(1)) {
        _ if !is_known => {}
        (Some(only), None) => machine.shape = Shape::OneNode(NodeId::new(only)),
        _ => {
            machine.shape = Shape::SeveralNodes;
            machine.device_memory = nodes::device_memory(&Linux);
            machine.inherited = thread::memory_policy().unwrap_or(MemoryPolicy::Local);
            allowed = routing::allowed_nodes(&with_memory, &machine, nodes::in_cpuset(&Linux));
        }
    }
    *REGISTRY.allowed.lock() = allowed;
    (machine, with_memory)
}

#[inline(never)]
fn read_settings(asked: &Settings, with_memory: &NodeMask) -> Settings {
    let mut settings = asked.clone();
    settings.read_environment();
    crate::config::trim_threshold().into_iter().for_each(pool::set_idle_floor);
    if process::is_variable_one_of("MALLOC_MMAP_MAX_", &["0"]) {
        pool::hold_floor_for_all_sizes(true);
    }
    for mut range in settings.node_limits.ranges() {
        let first = *range.start();
        if !range.any(|node| with_memory.contains(node)) {
            process::warn(format_args!("node {first} has no memory, so its limit has no effect"));
        }
    }
    let is_share =
        |node| matches!(settings.of_node(NodeId::new(node)).limit, Some(Amount::Share(_)));
    if sys::is_minimal() && (settings.pool.policy == Policy::Strict || is_share(0)) {
        process::warn(format_args!(
            "NUMAPOOL_SYSCALLS=minimal reads no files, so the strict policy and a limit in percent \
             are ignored; give a limit in bytes"
        ));
        if is_share(0) {
            (settings.pool.limit, settings.node_limits) = (None, crate::config::NodeLimits::NONE);
        }
        settings.pool.policy = Policy::Preferred;
    }
    settings
}

/// The figures of each node that has been used, in order of node.
pub(crate) fn stats() -> impl Iterator<Item = Stats> {
    REGISTRY.meters().map(tracking::read)
}

pub(crate) fn unplaced_stats() -> Option<Stats> {
    REGISTRY.unplaced_meter().map(tracking::read)
}

/// Each node's, and then that of unplaced memory.
pub(crate) fn meters() -> impl Iterator<Item = &'static Meter> {
    REGISTRY.meters().chain(REGISTRY.unplaced_meter())
}

/// Whether blocks may go to `node` unasked.
#[cfg(numapool_c)]
pub(crate) fn is_allowed(node: NodeId) -> bool {
    machine(&Settings::GLOBAL_HEAP).shape != Shape::Unknown
        && REGISTRY.allowed.lock().contains(node.get())
}

/// The heap's, or `other`'s if that came later.
pub(crate) fn last_refusal(other: Option<&'static Meter>) -> Option<AllocError> {
    let all = meters().chain(other).map(|meter| LastRefusal::read(meter.counters()));
    LastRefusal::latest(all).map(LastRefusal::into_error)
}

pub(crate) fn trim() -> usize {
    REGISTRY.trim()
}

pub(crate) fn set_limit(node: NodeId, limit: Option<Amount>) -> Result<(), Error> {
    pool::prepare_process();
    // The heap may be full, so the usual case must not allocate. The other does, so if the heap is
    // the program's, it starts with the program's settings.
    if !REGISTRY.allowed.lock().contains(node.get()) {
        workers::machine()?.require_memory(node)?;
    }
    machine(&Settings::GLOBAL_HEAP);
    let slot = REGISTRY.slot(node).map_err(|refusal| state::creation_error(node, refusal))?;
    state::set_limit(slot, limit)
}

pub(crate) fn on_pressure(callback: Arc<dyn Fn(Pressure) + Send + Sync>) {
    pool::prepare_process();
    REGISTRY.callbacks.add(callback);
}
