//! Measures latency and bandwidth from every node with CPUs to every node with memory.
//!
//! ```
//! use numapool::traffic::{Bench, Metric};
//!
//! let report = Bench::new().quick(true).size(4 << 20).threads(1).run()?;
//! for cell in report.cells() {
//!     if let Some(read) = cell.figure(Metric::Read) {
//!         println!("{} reads {} at {:.1} GB/s", cell.cpu_node(), cell.memory_node(), read.median());
//!     }
//! }
//! # Ok::<(), numapool::Error>(())
//! ```

mod bench;
mod buffer;
mod chain;
#[allow(unsafe_code)]
mod kernels;
mod measure;
mod notes;
mod plan;
mod report;
mod sampler;
mod streams;

pub use bench::{Bench, Progress};
pub use notes::Note;
pub use report::{Cell, Figure, Metric, Report};
