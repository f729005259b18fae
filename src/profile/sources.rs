//! The three places that a profile comes from: this process, another, and dumps.

use std::collections::BTreeMap;
use std::io::Read;

use super::assemble::assemble;
use super::encode::to_pprof;
use crate::trace::samples::RawProfile;
use crate::types::{Error, ErrorKind};

/// This process's heap profile in pprof's format, compressed and with symbols: what a server sends
/// for `/debug/pprof/heap`.
///
/// It reads the program's debug information, which can take seconds and much memory, so call it
/// where blocking is allowed. Fails with [`ErrorKind::InvalidInput`] if sampling was never on.
pub fn pprof() -> Result<Vec<u8>, Error> {
    let raw = RawProfile::of_this_process().ok_or_else(|| {
        let message = "this process takes no samples; call numapool::profile::start, or set \
            NUMAPOOL_PROFILE=on";
        Error::new(ErrorKind::InvalidInput, message)
    })?;
    Ok(to_pprof(&assemble(&raw, Some(std::process::id()))))
}

/// As [`pprof`], for another process, which takes no part in it. The caller needs the right to read
/// that process's memory.
pub fn pprof_of_process(pid: u32) -> Result<Vec<u8>, Error> {
    let raw = RawProfile::of_process(pid)?.ok_or_else(|| {
        let message = format!(
            "process {pid} takes no samples; start it with `NUMAPOOL_PROFILE=on numapool run`, or \
             have it turn sampling on"
        );
        Error::new(ErrorKind::InvalidInput, message)
    })?;
    Ok(to_pprof(&assemble(&raw, Some(pid))))
}

/// As [`pprof`], from what a process left at its exit or [at a refusal](super::dump_on_refusal).
/// Symbols come from the files that are on this machine now.
///
/// Given the dumps of several processes, it takes the process with the highest peak. It fails only
/// if none can be read.
pub fn pprof_of_dumps(dumps: impl IntoIterator<Item = impl Read>) -> Result<Vec<u8>, Error> {
    let mut failure = Error::new(ErrorKind::InvalidInput, "no dump was given");
    let mut processes = BTreeMap::<u32, RawProfile>::new();
    for dump in dumps {
        match RawProfile::from_dump(dump) {
            // A process leaves two if it links numapool and has it preloaded too.
            Ok(raw) => match processes.get_mut(&raw.pid) {
                Some(first) => first.absorb(raw),
                None => drop(processes.insert(raw.pid, raw)),
            },
            Err(error) => failure = error,
        }
    }
    let peak = |raw: &&RawProfile| -> u128 {
        raw.sites.iter().map(|site| u128::from(site.at_peak.bytes)).sum()
    };
    let mut profile = assemble(processes.values().max_by_key(peak).ok_or(failure)?, None);
    if processes.len() > 1 {
        let count = processes.len();
        profile.notes.push(format!("Of {count} processes, this one had the highest peak."));
    }
    Ok(to_pprof(&profile))
}
