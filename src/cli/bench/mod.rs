//! `numapool bench`: latency and bandwidth between nodes.

mod columns;
mod grid;
mod json;
mod svg;
mod text;
mod words;

use std::io::Cursor;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use numapool::traffic::{Bench, Measurement, Report};
use numapool::{ByteSize, NodeSet};

use crate::failure::Failure;
use crate::present::OutputFile;
use crate::{arguments, present, time};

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
    #[arg(long, value_name = "N", value_parser = threads)]
    threads: Option<NonZeroUsize>,
    /// The time that all samples share, such as 30s or 5m [default: up to 60s, or 4s if quick]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    time: Option<Duration>,
    /// Make only these measurements, such as latency,read
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = measurement())]
    only: Vec<Measurement>,
    /// Also write a heat map
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn threads(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.trim().parse().or(Err("give a number of threads from 1 up"))
}

fn measurement() -> impl TypedValueParser<Value = Measurement> {
    PossibleValuesParser::new(columns::measurements().map(|(name, _)| name)).try_map(|typed| {
        let found = columns::measurements().find(|(name, _)| name.eq_ignore_ascii_case(&typed));
        found.map(|(_, measurement)| measurement).ok_or("no such measurement")
    })
}

impl Args {
    fn bench(&self) -> Bench {
        let mut bench = Bench::new().quick(self.quick);
        if let Some(nodes) = &self.node {
            bench = bench.nodes(nodes.iter());
        }
        if let Some(size) = self.size {
            bench = bench.size(size.get());
        }
        if let Some(threads) = self.threads {
            bench = bench.threads(threads.get());
        }
        if let Some(time) = self.time {
            bench = bench.time(time);
        }
        if self.only.is_empty() { bench } else { bench.only(self.only.iter().copied()) }
    }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let svg = args.svg.as_deref().map(|path| OutputFile::open(path, 0o666)).transpose()?;
    let report = measure(&args.bench())?;

    // Neither output is lost to a failure of the other.
    let drawn = svg.map(|file| file.save(Cursor::new(svg::draw(&report))));
    let printed = match args.json {
        true => present::print_json(json::report(&report)),
        false => present::print(&text::report(&report)),
    };
    drawn.transpose().and(printed)
}

fn measure(bench: &Bench) -> Result<Report, Failure> {
    // It draws only on a terminal, and only between samples: a ticking thread would disturb them.
    let style = ProgressStyle::with_template("Measuring [{bar:30}] {percent:>3}%  {msg}")?;
    let bar = ProgressBar::no_length().with_style(style.progress_chars("=> "));
    let outcome = bench.run_with_progress(|progress| {
        let name = columns::measurements().find(|(_, it)| *it == progress.measurement());
        let name = name.map_or("", |(name, _)| name);
        bar.set_message(match progress.measurement() {
            Measurement::Together => "all nodes at once".to_owned(),
            _ => format!("node {}: {name}", progress.memory_node()),
        });
        bar.update(|state| {
            state.set_len(progress.total() as u64);
            state.set_pos(progress.done() as u64);
        });
    });
    bar.finish_and_clear();
    Ok(outcome?)
}
