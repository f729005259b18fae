//! The calling thread's CPUs and memory policy.

use std::ffi::{CStr, c_int};

use super::{CpuMask, Errno, NodeMask, c_runtime, sys};
use crate::types::NodeId;

const THIS_THREAD: u32 = 0;

pub(crate) fn affinity() -> Result<CpuMask, Errno> {
    sys::affinity(THIS_THREAD)
}

/// The kernel cuts the mask down to the cpuset, and fails only if nothing is left.
pub(crate) fn set_affinity(cpus: &CpuMask) -> Result<(), Errno> {
    // Recorded first, in case this is the main thread.
    inherited_cpus()?;
    sys::set_affinity(cpus)
}

/// The main thread's CPUs when first asked. The kernel would let a thread leave a `taskset`
/// mask, so every pin is cut down to this one.
pub(crate) fn inherited_cpus() -> Result<&'static CpuMask, Errno> {
    static INHERITED: super::Once<CpuMask> = super::Once::new();
    if let Some(cpus) = INHERITED.get() {
        return Ok(cpus);
    }
    let cpus = sys::affinity(sys::getpid()?)?;
    Ok(INHERITED.get_or_init(|| cpus))
}

/// The node of the CPU that runs this thread. It may have no memory, and may be stale on return.
pub(crate) fn current_node() -> Option<NodeId> {
    sys::current_node().ok().map(NodeId::new)
}

/// A thread's memory policy, as `numactl` sets it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MemoryPolicy {
    Local,
    Prefer(NodeMask),
    Bind(NodeMask),
    Interleave(NodeMask),
}

pub(crate) fn memory_policy() -> Result<MemoryPolicy, Errno> {
    read_policy(0, 0)
}

/// What `mbind` has set for the page at `address`; `Local` if that is left to the thread.
pub(crate) fn policy_at(address: usize) -> Result<MemoryPolicy, Errno> {
    const MPOL_F_ADDR: usize = 2;
    read_policy(MPOL_F_ADDR, address)
}

fn read_policy(flags: usize, address: usize) -> Result<MemoryPolicy, Errno> {
    const MPOL_PREFERRED_MANY: c_int = 5;
    const MPOL_WEIGHTED_INTERLEAVE: c_int = 6;
    const MODE_BITS: c_int = 0xff;
    let (mode, nodes) = sys::memory_policy(flags, address)?;
    Ok(match mode & MODE_BITS {
        _ if nodes.is_empty() => MemoryPolicy::Local,
        libc::MPOL_PREFERRED | MPOL_PREFERRED_MANY => MemoryPolicy::Prefer(nodes),
        libc::MPOL_BIND => MemoryPolicy::Bind(nodes),
        libc::MPOL_INTERLEAVE | MPOL_WEIGHTED_INTERLEAVE => MemoryPolicy::Interleave(nodes),
        _ => MemoryPolicy::Local,
    })
}

/// The nodes of this thread's cpuset, without reading a file.
pub(crate) fn allowed_nodes() -> Result<NodeMask, Errno> {
    const MPOL_F_MEMS_ALLOWED: usize = 4;
    Ok(sys::memory_policy(MPOL_F_MEMS_ALLOWED, 0)?.1)
}

/// The CPU that runs this thread, or -1. Costs no system call on x86-64, or with glibc 2.35 and
/// later.
#[inline]
pub(crate) fn current_cpu() -> c_int {
    if cfg!(not(target_arch = "x86_64")) && sys::is_minimal() {
        return -1;
    }
    c_runtime::current_cpu()
}

/// The name that `ps` shows, of at most 15 bytes.
pub(crate) fn set_name(name: &CStr) {
    sys::set_thread_name(name);
}
