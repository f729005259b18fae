//! System calls and the `/sys` and `/proc` readers. Nothing here allocates.

pub(crate) mod at_fork;
#[allow(unsafe_code)]
pub(crate) mod c_runtime;
pub(crate) mod cgroup;
mod descriptor;
mod errors;
#[cfg(numapool_preload)]
#[allow(unsafe_code)]
pub(crate) mod glibc;
pub(crate) mod huge;
#[allow(unsafe_code)]
mod kernel;
#[allow(unsafe_code)]
mod linux;
#[allow(unsafe_code)]
mod lock;
mod mask;
#[allow(unsafe_code)]
pub(crate) mod metadata;
pub(crate) mod nodes;
#[allow(unsafe_code)]
mod prefetch;
pub(crate) mod process;
pub(crate) mod shared_memory;
pub(crate) mod slab;
#[allow(unsafe_code)]
mod static_ref;
#[allow(unsafe_code)]
pub(crate) mod sys;
pub(crate) mod text;
pub(crate) mod thread;

pub(crate) use descriptor::Descriptor;
pub(crate) use errors::{refusal_from, system_failure};
pub(crate) use kernel::{Access, Advice, Binding, Existing, Extent, Kernel};
pub(crate) use linux::{Linux, page_nodes};
pub(crate) use lock::{ForkLock, Lock, Signal, is_forking, set_forking};
#[cfg(feature = "hwloc")]
pub(crate) use mask::MAX_CPUS;
pub(crate) use mask::{CpuMask, MAX_NODES, NodeMask};
pub(crate) use nix::errno::Errno;
pub(crate) use prefetch::prefetch;
pub(crate) use static_ref::StaticRef;
