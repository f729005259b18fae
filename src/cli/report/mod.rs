//! `numapool report`: a memory log as a summary, a page or a trace.

mod html;
mod node;
mod reader;
mod replay;
mod sections;
mod summary;
mod text;
mod trace;

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::failure::Failure;
use crate::present::{self, Style};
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

fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::new(format_args!("cannot {verb} {}: {error}", path.display()))
}

/// As private as the log, and never the log itself.
fn create(path: &Path, log: &fs::Metadata) -> Result<BufWriter<File>, Failure> {
    if fs::metadata(path).is_ok_and(|it| (it.dev(), it.ino()) == (log.dev(), log.ino())) {
        let path = path.display();
        return Err(Failure::new(format_args!("{path} is the log itself; name another file")));
    }
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.map(BufWriter::new).map_err(cannot("write", path))
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let path = if args.log == Path::new("-") { Path::new("/dev/stdin") } else { &args.log };
    let file = File::open(path).map_err(cannot("read", path))?;
    let metadata = file.metadata().map_err(cannot("read", path))?;
    let template = match metadata.is_file() {
        true => "Reading [{bar:40}] {percent:>3}%, {eta} left",
        false => "Reading {bytes}",
    };
    let style = ProgressStyle::with_template(template)?.progress_chars("=> ");
    let bar =
        ProgressBar::new(metadata.len()).with_style(style).with_finish(ProgressFinish::AndClear);
    let mut reader = Reader::new(bar.wrap_read(file), path)?;

    let output = |path: &Option<PathBuf>| {
        path.clone().map(|path| Ok::<_, Failure>((create(&path, &metadata)?, path))).transpose()
    };
    let page = output(&args.html)?;
    let mut trace = output(&args.trace)?.map(|(file, path)| (Trace::new(file), path));
    let mut replay = Replay::default();
    while let Some(event) = reader.next_event()? {
        replay.apply(&event);
        if let Some((trace, path)) = &mut trace {
            trace.add(&event).map_err(cannot("write", path))?;
        }
    }
    bar.finish_and_clear();
    let summary = replay.finish(&reader.header, reader.cut_at);

    if let Some((trace, path)) = trace {
        trace.finish(&summary).map_err(cannot("write", &path))?;
    }
    if let Some((mut file, path)) = page {
        let name = args.log.file_name().unwrap_or_default().to_string_lossy();
        let written = file.write_all(html::page(&name, &summary).as_bytes());
        written.and_then(|()| file.flush()).map_err(cannot("write", &path))?;
    }
    for warning in &summary.warnings {
        let _ = writeln!(io::stderr(), "{} {warning}", Style::Warning.on_stderr("warning:"));
    }
    match args.json {
        true => present::print_json(serde_json::to_value(&summary)?),
        false => present::print(&text::summary(&summary)),
    }
}
