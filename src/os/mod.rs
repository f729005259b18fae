//! System calls and the `/sys` and `/proc` readers. Nothing here allocates.

pub(crate) mod at_fork;
#[allow(unsafe_code)]
pub(crate) mod c_runtime;
pub(crate) mod cgroup;
#[allow(unsafe_code)]
pub(crate) mod cpu;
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
pub(crate) mod loader;
#[allow(unsafe_code)]
pub(crate) mod lock;
mod mask;
#[allow(unsafe_code)]
mod memory;
#[allow(unsafe_code)]
pub(crate) mod metadata;
pub(crate) mod nodes;
#[allow(unsafe_code)]
pub(crate) mod peek;
pub(crate) mod process;
pub(crate) mod shared_memory;
pub(crate) mod slab;
#[allow(unsafe_code)]
pub(crate) mod sys;
pub(crate) mod text;
pub(crate) mod thread;

pub(crate) use cpu::prefetch;
pub(crate) use descriptor::{Descriptor, not_executable, post_in_maps, require_directory};
pub(crate) use errors::{refusal_from, system_failure};
pub(crate) use kernel::{Access, Advice, Binding, Existing, Extent, Kernel, LARGEST_PAGE};
#[cfg(feature = "pprof")]
pub(crate) use linux::page_nodes_of;
pub(crate) use linux::{Linux, page_nodes, page_nodes_waiting};
pub(crate) use lock::{Bell, LeafLock, Lock, Mutex, Once, Rank, Word, is_forking};
#[cfg(feature = "hwloc")]
pub(crate) use mask::MAX_CPUS;
pub(crate) use mask::{CpuMask, MAX_NODES, NodeMask};
pub(crate) use memory::{MappedVec, Mapping, Pages, discard_in_place, holds_only_zeros};
pub(crate) use metadata::StaticRef;
pub(crate) use nix::errno::Errno;
