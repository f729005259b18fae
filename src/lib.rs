#![doc = include_str!("../README.md")]
#![warn(missing_docs, missing_debug_implementations)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("numapool supports 64-bit Linux only");

// The layers, each of which imports only from those before it.
mod vocabulary;

mod os;

pub mod topology;

mod sub_allocator;

mod pool;

mod layers;

pub mod workers;

mod registry;

mod buffers;

mod adapters;

mod observe;

#[cfg(any(test, fuzzing))]
pub mod fuzzing;

pub mod traffic;

#[cfg(feature = "rayon")]
pub use adapters::rayon;
#[cfg(feature = "tokio")]
pub use adapters::tokio;
pub use adapters::{NodeGuard, NumaAlloc};
#[cfg(feature = "allocator-api2")]
pub use allocator_api2;
pub use buffers::{
    Backing, BigBuffer, BigBufferBuilder, Buffer, Interleaved, NodePart, Pages, Partitioned,
    Placement, Replicated, staging,
};
pub use layers::{BufferPool, PooledBuffer, Scope, ScopeBytes, ScopeStats, Stats};
pub use layers::{MemoryLog, Step, StepGuard, Tensor};
pub use observe::{PoolStats, ProcessLimit, Snapshot};
pub use registry::{NodePool, PoolConfig, ProcessState, WhenFull};
#[doc(no_inline)]
pub use topology::Topology;
pub use vocabulary::{
    AllocError, Allocator, Amount, ByteSize, Cause, CpuSet, Error, ErrorKind, NodeId, NodeSet,
    Policy, Pressure, PressureLevel, Region,
};

/// Runs the guide's example with the doc tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/placement.md")]
struct PlacementGuide;
