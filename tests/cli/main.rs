//! The `numapool` command, through the real binary.

#![cfg(feature = "cli")]

mod bench;
mod check;
mod observing;
mod output_files;
mod profile;
mod released;
mod report;
mod support;
#[cfg(feature = "hwloc")]
mod topology;
