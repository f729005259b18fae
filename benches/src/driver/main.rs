//! Runs numapool and its peers in turns, each in its own process, and prints Markdown tables.
//! `scripts/bench` builds what this needs.

#[allow(unsafe_code)]
mod backing;
mod chart;
mod contender;
mod extras;
mod jobs;
mod overhead;
mod report;
mod sample;
mod scaling;
#[allow(unsafe_code)]
mod spawn;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use contender::Field;
use jobs::Job;

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Parser)]
#[command(name = "scripts/bench", about = "Benchmarks numapool beside other allocators")]
struct Args {
    /// The folder with libnumapool.so, libmimalloc.so and libsnmalloc.so
    #[arg(long, hide = true)]
    libraries: PathBuf,
    /// Runs of each allocator on each workload
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Draw the ratios to mimalloc in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Measure what this feature costs, instead of comparing allocators
    #[arg(long, value_name = "FEATURE", conflicts_with = "svg")]
    overhead: Option<overhead::Feature>,
    /// Only these workloads; `extras` names the measurements of start-up, release and growth,
    /// `latency` those of long calls and idle memory, and `scaling` those of more and more threads
    workloads: Vec<String>,
}

fn run(args: &Args) -> Outcome<()> {
    let field = Field::new(&args.libraries)?;
    let all = Job::all();
    let is_known = |name: &&String| {
        ["extras", "latency", "scaling"].contains(&name.as_str())
            || all.iter().any(|job| job.name == *name)
    };
    if let Some(unknown) = args.workloads.iter().find(|name| !is_known(name)) {
        let names: Vec<_> = all.iter().map(|job| job.name).collect();
        return Err(format!(
            "{unknown:?} is no workload; choose from {}, extras, latency, scaling",
            names.join(", ")
        )
        .into());
    }
    let is_chosen =
        |name: &str| args.workloads.is_empty() || args.workloads.iter().any(|w| w == name);
    let runs = usize::from(args.runs);
    let chosen = all.iter().filter(|job| is_chosen(job.name));
    if let Some(feature) = args.overhead {
        print!("{}", overhead::tables(feature, &field, runs, chosen)?);
        return Ok(());
    }
    let rows = chosen.map(|job| job.measure(&field, runs)).collect::<Outcome<Vec<_>>>()?;
    if !rows.is_empty() {
        print!("{}", report::tables(&rows));
    }
    if let Some(path) = &args.svg {
        std::fs::write(path, chart::svg(&rows))
            .map_err(|e| format!("cannot write {path:?}: {e}"))?;
    }
    if is_chosen("extras") {
        print!("{}", extras::tables(&field, runs)?);
    }
    if is_chosen("latency") {
        print!("{}", extras::latency(&field, runs)?);
    }
    if is_chosen("scaling") {
        print!("{}", scaling::tables(&field, runs)?);
    }
    Ok(())
}

fn main() -> ExitCode {
    run(&Args::parse()).map_or_else(
        |error| {
            eprintln!("bench: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
