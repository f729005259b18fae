//! Workloads that run the same on every allocator. Each `worker-*` binary runs one of them in a
//! process of its own, and `compare` runs the workers in turns.

#[allow(unsafe_code)]
pub mod heap;
mod latency;
pub mod probes;
mod random;
mod two_nodes;
pub mod worker;
pub mod workloads;
