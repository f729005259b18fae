//! numapool on a kernel with several nodes. Each module lists its own tests.

use std::process::ExitCode;

mod balancing;
mod big_buffers;
#[allow(unsafe_code)]
mod block;
mod cli;
mod containers;
mod devices;
mod full_nodes;
mod host_program;
mod machines;
mod observing;
mod odd_nodes;
mod placement;
mod shared;
mod spilling;
mod staging;
mod traffic;
mod visitors;
mod workers;

fn main() -> ExitCode {
    let modules = [
        machines::tests,
        placement::tests,
        balancing::tests,
        visitors::tests,
        workers::tests,
        odd_nodes::tests,
        devices::tests,
        spilling::tests,
        staging::tests,
        big_buffers::tests,
        shared::tests,
        containers::tests,
        host_program::tests,
        full_nodes::tests,
        cli::tests,
        traffic::tests,
        observing::tests,
    ];
    numa_tests::main(modules.iter().flat_map(|tests| tests()).collect())
}
