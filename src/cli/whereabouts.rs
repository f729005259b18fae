//! `numapool where`: the nodes that any process's pages are on, from the kernel's `numa_maps`.

#[path = "../observe/numa_maps.rs"]
mod numa_maps;

use std::collections::BTreeMap;
use std::io::ErrorKind;

use numapool::{ByteSize, NodeId, NodeSet};
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::present::{self, Align, Cell, Table};
use crate::{arguments, process, procfs};

#[derive(clap::Args)]
pub struct Args {
    /// Any process of yours
    #[arg(value_parser = arguments::pid)]
    pid: u32,
    /// Fail unless the process's own memory is on these nodes; files and shared memory do not count
    #[arg(long, value_name = "LIST", value_parser = arguments::some_nodes)]
    expect: Option<NodeSet>,
    /// How much of it must be there
    #[arg(long, value_name = "PERCENT", default_value = "95", requires = "expect")]
    #[arg(value_parser = percentage)]
    at_least: f64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|it| (0.0..=100.0).contains(it)).ok_or("give a percentage from 0 to 100")
}

/// In the order of `numa_maps::Kind`.
const KINDS: [&str; 6] = ["Anonymous", "Heap", "Stack", "Hugetlb", "Shared", "File"];
/// The kinds before this index are the process's own memory.
const OWN_KINDS: usize = 4;

/// Bytes of each kind.
type Census = BTreeMap<u32, [usize; KINDS.len()]>;

fn count(line: &str, census: &mut Census) {
    let line = numa_maps::Line(line);
    line.nodes().for_each(|(node, it)| census.entry(node).or_default()[line.kind() as usize] += it);
}

fn read(pid: u32) -> Result<Census, Failure> {
    let maps = procfs::read_about_memory(pid, "numa_maps").map_err(|error| match error.kind() {
        ErrorKind::Other => Failure::new(format_args!("{error}; the kernel needs CONFIG_NUMA")),
        _ => error.into(),
    })?;
    let mut census = Census::new();
    String::from_utf8_lossy(&maps).lines().for_each(|line| count(line, &mut census));
    Ok(census)
}

/// The percentage of the process's own memory that is on `nodes`.
fn share_on(nodes: &NodeSet, census: &Census) -> f64 {
    let (mut there, mut all) = (0, 0);
    for (&node, kinds) in census {
        let own: usize = kinds[..OWN_KINDS].iter().sum();
        all += own;
        there += if nodes.contains(NodeId::new(node)) { own } else { 0 };
    }
    if there == all { 100.0 } else { 100.0 * there as f64 / all as f64 }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let pid = process::meant_by(args.pid)?;
    let census = read(pid)?;
    let share = args.expect.as_ref().map(|nodes| (nodes, share_on(nodes, &census)));
    let verdict = share.map(|(nodes, share)| {
        let (share, nodes) = (present::percent(share), present::nodes(nodes));
        format!("{share} of the process's own memory is on {nodes}")
    });
    let falls_short = share.is_some_and(|(_, share)| share < args.at_least);
    if args.json {
        let nodes: Value = census.iter().map(node_json).collect();
        let share = share.map(|(_, share)| share);
        present::print_json(json!({ "pid": pid, "nodes": nodes, "expected_pct": share }))?;
    } else {
        let title = format!("Process {} ({})", pid, process::name(pid));
        let met = verdict.iter().filter(|_| !falls_short).map(|it| format!("\n{it}.\n"));
        let met: String = met.collect();
        present::print(&format!("{}\n{}{met}", present::paragraph(&title), table(&census)))?;
    }
    match verdict.filter(|_| falls_short) {
        Some(it) => Err(Failure::new(format_args!("{it}; expected at least {}%", args.at_least))),
        None => Ok(()),
    }
}

fn node_json((id, kinds): (&u32, &[usize; KINDS.len()])) -> Value {
    let mut node = Map::new();
    node.insert("id".to_owned(), json!(id));
    node.insert("total_bytes".to_owned(), json!(kinds.iter().sum::<usize>()));
    let keys = KINDS.iter().map(|kind| format!("{}_bytes", kind.to_lowercase()));
    node.extend(keys.zip(kinds.map(Value::from)));
    node.into()
}

fn table(census: &Census) -> Table {
    let titles = ["Node", "Share", "Total"].into_iter().chain(KINDS);
    let mut table = Table::new(titles.map(|title| (title, Align::Right)));
    let all: usize = census.values().flatten().sum();
    let size = |bytes| if bytes == 0 { String::new() } else { ByteSize::new(bytes).to_string() };
    for (node, kinds) in census {
        let total: usize = kinds.iter().sum();
        let share = present::percent(100.0 * total as f64 / all as f64);
        let cells = [node.to_string(), share, size(total)].into_iter().chain(kinds.map(size));
        table.row(cells.map(Cell::new));
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_are_sorted_by_kind_and_node() {
        let mut census = Census::new();
        for line in [
            "55d0 default heap anon=3 dirty=3 N0=1 N70=2 kernelpagesize_kB=4",
            "7f00 prefer (many):0-1 anon=5 N70=5 kernelpagesize_kB=64",
            r"7f10 default file=/tmp/a\040heap\040N9\0751 mapped=2 N0=2 kernelpagesize_kB=4",
            r"7f20 bind:0 file=/anon_hugepage\040(deleted) huge N0=1 kernelpagesize_kB=2048",
            "7f30 default file=/dev/shm/ring N0=4 kernelpagesize_kB=4",
            "7f40 default",
        ] {
            count(line, &mut census);
        }
        let kib: Vec<_> = census.iter().map(|(&id, it)| (id, it.map(|n| n / 1024))).collect();
        assert_eq!(kib, [(0, [0, 4, 0, 2048, 16, 8]), (70, [320, 8, 0, 0, 0, 0])]);
        assert_eq!(share_on(&"70".parse().unwrap(), &census), 100.0 * 328.0 / 2380.0);
    }
}
