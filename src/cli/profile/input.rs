//! Gets a profile from a process, or from any of the files that numapool writes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use numapool::ErrorKind;
use numapool::profile::{pprof_of_dumps, pprof_of_process};
use serde::Deserialize;

use super::decode::{self, GZIP_MAGIC, PLAIN_MAGIC};
use super::model::{Location, Profile, Sample, Tally};
use crate::failure::Failure;
use crate::process;

/// Enough to pass a byte order mark and some blank lines.
const START_BYTES: u64 = 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const MOST_JSON_BYTES: u64 = 256 << 20;

pub enum Input {
    Stacks(Profile),
    /// From `--json`, which has only call sites: each stack is one frame, without an account.
    Sites(Profile),
}

pub fn from_pprof(pprof: &[u8]) -> Result<Profile, Failure> {
    decode::from_gzip(pprof)
        .map_err(|why| Failure::new(format_args!("cannot read the profile: {why}")))
}

/// If the process takes no samples but one below it does, as under a shell, the error names that.
pub fn from_process(pid: u32) -> Result<Profile, Failure> {
    let pprof = pprof_of_process(pid).map_err(|error| {
        let below = (error.kind() == ErrorKind::InvalidInput).then(|| process::tree(pid));
        let mut below = below.into_iter().flatten().filter(|&other| other != pid);
        match below.find(|&other| pprof_of_process(other).is_ok()) {
            Some(other) => Failure::new(format_args!(
                "process {pid} takes no samples, but process {other} ({}), which it started, does; \
                 give that id",
                process::name(other)
            )),
            None => error.into(),
        }
    });
    from_pprof(&pprof?)
}

/// Reads the file once from its start, since it may be a pipe.
pub fn from_file(path: &Path) -> Result<Input, Failure> {
    let mut file: Box<dyn Read> = match path == "-" {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).map_err(Failure::cannot("read", path))?),
    };
    let mut start = Vec::new();
    (&mut file).take(START_BYTES).read_to_end(&mut start).map_err(Failure::cannot("read", path))?;
    let start = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&start);
    let whole = start.chain(file);
    let cannot = |why: &str| Failure::new(format_args!("cannot read {}: {why}", path.display()));
    if start.starts_with(&GZIP_MAGIC) {
        decode::from_gzip(whole).map(Input::Stacks).map_err(cannot)
    } else if start.starts_with(&PLAIN_MAGIC) {
        decode::from_plain(whole).map(Input::Stacks).map_err(cannot)
    } else if start.trim_ascii_start().starts_with(b"{") {
        from_json(whole).map(Input::Sites).map_err(cannot)
    } else {
        let pprof = pprof_of_dumps([whole]);
        let refusal = |error| format!("{} is not a usable profile: {error}", path.display());
        from_pprof(&pprof.map_err(refusal).map_err(Failure::new)?).map(Input::Stacks)
    }
}

#[derive(Deserialize)]
struct Document {
    version: u32,
    view: String,
    sites: Vec<Site>,
}

#[derive(Deserialize)]
struct Site {
    function: String,
    node: Option<u32>,
    live_bytes: i64,
    live_blocks: i64,
}

fn from_json(file: impl Read) -> Result<Profile, &'static str> {
    let document: Document =
        serde_json::from_reader(io::BufReader::new(file.take(MOST_JSON_BYTES)))
            .or(Err("it is not a profile; for a memory log, use `numapool report`"))?;
    if document.version != 1 {
        return Err("a later version of numapool wrote it; read it with that");
    }
    if !["live", "remote"].contains(&&*document.view) {
        return Err("it does not hold live bytes; save a profile without --peak or --since");
    }
    let mut profile = Profile::default();
    for (index, site) in document.sites.into_iter().enumerate() {
        let live = Tally { blocks: site.live_blocks, bytes: site.live_bytes };
        profile.locations.push(Location::remark(&site.function));
        profile.samples.push(Sample {
            stack: vec![index],
            node: site.node,
            live,
            ..Sample::default()
        });
    }
    Ok(profile)
}
