//! The library as its users see it, on whatever machine runs the tests.

mod big_buffers;
mod buffer_pool;
mod buffers;
mod closing;
#[cfg(feature = "allocator-api2")]
mod collections;
mod conformance;
mod extremes;
#[allow(unsafe_code)]
mod heap_use;
mod limits;
#[cfg(feature = "metrics")]
mod metrics;
#[allow(unsafe_code)]
mod parts;
mod placement;
mod pool;
mod registry;
mod retry;
mod scope;
mod shared;
mod staging;
#[allow(unsafe_code)]
mod support;
mod thread_safety;
mod tracking;
mod traffic;
#[allow(unsafe_code)]
mod visitors;
mod workers;
