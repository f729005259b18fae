//! A harness for tests that need a kernel with several NUMA nodes. See `docs/testing.md`.
//!
//! Nothing in this library uses numapool: it is the independent judge of what numapool does.
//!
//! ```no_run
//! use numa_tests::{Machine::TwoNodes, Test, nodes, pages, sys};
//!
//! fn first_touch_is_local() {
//!     let (_, node) = nodes::two_with_cpus_and_memory();
//!     sys::move_to_node(node);
//!     pages::assert_on(node, &vec![1_u8; 1 << 20]);
//! }
//!
//! numa_tests::main(vec![Test::harmless(first_touch_is_local, &[TwoNodes])]);
//! ```

pub mod balancer;
mod child;
mod host_file;
mod machine;
mod runner;
mod session;
mod suite;
mod test;

pub mod guest;
pub mod nodes;
pub mod pages;
#[allow(unsafe_code)]
pub mod sys;

pub use child::{Child, Exit, Link};
pub use host_file::{HostFile, LIBRARY, NUMAPOOL, c_program, cargo_build, program_on_path};
pub use machine::Machine;
pub use session::why_no_guests;
pub use suite::{cannot_run, main};
pub use test::Test;

/// Bytes in a mebibyte.
pub const MIB: usize = 1 << 20;
