//! `numapool stat`: another process's watermarks, and the kernel's figures beside them.

pub mod notes;
mod pages;
mod serve;
mod text;

use std::io::{self, Write};
use std::net::SocketAddr;

use numapool::{AccountUsage, NodeUsage, Observer, PoolStats, Snapshot};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::present;
use crate::process::{self, Subject, Usage};
use pages::Pages;

const SHOWN_ACCOUNTS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A process of yours that uses numapool
    #[arg(value_parser = crate::arguments::pid)]
    pid: u32,
    /// Add all its descendants; the pages that they share count once
    #[arg(long)]
    tree: bool,
    /// Serve the figures to Prometheus until the process ends: a port on loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = serve::address, conflicts_with = "json")]
    #[arg(num_args = 0..=1, default_missing_value = "9184")]
    listen: Option<SocketAddr>,
    /// Also serve the heap profile, at /debug/pprof/heap, to whoever can reach the port
    #[arg(long, requires = "listen")]
    pprof: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let (subject, mut observer) = (Subject::new(args.pid, args.tree)?, Observer::new());
    let snapshot = subject.read(&mut observer)?;
    if !args.json && args.listen.is_none() {
        let (title, left_out) = (subject.title(&snapshot), subject.left_out(&snapshot));
        return present::print(&text::all(&title, &snapshot, left_out));
    }
    if let Some(note) = args.tree.then(|| subject.left_out(&snapshot)).flatten() {
        let _ = writeln!(io::stderr(), "{}", present::escape(&note));
    }
    if let Some(address) = args.listen {
        return serve::run(Pages::new(subject, observer, args.pprof), address);
    }
    present::print_json(json!({
        "pid": subject.pid(),
        "pids": pids_json(&snapshot),
        "nodes": nodes_json(&snapshot),
        "pools": snapshot.pools().iter().map(pool_json).collect::<Value>(),
        "accounts": accounts_json(&snapshot),
    }))
}

pub fn accounts_json(snapshot: &Snapshot) -> Value {
    let account = |it: &AccountUsage| json!({ "name": it.name(), "live_bytes": it.live_bytes(), "peak_bytes": it.peak_bytes() });
    snapshot.accounts().iter().map(account).collect()
}

/// Those that people are shown, and the heading for their names.
pub fn largest_accounts(snapshot: &Snapshot) -> (&[AccountUsage], String) {
    match snapshot.account_count() {
        ..=SHOWN_ACCOUNTS => (snapshot.accounts(), "Account".to_owned()),
        count => (
            &snapshot.accounts()[..SHOWN_ACCOUNTS],
            format!("Account ({SHOWN_ACCOUNTS} largest of {count})"),
        ),
    }
}

pub fn pids_json(snapshot: &Snapshot) -> Value {
    snapshot.processes().map(|(pid, _)| pid).collect()
}

pub fn nodes_json(snapshot: &Snapshot) -> Value {
    let pools = process::by_node([snapshot]);
    let node = |it: &NodeUsage| {
        let Usage { live, peak, held, .. } =
            pools.get(&Some(it.node())).copied().unwrap_or_default();
        json!({
            "id": it.node().get(),
            "live_bytes": live,
            "peak_bytes": peak,
            "held_bytes": held,
            "resident_bytes": it.resident_bytes(),
            "resident_heap_bytes": it.heap_bytes(),
            "resident_unplaced_bytes": it.unplaced_bytes(),
            "resident_outside_bytes": it.outside_bytes(),
            "resident_shared_bytes": it.shared_bytes(),
            "resident_file_bytes": it.file_bytes(),
            "remote_bytes": it.remote_bytes(),
            "room": it.room().map(|room| json!({
                "limit": room.name(),
                "limit_bytes": room.limit_bytes(),
                "left_bytes": room.left_bytes(),
            })),
        })
    };
    snapshot.nodes().iter().map(node).collect()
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
