//! `numapool check`: can this process put memory on each node, and what holds it back?

mod show;

use numapool::topology::Node;
use numapool::{
    Buffer, ByteSize, Error, ErrorKind, NodeId, NodePool, NodeSet, Placement, Policy, PoolConfig,
    ProcessLimit, ProcessState, Stats, WhenFull, workers,
};

use crate::failure::Failure;
use crate::{arguments, present};

#[derive(clap::Args)]
pub struct Args {
    /// The nodes to check, such as 0,2-3 [default: all whose memory may be used, but a GPU's]
    #[arg(long, value_name = "LIST", value_parser = arguments::some_nodes)]
    node: Option<NodeSet>,
    /// How much to hold on each node, such as 512M or 1.5GiB
    #[arg(long, value_name = "SIZE", default_value = "4M", value_parser = arguments::some_bytes)]
    size: ByteSize,
    /// Fail where mbind is denied, instead of falling back to first touch
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Findings {
    size: ByteSize,
    filled: Vec<Filled>,
    failed: Vec<(NodeId, String)>,
    skipped: Vec<(NodeId, &'static str)>,
    limits: Vec<ProcessLimit>,
}

struct Filled {
    policy: Policy,
    pinned: bool,
    stats: Stats,
    percent_on_node: Option<f64>,
    /// Kept until every node is filled, since they may share a cgroup's limit.
    _buffer: Buffer<u8>,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let config = PoolConfig::new().when_full(WhenFull::Fail).require_binding(args.strict);
    let state = ProcessState::with_config(config)?;
    let (mut pools, mut skipped) = (Vec::new(), Vec::new());
    match &args.node {
        Some(nodes) => pools = nodes.iter().map(|it| state.pool(it)).collect::<Result<_, _>>()?,
        None => {
            for node in state.topology().nodes() {
                match reason_to_skip(&state, node)? {
                    Some(reason) => skipped.push((node.id(), reason)),
                    None => pools.push(state.pool(node.id())?),
                }
            }
        }
    }

    let limits = ProcessLimit::detect()?;
    let mut findings =
        Findings { size: args.size, filled: Vec::new(), failed: Vec::new(), skipped, limits };
    let worker_nodes = state.topology().worker_nodes();
    for pool in pools {
        let (node, size) = (pool.node(), args.size.get());
        let outcome = match worker_nodes.contains(node) {
            true => workers::spawn_on(node, move || fill(pool, size, true)).and_then(finish),
            false => fill(pool, size, false),
        };
        match outcome {
            Ok(filled) => {
                findings.failed.extend(misplacement(&filled).map(|message| (node, message)));
                findings.filled.push(filled);
            }
            Err(error) => findings.failed.push((node, error.to_string())),
        }
    }

    let printed = match args.json {
        true => present::print_json(show::json(&findings)),
        false => present::print(&show::text(&findings)),
    };
    // A closed pipe must not turn a failed check into status 0.
    verdict(&findings).and(printed)
}

fn reason_to_skip(state: &ProcessState, node: &Node) -> Result<Option<&'static str>, Error> {
    if node.is_device_memory() {
        return Ok(Some("GPU memory"));
    }
    match state.pool(node.id()) {
        Ok(pool) if pool.policy() == Policy::FirstTouch && node.allowed_cpus().is_empty() => {
            Ok(Some("no CPU for first touch"))
        }
        Ok(_) => Ok(None),
        Err(error) if error.kind() == ErrorKind::MemorylessNode => Ok(Some("no memory")),
        Err(error) if error.kind() == ErrorKind::NodeNotAllowed => Ok(Some("memory not allowed")),
        Err(error) => Err(error),
    }
}

fn fill(pool: NodePool, size: usize, pinned: bool) -> Result<Filled, Error> {
    let mut buffer = Buffer::zeroed(pool, size)?;
    buffer.fill(0xa5);
    let percent_on_node = match Placement::of(&buffer) {
        Ok(placement) => Some(placement.percent_on(pool.node())),
        Err(error) if error.kind() == ErrorKind::BindingDenied => None,
        Err(error) => return Err(error),
    };
    let (policy, stats) = (pool.policy(), pool.stats());
    Ok(Filled { policy, pinned, stats, percent_on_node, _buffer: buffer })
}

fn finish<T>(worker: workers::Worker<T>) -> T {
    worker.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))
}

/// Only the strict policy promises that every page is on its node.
fn misplacement(filled: &Filled) -> Option<String> {
    let percent = filled.percent_on_node.filter(|&it| it < 100.0)?;
    (filled.policy == Policy::Strict).then(|| {
        format!(
            "the kernel finds only {} of strict memory on node {}; check for swapping, memory \
             demotion or a changed cpuset",
            present::percent(percent),
            filled.stats.node()
        )
    })
}

fn verdict(findings: &Findings) -> Result<(), Failure> {
    if let Some(hidden) = findings.limits.iter().find(|limit| limit.name() == "sysfs") {
        return Err(Failure::new(format_args!("{}; {}", hidden.effect(), hidden.remedy())));
    }
    match findings.failed.as_slice() {
        [] if findings.filled.is_empty() => Err(Failure::new(
            "this process can place memory on no node; widen its cpuset or CPU mask",
        )),
        [] => Ok(()),
        [(_, message)] => Err(Failure::new(message)),
        [(_, message), others @ ..] => {
            let others = present::nodes(&others.iter().map(|(node, _)| *node).collect());
            Err(Failure::new(format_args!("{message}; {others} failed too")))
        }
    }
}
