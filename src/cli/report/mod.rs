//! `numapool report`: a memory log as a summary, a page or a trace.

mod accounts;
mod html;
mod node;
mod reader;
mod replay;
mod sections;
mod summary;
mod text;
mod trace;

use std::fs::{self, File};
use std::io::{self, BufWriter, Cursor, Write};
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::failure::Failure;
use crate::present::{self, OutputFile, Style};
use reader::Reader;
use replay::Replay;
use trace::Trace;

#[derive(clap::Args)]
pub struct Args {
    /// A log written through NUMAPOOL_LOG or MemoryLog; - for standard input
    log: PathBuf,
    /// Also write one self-contained page, with a timeline for each node
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write a trace in Chrome's format, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// As private as the log, and never the log itself.
fn output(path: Option<&Path>, log: &fs::Metadata) -> Result<Option<OutputFile>, Failure> {
    let Some(path) = path else { return Ok(None) };
    let file = OutputFile::open(path, 0o600)?;
    if file.overwrites(log) {
        let path = path.display();
        return Err(Failure::new(format_args!("{path} is the log itself; name another file")));
    }
    Ok(Some(file))
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let path = if args.log == Path::new("-") { Path::new("/dev/stdin") } else { &args.log };
    let file = File::open(path).map_err(Failure::cannot("read", path))?;
    let metadata = file.metadata().map_err(Failure::cannot("read", path))?;
    let template = match metadata.is_file() {
        true => "Reading [{bar:40}] {percent:>3}%, {eta} left",
        false => "Reading {bytes}",
    };
    let style = ProgressStyle::with_template(template)?.progress_chars("=> ");
    let bar =
        ProgressBar::new(metadata.len()).with_style(style).with_finish(ProgressFinish::AndClear);
    let mut reader = Reader::new(bar.wrap_read(file), path)?;

    let page_file = output(args.html.as_deref(), &metadata)?;
    let trace_file = output(args.trace.as_deref(), &metadata)?;
    if page_file.as_ref().zip(trace_file.as_ref()).is_some_and(|(a, b)| a.has_same_target(b)) {
        return Err(Failure::new("--html and --trace name the same file; give each its own"));
    }
    let mut trace = match &trace_file {
        Some(file) => Some((Trace::new(BufWriter::new(file.draft()?)), file)),
        None => None,
    };
    let mut replay = Replay::default();
    while let Some(event) = reader.next_event()? {
        replay.apply(&event);
        if let Some((trace, file)) = &mut trace {
            trace.add(&event).map_err(file.cannot_write())?;
        }
    }
    bar.finish_and_clear();
    let summary = replay.finish(&reader.header, reader.cut_at);

    if let Some((trace, file)) = trace {
        file.save(trace.finish(&summary).map_err(file.cannot_write())?.get_ref())?;
    }
    if let Some(file) = page_file {
        let name = args.log.file_name().unwrap_or_default().to_string_lossy();
        file.save(Cursor::new(html::page(&name, &summary)))?;
    }
    for warning in &summary.warnings {
        let _ = writeln!(io::stderr(), "{} {warning}", Style::Warning.on_stderr("warning:"));
    }
    match args.json {
        true => present::print_json(serde_json::to_value(&summary)?),
        false => present::print(&text::summary(&summary)),
    }
}
