//! The `numapool` command: arguments and presentation, over the library's public API.
//!
//! A subcommand is a file with an `Args` struct and a `run` function, and a line in each of the
//! two lists below.

mod arguments;
mod bench;
mod check;
mod failure;
mod present;
mod topology;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::Failure;

/// Node-local memory on NUMA machines
#[derive(Parser)]
#[command(name = "numapool", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the nodes, the distances between them and the devices near each
    Topology(topology::Args),
    /// Place memory on each node, verify it, and explain what limits this process
    Check(check::Args),
    /// Measure latency and bandwidth from every node with CPUs to every node with memory
    Bench(bench::Args),
}

fn main() -> ExitCode {
    // clap ends the process with status 2 on bad usage.
    let outcome = match Cli::parse().command {
        Command::Topology(args) => topology::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Bench(args) => bench::run(&args),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
