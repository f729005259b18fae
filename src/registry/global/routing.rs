//! Chooses the node and the kind of pool for a thread's blocks.
//!
//! The program is in charge: its CPU pins, its `set_mempolicy` calls and its cpuset decide. Nothing
//! tells us when they change, so each thread asks the kernel again now and then on its slow path.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Machine, REGISTRY, Shape};
use crate::os::thread::{self, MemoryPolicy};
use crate::os::{NodeMask, process};
use crate::pool::{self, Thread};
use crate::registry::entry::Entry;
use crate::registry::slots::{Slot, Variant};
use crate::types::{KIB, MIB, NodeId, Refusal};

/// From this size on, a block from a thread that roams is likely an array that others will fill.
pub(super) const VERY_LARGE: usize = 16 * MIB;
/// How long the kernel's answers about a thread are trusted, for smaller blocks than [`ASKED_FROM`].
const TRUSTED_MILLIS: u64 = 10;
const ASKED_FROM: usize = MIB;

/// Where a thread's blocks go, before their size has a say.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) node: NodeId,
    pub(super) variant: Variant,
    /// Whether the thread may use the memory of several nodes.
    has_a_choice: bool,
}

impl Route {
    fn to(node: NodeId, variant: Variant) -> Self {
        Self { node, variant, has_a_choice: false }
    }

    fn pack(self) -> u32 {
        self.node.get() << 8 | (self.variant as u32) << 1 | u32::from(self.has_a_choice)
    }

    fn unpack(packed: u32) -> Self {
        let variant = Variant::ALL[(packed as u8 >> 1) as usize % Variant::ALL.len()];
        Self { node: NodeId::new(packed >> 8), variant, has_a_choice: packed & 1 == 1 }
    }
}

/// The pool for a block of `size` from this thread, made if need be.
#[inline]
pub(super) fn entry_for(
    machine: &Machine,
    thread: &Thread,
    size: usize,
) -> Result<&'static Entry, Refusal> {
    match machine.shape {
        Shape::OneNode(node) => REGISTRY.slot(node)?.entry(Variant::Main),
        _ => entry_among_nodes(machine, thread, size),
    }
}

#[inline(never)]
fn entry_among_nodes(
    machine: &Machine,
    thread: &Thread,
    size: usize,
) -> Result<&'static Entry, Refusal> {
    if let Some(node) = thread.chosen_node().filter(|_| machine.shape != Shape::Unknown) {
        return named_entry(REGISTRY.slot(node)?, thread);
    }
    let route = route(machine, thread, size);
    let slot = REGISTRY.slot(route.node)?;
    if route.variant != Variant::Main {
        return slot.entry(route.variant);
    }
    // Strict memory is committed before it is handed out, so nothing of it can wait for a touch.
    // Nor does a program that has asked to keep its heap want pages afresh each time.
    if size >= VERY_LARGE.max(pool::idle_floor(size))
        && route.has_a_choice
        && !machine.is_strict
        && confinement(thread) == Confinement::Roams
    {
        return slot.entry(Variant::FirstTouch);
    }
    let main = slot.entry(Variant::Main)?;
    if main.pool.source().is_binding_denied() && can_touch(machine, thread) {
        return slot.entry(Variant::Touched);
    }
    Ok(main)
}

/// As [`entry_for`] a small block, but makes nothing.
pub(super) fn existing_entry(machine: &Machine, thread: &Thread) -> Option<&'static Entry> {
    let route = match machine.shape {
        Shape::OneNode(node) => Route::to(node, Variant::Main),
        _ if thread.chosen_node().is_some() => return None,
        _ => route(machine, thread, 0),
    };
    let slot = REGISTRY.existing_slot(route.node)?;
    let touched = slot.existing(Variant::Touched).filter(|_| can_touch(machine, thread));
    touched.or(slot.existing(route.variant))
}

/// A thread that cannot leave the node can place pages by touching them, without being moved.
fn can_touch(machine: &Machine, thread: &Thread) -> bool {
    // A thread that pins itself does so as it starts, so then the last answer is not trusted.
    let known = &thread.steering.confinement;
    if known.get() == Confinement::Roams as u8 && thread.allocated_by_default() < 256 * KIB {
        known.set(0);
    }
    !machine.is_strict && confinement(thread) == Confinement::ToItsPool
}

/// For a node that the program has named, whose blocks must be there even without `mbind`.
pub(super) fn named_entry(slot: &'static Slot, thread: &Thread) -> Result<&'static Entry, Refusal> {
    let main = slot.entry(Variant::Main)?;
    if !main.pool.source().is_binding_denied() {
        return Ok(main);
    }
    let touched = slot.entry(Variant::Touched)?;
    // Starting the thread that touches its pages allocates too.
    Ok(if thread.is_calling_out(touched.pool) { main } else { touched })
}

#[inline]
pub(super) fn route(machine: &Machine, thread: &Thread, size: usize) -> Route {
    let (home, steering) = (thread.home(), &thread.steering);
    if machine.shape != Shape::SeveralNodes {
        return Route::to(home, Variant::Kernel);
    }
    // Only new pages can be misplaced for long, so growth is a reason to ask too.
    let committed = thread.default_pool().map_or(0, |pool| pool.source().committed());
    let now = process::coarse_millis();
    let is_expired = now >= steering.trusted_until.get();
    if steering.committed_then.replace(committed) != committed || is_expired || size >= ASKED_FROM {
        follow_cpuset(machine, now);
        let policy = thread::memory_policy().unwrap_or(MemoryPolicy::Local);
        // A policy that the program set itself is often set only round one call.
        let trusted_until = if policy == machine.inherited { now + TRUSTED_MILLIS } else { 0 };
        steering.trusted_until.set(trusted_until);
        if trusted_until == 0 {
            thread.end_spill();
        }
        steering.confinement.set(0);
        steering.route.set(route_under(machine, &policy, home).pack());
    }
    Route::unpack(steering.route.get())
}

fn route_under(machine: &Machine, policy: &MemoryPolicy, home: NodeId) -> Route {
    let mut usable = REGISTRY.allowed.lock().clone();
    if let MemoryPolicy::Prefer(nodes) | MemoryPolicy::Bind(nodes) = policy {
        // A GPU's memory is not among the allowed nodes, but may be named.
        let mut named = machine.device_memory.clone();
        usable.iter().for_each(|node| named.insert(node));
        named.intersect(nodes);
        usable = if named.is_empty() { usable } else { named };
    }
    let nearest = || {
        let others = REGISTRY.slot(home).map_or(&[][..], Slot::by_distance);
        others.iter().copied().find(|node| usable.contains(node.get()))
    };
    let node = usable.contains(home.get()).then_some(home).or_else(nearest).unwrap_or(home);
    let has_several = usable.iter().nth(1).is_some();
    let variant = match policy {
        MemoryPolicy::Interleave(_) => Variant::Kernel,
        // The nodes' own pools keep only to the nodes that the process was started with.
        MemoryPolicy::Bind(_) if *policy != machine.inherited && !machine.is_strict => {
            if has_several {
                Variant::Kernel
            } else {
                Variant::Bound
            }
        }
        _ => Variant::Main,
    };
    Route { node, variant, has_a_choice: has_several }
}

/// Which nodes' CPUs a thread can run on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Confinement {
    Roams = 1,
    /// One node, which its blocks do not come from.
    ToAnotherNode,
    ToItsPool,
}

fn confinement(thread: &Thread) -> Confinement {
    use Confinement::*;
    let known = &thread.steering.confinement;
    let ask = || {
        let slot = REGISTRY.slot(thread::current_node()?).ok()?;
        let (cpus, affinity) = (slot.cpus().ok()?, thread::affinity().ok()?);
        let is_its_pool = slot.node == Route::unpack(thread.steering.route.get()).node;
        let is_confined = affinity.iter().all(|cpu| cpus.contains(cpu));
        is_confined.then_some(if is_its_pool { ToItsPool } else { ToAnotherNode })
    };
    let answer = [Roams, ToAnotherNode, ToItsPool].into_iter().find(|&it| it as u8 == known.get());
    let answer = answer.or_else(ask).unwrap_or(Roams);
    known.set(answer as u8);
    answer
}

/// The nodes that blocks may go to unasked.
pub(super) fn allowed_nodes(
    with_memory: &NodeMask,
    machine: &Machine,
    cpuset: Option<NodeMask>,
) -> NodeMask {
    let mut allowed = with_memory.clone();
    let mut narrow = |keep: &dyn Fn(u32) -> bool| {
        let kept: NodeMask = allowed.iter().filter(|&node| keep(node)).collect();
        if !kept.is_empty() {
            allowed = kept;
        }
    };
    narrow(&|node| cpuset.as_ref().is_none_or(|cpuset| cpuset.contains(node)));
    narrow(&|node| !machine.device_memory.contains(node));
    allowed
}

/// Lets one thread at a time look whether the process's cpuset has changed.
fn follow_cpuset(machine: &Machine, now: u64) {
    // Relaxed: it only spaces out the looks.
    static NEXT_LOOK: AtomicU64 = AtomicU64::new(0);
    let is_due = |next: u64| (now >= next).then_some(now + TRUSTED_MILLIS);
    if NEXT_LOOK.try_update(Relaxed, Relaxed, is_due).is_ok()
        && let (Ok(cpuset), Some(setup)) = (thread::allowed_nodes(), REGISTRY.setup.get())
    {
        let allowed = allowed_nodes(&setup.with_memory, machine, Some(cpuset));
        let before = std::mem::replace(&mut *REGISTRY.allowed.lock(), allowed.clone());
        // The kernel has moved the pages of the nodes that were taken away, free ones included.
        if before.iter().any(|node| !allowed.contains(node)) {
            REGISTRY.trim();
        }
    }
}

/// Keeps a spill within the nodes that the thread has bound itself to.
pub(super) fn keep_to_binding(nodes: &mut NodeMask) {
    let is_trusted = process::coarse_millis() < Thread::current().steering.trusted_until.get();
    let mut narrow = |policy: &MemoryPolicy| {
        if let MemoryPolicy::Bind(bound) = policy {
            nodes.intersect(bound);
        }
    };
    match super::MACHINE.get().filter(|_| is_trusted) {
        Some(machine) => narrow(&machine.inherited),
        None => thread::memory_policy().iter().for_each(narrow),
    }
}
