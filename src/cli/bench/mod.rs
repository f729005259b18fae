//! `numapool bench`: latency and bandwidth between nodes.

mod show;

use std::num::NonZeroUsize;

use indicatif::{ProgressBar, ProgressStyle};
use numapool::traffic::Bench;
use numapool::{ByteSize, NodeSet};

use crate::failure::Failure;
use crate::{arguments, present};

#[derive(clap::Args)]
pub struct Args {
    /// Take fewer and shorter samples, to finish in seconds
    #[arg(long)]
    quick: bool,
    /// The nodes whose CPUs and memory take part, such as 0,2-3 [default: all that may be used]
    #[arg(long, value_name = "LIST", value_parser = arguments::some_nodes)]
    node: Option<NodeSet>,
    /// The buffer on each node, such as 512M [default: several times the last-level cache]
    #[arg(long, value_name = "SIZE", value_parser = arguments::some_bytes)]
    size: Option<ByteSize>,
    /// The most threads to measure bandwidth with [default: one for each of a node's CPUs]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let mut bench = Bench::new().quick(args.quick);
    if let Some(nodes) = &args.node {
        bench = bench.nodes(nodes.clone());
    }
    if let Some(size) = args.size {
        bench = bench.size(size.get());
    }
    if let Some(threads) = args.threads {
        bench = bench.threads(threads.get());
    }

    // It draws only on a terminal, and only between samples: a ticking thread would disturb them.
    let style = ProgressStyle::with_template("{msg} [{bar:40}] {percent:>3}%")?;
    let bar = ProgressBar::no_length().with_style(style.progress_chars("=> "));
    let outcome = bench.run_with_progress(|progress| {
        bar.set_message(format!("Measuring node {}'s memory", progress.memory_node()));
        bar.update(|state| {
            state.set_len(progress.total() as u64);
            state.set_pos(progress.done() as u64);
        });
    });
    bar.finish_and_clear();

    let report = outcome?;
    match args.json {
        true => present::print_json(show::json(&report)),
        false => present::print(&show::text(&report)),
    }
}
