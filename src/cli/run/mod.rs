//! `numapool run`: any program, with `libnumapool.so` as its `malloc`.

mod dumps;
mod library;
mod program;
mod store;
mod summary;
#[path = "../../adapters/c_library/summary_file.rs"]
mod summary_file;
#[allow(unsafe_code)]
mod supervise;

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command};

use clap::ValueHint;
use numapool::{CpuSet, NodeSet, NumaAlloc, Topology, workers};

use crate::failure::Failure;
use crate::present::{Style, escape};
use crate::{arguments, profile};
use dumps::Dumps;
use summary::Summary;

#[derive(clap::Args)]
#[command(after_help = "\
Signals and the exit status are the program's own. Status 126 means that it could not be started, \
and 127 that it was not found.

Settings: NUMAPOOL_POLICY, NUMAPOOL_LIMIT, NUMAPOOL_WHEN_FULL and NUMAPOOL_BACKGROUND (as the flags, which override them), \
NUMAPOOL_SYSCALLS (minimal, for programs that confine themselves with seccomp), NUMAPOOL_HUGE_PAGES (on or off), \
NUMAPOOL_RELEASE_IDLE_MS (a number, or never), NUMAPOOL_LOG (a file for the memory log), \
NUMAPOOL_PROFILE (on, or the bytes between samples, for `numapool profile`), \
NUMAPOOL_STAT (off hides the figures from stat and top) and NUMAPOOL_LIBRARY (the path of libnumapool.so).")]
pub struct Args {
    /// Run only on the CPUs of these nodes, such as 0,2-3
    #[arg(long, value_name = "LIST", value_parser = arguments::some_nodes)]
    node: Option<NodeSet>,
    /// How pages get onto a node: preferred, strict or bind [default: preferred]
    #[arg(long, value_name = "POLICY", value_parser = setting(POLICY))]
    policy: Option<String>,
    /// The most that each process may hold on each node, such as 4G, 80% or 0=4G,1=2G
    #[arg(long, value_name = "LIMIT", value_parser = setting(LIMIT))]
    limit: Option<String>,
    /// What a request does when its node is full: spill, fail or wait:500ms [default: spill]
    #[arg(long, value_name = "WHAT", value_parser = setting(WHEN_FULL))]
    when_full: Option<String>,
    /// Start a thread in each process that gives idle memory back, even while the program sleeps
    #[arg(long)]
    background: bool,
    /// Print each node's peak, and any refusal, on stderr when the program has ended
    #[arg(long)]
    summary: bool,
    /// Take samples, and save a heap profile when the program exits: pprof, or a flame graph (.svg)
    #[arg(long, value_name = "FILE", value_parser = profile::output_path())]
    profile: Option<PathBuf>,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

const POLICY: &str = "NUMAPOOL_POLICY";
const LIMIT: &str = "NUMAPOOL_LIMIT";
const WHEN_FULL: &str = "NUMAPOOL_WHEN_FULL";

/// Checks a flag that is passed on as `variable`, by the library's own rules.
fn setting(variable: &'static str) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |value| {
        // To the library an empty variable is one that is not set.
        let checked = if value.trim().is_empty() { "?" } else { value };
        NumaAlloc::check_variable(variable, checked).map(|()| value.to_owned()).map_err(|mistake| {
            let mistake = mistake.to_string();
            mistake.rsplit("is ignored; ").next().unwrap_or(&mistake).to_owned()
        })
    }
}

/// A limit for a node that is not there would leave the one that was meant without any.
fn check_limited_nodes(limit: &str) -> Result<(), Failure> {
    let topology = Topology::detect()?;
    for (nodes, _) in limit.split([',', ';']).filter_map(|part| part.split_once(['=', ':'])) {
        let nodes: NodeSet = nodes.trim_matches([' ', '"', '\'']).parse()?;
        if !nodes.iter().any(|node| topology.node(node).is_ok()) {
            nodes.iter().try_for_each(|node| topology.node(node).map(drop))?;
        }
    }
    Ok(())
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
    if let Some(limit) = &args.limit {
        check_limited_nodes(limit)?;
    }
    for (variable, flag) in
        [(POLICY, &args.policy), (LIMIT, &args.limit), (WHEN_FULL, &args.when_full)]
    {
        command.envs(flag.iter().map(|value| (variable, value)));
    }
    command.envs(args.background.then_some(("NUMAPOOL_BACKGROUND", "on")));
    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    let can_be_full =
        args.limit.is_some() || args.policy.is_some() || is_set(LIMIT) || is_set(POLICY);
    if args.when_full.is_some() && !can_be_full {
        warn("--when-full needs --limit or --policy strict; otherwise the kernel spills by itself");
    }
    if let Some(obstacle) = program::obstacle_to_preloading(name) {
        warn(format_args!("{name:?} {obstacle}, so it will keep its own allocator"));
    }
    if !args.summary && args.profile.is_none() {
        cannot_start(name, &command.exec());
    }
    let summary = args.summary.then(|| Summary::collect_from(&mut command)).transpose()?;
    let dumps = args.profile.as_ref().map(|path| Dumps::collect_from(&mut command, path));
    let dumps = dumps.transpose()?;
    let status = match supervise::start(command) {
        Ok(child) => child.wait()?,
        Err(error) => {
            drop(dumps);
            cannot_start(name, &error)
        }
    };
    if let Some(summary) = summary {
        summary.print();
    }
    // The status stays the program's own.
    if let Some(Err(Failure::Cannot(message))) = dumps.map(|dumps| dumps.save(status)) {
        warn(message);
    }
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
