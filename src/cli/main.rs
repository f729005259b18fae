//! The `numapool` command: arguments and presentation, over the library's public API.
//!
//! A subcommand is a file with an `Args` struct and a `run` function, and a line in each of the
//! two lists below.

mod arguments;
mod bench;
mod check;
mod failure;
mod present;
mod process;
#[path = "../observe/procfs.rs"]
mod procfs;
mod profile;
mod report;
mod run;
mod shell_files;
mod stat;
mod time;
mod top;
mod topology;
mod whereabouts;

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
    /// Run a program with numapool as its malloc
    Run(run::Args),
    /// Show the watermarks of a process that uses numapool, or serve them to Prometheus
    Stat(stat::Args),
    /// Watch each node's use, live
    Top(top::Args),
    /// Show which nodes any process's pages are on
    Where(whereabouts::Args),
    /// Show which code holds a process's memory, and on which nodes
    Profile(profile::Args),
    /// Sum up a memory log: peaks, who held them, leaks and failures
    Report(report::Args),
    /// Print a completion script for a shell
    Completions(shell_files::CompletionsArgs),
    /// Write the man pages to a directory
    #[command(hide = true)]
    ManPages(shell_files::ManPagesArgs),
}

fn main() -> ExitCode {
    // clap ends the process with status 2 on bad usage.
    let outcome = match Cli::parse().command {
        Command::Topology(args) => topology::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Stat(args) => stat::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Where(args) => whereabouts::run(&args),
        Command::Profile(args) => profile::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Completions(args) => shell_files::completions(&args),
        Command::ManPages(args) => shell_files::man_pages(&args),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
