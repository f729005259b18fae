//! Measures latency and bandwidth from every node with CPUs to every node with memory.
//!
//! ```
//! use numapool::traffic::{Bench, Metric};
//!
//! let bench = Bench::new().quick(true).size(4 << 20).threads(1);
//! let report = bench.only([Metric::Latency, Metric::Read]).run()?;
//! for cell in report.cells() {
//!     if let Some(read) = cell.figure(Metric::Read) {
//!         println!("{} reads {} at {:.1} GB/s", cell.cpu_node(), cell.memory_node(), read.median());
//!     }
//! }
//! # Ok::<(), numapool::Error>(())
//! ```

mod bench;
mod bounce;
mod buffer;
mod cell;
mod chain;
mod crew;
mod effort;
mod figure;
mod frees;
mod kernels;
mod loaded;
mod measure;
mod measurement;
mod notes;
mod plan;
mod report;
mod sampler;
mod sizes;
mod streams;

pub use bench::{Bench, Progress};
pub use cell::MatrixCell;
pub use figure::{Figure, Stores};
pub use loaded::LoadPoint;
pub use measurement::{Measurement, Metric};
pub use notes::Note;
pub use report::Report;
pub use sizes::SizePoint;
