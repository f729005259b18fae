//! `numapool profile`: which code holds memory, and on which node.
//!
//! The library gives every profile in pprof's format, so a process and a file are read alike.

mod decode;
#[path = "../../profile/encode.rs"]
mod encode;
mod flame_graph;
mod input;
mod json;
#[path = "../../profile/messages.rs"]
mod messages;
#[path = "../../profile/model.rs"]
mod model;
mod output;
#[path = "../../profile/runtime.rs"]
mod runtime;
mod sites;
mod text;
mod view;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::failure::Failure;
use crate::present::{self, escape};
use crate::{arguments, process};
use input::Input;
use model::{Located, Profile};
pub use output::Output;
use view::{Nodes, View};

#[derive(clap::Args)]
#[command(after_help = "\
The process must be taking samples: start it with `NUMAPOOL_PROFILE=on numapool run`, or have it \
turn sampling on itself.")]
pub struct Args {
    /// A process, a saved profile, or a dump that a process left; - for standard input
    #[arg(value_name = "PID|FILE")]
    source: PathBuf,
    /// Only memory on these nodes, such as 0,2-3; none for unplaced memory
    #[arg(long, value_name = "LIST", value_parser = nodes)]
    node: Option<Nodes>,
    /// Only memory that is charged to this account
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// Show what was live at each node's high watermark
    #[arg(long, group = "view")]
    peak: bool,
    /// Show what has grown since this profile was saved
    #[arg(long, value_name = "FILE", group = "view")]
    since: Option<PathBuf>,
    /// Show memory whose pages are not on the node that was named, or else the asking thread's
    #[arg(long, group = "view")]
    remote: bool,
    /// Show this many call sites [default: 15, and all in JSON]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Write a flame graph if the name ends in .svg, and otherwise pprof, such as heap.pb.gz
    #[arg(short, long, value_name = "FILE", value_parser = output_path())]
    output: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn nodes(text: &str) -> Result<Nodes, arguments::Refusal> {
    match &*text.trim().to_lowercase() {
        "none" | "unplaced" => Ok(Nodes::Unplaced),
        _ => arguments::some_nodes(text).map(|nodes| Nodes::These(nodes.into())),
    }
}

pub fn output_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(output::checked_path)
}

impl Args {
    /// A number is a process. A file with such a name can be given as `./123`.
    fn pid(&self) -> Option<u32> {
        arguments::pid(self.source.to_str()?).ok()
    }

    fn view(&self) -> View {
        match self {
            Self { peak: true, .. } => View::Peak,
            Self { remote: true, .. } => View::Remote,
            Self { since: Some(_), .. } => View::Growth,
            _ => View::Live,
        }
    }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let output = args.output.as_deref().map(|path| open_output(path, args)).transpose()?;
    let earlier = args.since.as_deref().map(|path| read_earlier(path, args)).transpose()?;
    let (mut profile, view) = (read(args)?, args.view());
    if let Some(earlier) = earlier {
        view::subtract(&mut profile, earlier);
    }
    if let Some(nodes) = &args.node {
        view::keep_nodes(&mut profile, nodes);
    }
    if let Some(account) = &args.account {
        view::keep_account(&mut profile, account);
    }
    if view == View::Peak {
        view::show(&mut profile, |sample| sample.peak);
    }

    // A file alone needs no table, and may itself be going to stdout.
    let (sites, top) = (sites::of(&profile, view), args.top.map(NonZeroUsize::get));
    let document = args.json.then(|| json::document(&profile, &sites, view, top));
    match output {
        Some(output) => save(profile, view, &output)?,
        None if !args.json => present::print(&text::report(&profile, &sites, view, top))?,
        None => {}
    }
    document.map_or(Ok(()), present::print_json)
}

fn open_output(path: &Path, args: &Args) -> Result<Output, Failure> {
    let output = Output::open(path)?;
    let mut inputs = args.since.iter().chain(args.pid().is_none().then_some(&args.source));
    match inputs.any(|input| input.metadata().is_ok_and(|it| output.file.overwrites(&it))) {
        true => {
            Err(Failure::new(format_args!("{} is being read; name another file", path.display())))
        }
        false => Ok(output),
    }
}

fn read(args: &Args) -> Result<Profile, Failure> {
    let profile = match args.pid() {
        Some(pid) => input::from_process(process::meant_by(pid)?)?,
        None => match input::from_file(&args.source)? {
            Input::Stacks(profile) => profile,
            Input::Sites(_) => return Err(lacks_stacks(&args.source)),
        },
    };
    if args.remote && profile.located == Located::Not {
        return Err(Failure::new(match args.pid() {
            Some(_) => "the kernel will not say where pages are; it needs CONFIG_NUMA",
            None => {
                "this profile does not say where its pages were; --remote needs a running \
                process, or a file that -o saved from one"
            }
        }));
    }
    Ok(profile)
}

fn read_earlier(path: &Path, args: &Args) -> Result<Profile, Failure> {
    match input::from_file(path)? {
        Input::Sites(_) if args.account.is_some() || args.output.is_some() => {
            Err(lacks_stacks(path))
        }
        Input::Stacks(profile) | Input::Sites(profile) => Ok(profile),
    }
}

fn lacks_stacks(path: &Path) -> Failure {
    Failure::new(format_args!(
        "{} is JSON, which has no stacks or accounts and serves only a plain --since; save the \
         profile with -o heap.pb.gz",
        path.display()
    ))
}

fn save(mut profile: Profile, view: View, output: &Output) -> Result<(), Failure> {
    if profile.dropped_samples > 0 {
        for note in &profile.notes {
            let _ = writeln!(io::stderr(), "{}", escape(note));
        }
    }
    if view == View::Remote {
        view::show(&mut profile, |sample| sample.remote);
    }
    if view != View::Live && !output.is_flame_graph {
        profile.notes.push(format!("{} stands in place of live memory.", view.title()));
    }
    if matches!(view, View::Peak | View::Growth) {
        profile.located = Located::Not;
    }
    output.save(&profile, view)
}

/// For `run --profile`.
pub fn save_pprof(pprof: &[u8], output: &Output) -> Result<(), Failure> {
    let mut profile = input::from_pprof(pprof)?;
    // A tidy program frees everything before it exits, which would leave nothing to draw.
    if output.is_flame_graph && profile.samples.iter().all(|sample| sample.live.bytes == 0) {
        view::show(&mut profile, |sample| sample.peak);
        return save(profile, View::Peak, output);
    }
    save(profile, View::Live, output)
}
