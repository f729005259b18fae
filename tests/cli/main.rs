//! The `numapool` command, through the real binary.

#![cfg(feature = "cli")]

mod bench;
mod check;
mod output_files;
mod released;
mod report;
mod support;
#[cfg(feature = "hwloc")]
mod topology;
