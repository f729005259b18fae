//! `numapool stat`: another process's watermarks.

mod serve;

use std::net::SocketAddr;

use numapool::{ByteSize, PoolStats, Snapshot};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::present::{self, Align, Cell, Style, Table};
use crate::process::{self, ByNode, Usage};

#[derive(clap::Args)]
pub struct Args {
    /// A process of yours that uses numapool
    #[arg(value_parser = crate::arguments::pid)]
    pid: u32,
    /// Serve the figures to Prometheus until the process ends: a port on loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = serve::address, conflicts_with = "json")]
    #[arg(num_args = 0..=1, default_missing_value = "9184")]
    listen: Option<SocketAddr>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let pid = process::meant_by(args.pid)?;
    let snapshot = process::snapshot(pid)?;
    if let Some(address) = args.listen {
        return serve::run(pid, address);
    }
    if !args.json {
        return present::print(&text(pid, &snapshot));
    }
    present::print_json(json!({
        "pid": pid,
        "nodes": nodes_json(&process::by_node([&snapshot])),
        "pools": snapshot.pools().iter().map(pool_json).collect::<Value>(),
    }))
}

pub fn nodes_json(nodes: &ByNode) -> Value {
    let node = |(id, usage): (&Option<numapool::NodeId>, &Usage)| {
        let Usage { live, peak, held, .. } = usage;
        let id = id.as_ref()?.get();
        Some(json!({ "id": id, "live_bytes": live, "peak_bytes": peak, "held_bytes": held }))
    };
    nodes.iter().filter_map(node).collect()
}

fn pool_json(pool: &PoolStats) -> Value {
    let stats = pool.stats();
    json!({
        "name": pool.name(),
        "node": pool.node().map(|node| node.get()),
        "live_bytes": stats.live_bytes(),
        "peak_bytes": stats.peak_bytes(),
        "held_bytes": stats.held_bytes(),
        "held_peak_bytes": stats.held_peak_bytes(),
        "limit_bytes": stats.limit_bytes(),
        "largest_block_bytes": stats.largest_block_bytes(),
        "allocated_bytes": stats.total_bytes(),
        "allocations": stats.allocations(),
        "frees": stats.frees(),
        "remote_frees": stats.remote_frees(),
        "failures": stats.failures(),
        "waiters": stats.waiters(),
        "waits": stats.waits(),
        "wait_seconds": stats.wait_time().as_secs_f64(),
        "spills_out": stats.spills_out(),
        "spills_in": stats.spills_in(),
        "last_refusal": stats.last_refusal().map(|error| json!({
            "cause": error.cause().name(),
            "node": error.node().map(|node| node.get()),
            "requested_bytes": error.requested_bytes(),
            "limit_bytes": error.limit_bytes(),
            "live_bytes": error.live_bytes(),
            "held_bytes": error.held_bytes(),
            "message": error.to_string(),
        })),
    })
}

fn text(pid: u32, snapshot: &Snapshot) -> String {
    let table = |titles: &[&str]| {
        let align = |title| if title == "Pool" { Align::Left } else { Align::Right };
        Table::new(["Node", "Pool"].iter().chain(titles).map(|&title| (title, align(title))))
    };
    let mut sizes = table(&["Live", "Peak", "Held", "Held peak", "Limit"]);
    let mut counts =
        table(&["Allocations", "Remote frees", "Waits", "Waiting", "Spills", "Failures"]);
    for pool in snapshot.pools() {
        let it = pool.stats();
        let names = [present::node_or_none(pool.node()), pool.name().to_owned()].map(Cell::new);
        let bytes = [it.live_bytes(), it.peak_bytes(), it.held_bytes(), it.held_peak_bytes()];
        let bytes = bytes.into_iter().chain(it.limit_bytes()).map(|n| Cell::new(ByteSize::new(n)));
        sizes.row(names.clone().into_iter().chain(bytes));
        let usual = [it.allocations(), it.remote_frees()].map(Cell::new);
        let trouble = [it.waits(), it.waiters() as u64, it.spills_out(), it.failures()]
            .map(|n| Cell::styled(n, if n > 0 { Style::Warning } else { Style::Plain }));
        counts.row(names.into_iter().chain(usual).chain(trouble));
    }
    let title = present::paragraph(&format!("Process {pid} ({})", process::name(pid)));
    let bound = Style::Faint.paint("Each thread may have up to 256 KiB that is not counted yet.");
    let refusals = snapshot.pools().iter().filter_map(|pool| {
        let error = pool.stats().last_refusal()?;
        Some(present::paragraph(&format!("Last refusal by {}: {error}", pool.name())) + "\n")
    });
    format!("{title}\n{sizes}\n{counts}\n{}{bound}\n", refusals.collect::<String>())
}
