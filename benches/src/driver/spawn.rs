//! Runs one process and measures it.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::Outcome;

pub struct Finished {
    pub output: String,
    pub time: Duration,
    /// Of the process and the children it waited for.
    pub peak_mib: f64,
}

/// Fails unless the process succeeds and the loader found every library to preload.
pub fn run(mut command: Command) -> Outcome<Finished> {
    let (mut reader, writer) = io::pipe()?;
    let description = format!("{command:?}");
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let started = Instant::now();
    let child = command.spawn().map_err(|error| format!("cannot run {description}: {error}"))?;
    drop(command);
    let mut output = String::new();
    reader.read_to_string(&mut output)?;
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, and the call writes only to the two variables.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage), usage)
    };
    let time = started.elapsed();
    if waited < 0 || status != 0 || output.contains("cannot be preloaded") {
        return Err(format!("{description} failed with wait status {status}:\n{output}").into());
    }
    Ok(Finished { output, time, peak_mib: usage.ru_maxrss as f64 / 1024.0 })
}

/// A worker's figures: its peak of resident memory, then its results.
pub fn figures(worker: Command) -> Outcome<Vec<f64>> {
    let output = run(worker)?.output;
    let figures = output.split_whitespace().map(str::parse).collect::<Result<_, _>>();
    figures.map_err(|_| format!("a worker printed more than figures:\n{output}").into())
}
