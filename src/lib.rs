#![doc = include_str!("../README.md")]
#![warn(missing_docs, missing_debug_implementations)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("numapool supports 64-bit Linux only");

// The layers, each of which imports only from those before it.
mod types;

mod os;

mod config;

pub mod topology;

mod stats;

mod budget;

mod sub_allocator;

mod pool;

mod trace;

mod stack;

pub mod workers;

mod registry;

mod wrappers;

mod buffers;

mod adapters;

mod observe;

pub mod profile;

pub mod traffic;

#[cfg(any(test, fuzzing))]
mod testing;

#[cfg(any(test, fuzzing))]
pub mod fuzzing;

#[cfg(feature = "rayon")]
pub use adapters::rayon;
#[cfg(feature = "tokio")]
pub use adapters::tokio;
pub use adapters::{NodeGuard, NumaAlloc};
#[cfg(feature = "allocator-api2")]
pub use allocator_api2;
pub use buffers::{
    Backing, BigBuffer, BigBufferBuilder, Buffer, Interleaved, NodePart, Pages, Partitioned,
    Placement, Replicated, SharedReplicas, SharedReplicasBuilder, staging,
};
pub use config::{PoolConfig, WhenFull};
pub use observe::{AccountUsage, NodeUsage, Observer, PoolStats, ProcessLimit, Room, Snapshot};
pub use registry::{NodePool, Pool, PoolBuilder, ProcessState, SubAllocatorBuilder};
pub use stats::Stats;
pub use sub_allocator::{OwnedRegion, SubAllocator};
#[doc(no_inline)]
pub use topology::Topology;
pub use trace::{MemoryLog, Step, StepGuard, Tensor};
pub use types::{
    AllocError, Allocator, Amount, ByteSize, Cause, CpuSet, Error, ErrorKind, NodeId, NodeSet,
    Policy, Pressure, PressureLevel, Region,
};
pub use wrappers::account::{self, Account};
pub use wrappers::{BufferPool, PooledBuffer, Retry, Scope, ScopeBytes, ScopeStats};

/// Runs the guide's example with the doc tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/placement.md")]
struct PlacementGuide;

/// Runs the guide's example with the doc tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/shared.md")]
struct SharedGuide;

/// Runs the tutorial's programs with the doc tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
struct Tutorial;

/// Runs the guide's examples with the doc tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/accounts.md")]
struct AccountsGuide;
