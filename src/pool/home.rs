//! Which node's memory is nearest to the CPU that a thread is on.

use std::ffi::c_int;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::{Linux, MAX_NODES, NodeMask, Once, nodes, thread};
use crate::types::NodeId;

struct Machine {
    with_memory: NodeMask,
    first: NodeId,
    has_several: bool,
}

fn machine() -> &'static Machine {
    static MACHINE: Once<Machine> = Once::new();
    MACHINE.get_or_init(|| {
        let with_memory = nodes::with_memory(&Linux).unwrap_or(NodeMask::EMPTY);
        let first = NodeId::new(with_memory.iter().next().unwrap_or(0));
        let has_several = with_memory.iter().count() > 1;
        Machine { with_memory, first, has_several }
    })
}

/// The CPU that runs this thread, as far as that can change its home. On aarch64 before glibc 2.35
/// the question is a system call, so a machine with one node is spared it.
#[inline]
pub(super) fn current_cpu() -> c_int {
    if cfg!(target_arch = "x86_64") || machine().has_several { thread::current_cpu() } else { 0 }
}

/// Makes no system call on a machine with one node.
pub(super) fn of_current_cpu() -> NodeId {
    /// For memoryless nodes, the nearest memory plus one. Relaxed: any thread finds the same.
    static NEAREST: [AtomicU16; MAX_NODES] = [const { AtomicU16::new(0) }; _];

    let machine = machine();
    let Some(node) = machine.has_several.then(thread::current_node).flatten() else {
        return machine.first;
    };
    if machine.with_memory.contains(node.get()) {
        return node;
    }
    let known = &NEAREST[node.get() as usize % MAX_NODES];
    if let Some(nearest) = known.load(Relaxed).checked_sub(1) {
        return NodeId::new(nearest.into());
    }
    let nearest = nodes::nearest(&Linux, node, &machine.with_memory).unwrap_or(machine.first);
    known.store(nearest.get() as u16 + 1, Relaxed);
    nearest
}
