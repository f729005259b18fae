//! numapool behind other people's interfaces, one file each.

#[cfg(feature = "allocator-api2")]
#[allow(unsafe_code)]
mod allocator_api;
#[cfg(numapool_preload)]
mod c_library;
pub(crate) mod global;

pub use global::{NodeGuard, NumaAlloc};
