//! The machine: its nodes, CPUs, distances and devices, and which of them this process may use.
//!
//! ```
//! use numapool::topology::Topology;
//!
//! let topology = Topology::detect()?;
//! for node in topology.nodes() {
//!     println!("node {} has CPUs {}", node.id(), node.cpus());
//! }
//! assert!(!topology.memory_nodes().is_empty());
//! # Ok::<(), numapool::Error>(())
//! ```

mod cache;
mod detect;
mod device;
mod gpu;
mod gpu_drivers;
#[cfg(feature = "hwloc")]
mod hwloc;
mod live;
mod locate;
mod machine;
mod node;
mod pci;
mod sysfs;
#[cfg(test)]
mod tests;
mod usable;
mod xml;

pub use device::{Device, DeviceKind};
pub use machine::Topology;
pub use node::Node;
