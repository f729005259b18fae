//! The calling thread's CPUs and memory policy.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use super::linux::MAXNODE;
use super::{CpuMask, Errno, NodeMask};
use crate::types::NodeId;

const THIS_THREAD: libc::pid_t = 0;

fn affinity_of(thread: libc::pid_t) -> Result<CpuMask, Errno> {
    let mut cpus = CpuMask::EMPTY;
    let (bytes, words) = (size_of_val(&cpus.0), cpus.0.as_mut_ptr());
    // SAFETY: the kernel writes at most `bytes` bytes.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_getaffinity, thread, bytes, words) })?;
    Ok(cpus)
}

pub(crate) fn affinity() -> Result<CpuMask, Errno> {
    affinity_of(THIS_THREAD)
}

/// The kernel cuts the mask down to the cpuset, and fails only if nothing is left.
pub(crate) fn set_affinity(cpus: &CpuMask) -> Result<(), Errno> {
    // Recorded first, in case this is the main thread.
    inherited_cpus()?;
    let (bytes, words) = (size_of_val(&cpus.0), cpus.0.as_ptr());
    // SAFETY: the kernel reads at most `bytes` bytes.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_setaffinity, THIS_THREAD, bytes, words) })
        .map(drop)
}

/// The main thread's CPUs when first asked. The kernel would let a thread leave a `taskset`
/// mask, so every pin is cut down to this one.
pub(crate) fn inherited_cpus() -> Result<&'static CpuMask, Errno> {
    static INHERITED: OnceLock<CpuMask> = OnceLock::new();
    if let Some(cpus) = INHERITED.get() {
        return Ok(cpus);
    }
    let cpus = affinity_of(nix::unistd::getpid().as_raw())?;
    Ok(INHERITED.get_or_init(|| cpus))
}

/// The node of the CPU that runs this thread. It may have no memory, and may be stale on return.
pub(crate) fn current_node() -> Option<NodeId> {
    let (mut cpu, mut node): (c_uint, c_uint) = (0, 0);
    let no_cache = ptr::null_mut::<c_void>();
    // SAFETY: both pointers are to integers of the size that the kernel writes.
    let outcome = unsafe { libc::syscall(libc::SYS_getcpu, &mut cpu, &mut node, no_cache) };
    (outcome == 0).then_some(NodeId::new(node))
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
    const MPOL_PREFERRED_MANY: c_int = 5;
    const MPOL_WEIGHTED_INTERLEAVE: c_int = 6;
    const MODE_BITS: c_int = 0xff;
    let (mut mode, mut nodes): (c_int, _) = (0, NodeMask::EMPTY);
    // SAFETY: the kernel writes one integer and MAXNODE - 1 bits.
    Errno::result(unsafe {
        let mask = nodes.0.as_mut_ptr();
        libc::syscall(libc::SYS_get_mempolicy, &mut mode, mask, MAXNODE, 0usize, 0usize)
    })?;
    Ok(match mode & MODE_BITS {
        _ if nodes.is_empty() => MemoryPolicy::Local,
        libc::MPOL_PREFERRED | MPOL_PREFERRED_MANY => MemoryPolicy::Prefer(nodes),
        libc::MPOL_BIND => MemoryPolicy::Bind(nodes),
        libc::MPOL_INTERLEAVE | MPOL_WEIGHTED_INTERLEAVE => MemoryPolicy::Interleave(nodes),
        _ => MemoryPolicy::Local,
    })
}

/// The CPU that runs this thread. Costs no system call on x86-64, or with glibc 2.35 and later.
#[inline]
pub(crate) fn current_cpu() -> c_int {
    // SAFETY: takes no arguments.
    unsafe { libc::sched_getcpu() }
}
