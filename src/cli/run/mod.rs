//! `numapool run`: any program, with `libnumapool.so` as its `malloc`.

mod library;
mod program;
mod summary;
#[path = "../../adapters/c_library/summary_file.rs"]
mod summary_file;
#[allow(unsafe_code)]
mod supervise;

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use clap::ValueHint;
use numapool::{CpuSet, NodeSet, NumaAlloc, Topology, workers};

use crate::arguments;
use crate::failure::Failure;
use crate::present::{Style, escape};
use summary::Summary;

#[derive(clap::Args)]
#[command(after_help = "\
Signals and the exit status are the program's own. Status 126 means that it could not be started, \
and 127 that it was not found.

Settings: NUMAPOOL_POLICY (preferred, strict or bind), NUMAPOOL_HUGE_PAGES (on or off), \
NUMAPOOL_RELEASE_IDLE_MS (a number, or never), NUMAPOOL_LOG (a file for the memory log), \
NUMAPOOL_STAT (off hides the figures from stat and top) and NUMAPOOL_LIBRARY (the path of libnumapool.so).")]
pub struct Args {
    /// Run only on the CPUs of these nodes, such as 0,2-3
    #[arg(long, value_name = "LIST", value_parser = arguments::some_nodes)]
    node: Option<NodeSet>,
    /// Print each node's peak on stderr when the program has ended
    #[arg(long)]
    summary: bool,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Returns only if the program was never tried.
pub fn run(args: &Args) -> Result<(), Failure> {
    let (name, arguments) = args.command.split_first().expect("clap requires a program");
    if let Some(nodes) = &args.node {
        pin(nodes)?;
    }
    let mut command = Command::new(name);
    command.args(arguments).env("LD_PRELOAD", library::preload_list()?);
    // Left in, a mistake would be reported again by every process that the program starts.
    for (variable, value) in std::env::vars_os() {
        if let Err(mistake) = NumaAlloc::check_variable(&variable, value) {
            warn(mistake);
            command.env_remove(variable);
        }
    }
    if let Some(obstacle) = program::obstacle_to_preloading(name) {
        warn(format_args!("{name:?} {obstacle}, so it will keep its own allocator"));
    }
    if !args.summary {
        cannot_start(name, &command.exec());
    }
    let summary = Summary::collect_from(&mut command)?;
    let child = supervise::start(command).unwrap_or_else(|error| cannot_start(name, &error));
    let status = child.wait()?;
    summary.print();
    supervise::end_as(status)
}

fn pin(nodes: &NodeSet) -> Result<(), Failure> {
    let topology = Topology::detect()?;
    let mut cpus = Vec::new();
    for node in nodes.iter() {
        // Says why a node cannot be used, where the union would quietly go without it.
        drop(workers::pin_current(node)?);
        cpus.extend(topology.node(node)?.allowed_cpus().iter());
    }
    workers::pin_current_to_cpus(&CpuSet::from_iter(cpus))?.keep();
    Ok(())
}

fn warn(message: impl Display) {
    let label = Style::Warning.on_stderr("numapool:");
    let _ = writeln!(io::stderr(), "{label} {}", escape(&message.to_string()));
}

/// With the statuses that shells use.
fn cannot_start(name: &OsStr, error: &io::Error) -> ! {
    let (status, remedy) = match error.kind() {
        io::ErrorKind::NotFound => (127, "check its name, PATH and any #! line"),
        _ => (126, "it must be an executable file"),
    };
    Failure::new(format_args!("cannot run {name:?}: {error}; {remedy}")).report();
    process::exit(status)
}
