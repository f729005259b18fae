//! numapool behind other people's interfaces, one file each.

#[cfg(feature = "allocator-api2")]
#[allow(unsafe_code)]
mod allocator_api;
#[cfg(feature = "bytes")]
mod bytes;
#[cfg(numapool_c)]
mod c_library;
#[allow(unsafe_code)]
mod numa_alloc;
#[cfg(any(feature = "rayon", feature = "tokio"))]
mod per_node;
#[cfg(feature = "rayon")]
pub mod rayon;
#[cfg(feature = "tokio")]
pub mod tokio;

pub use numa_alloc::{NodeGuard, NumaAlloc};
