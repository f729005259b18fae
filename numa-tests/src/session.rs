//! The host's handle on a runner, in a guest or on the host itself.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{self, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, io};

use serde_json::Value;

use crate::{Machine, Test, runner};

const NUMA_GUEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/numa-guest");
const TIME_TO_BOOT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Host,
    Guest,
}

/// Gives the reason why no guest can be booted here, if there is one.
pub fn why_no_guests() -> Option<&'static str> {
    static REASON: LazyLock<Option<String>> =
        LazyLock::new(|| match Command::new(NUMA_GUEST).arg("--check").output() {
            Ok(output) if output.status.success() => None,
            Ok(output) => Some(String::from_utf8_lossy(&output.stderr).trim().into()),
            Err(error) => Some(format!("scripts/numa-guest did not start: {error}")),
        });
    REASON.as_deref()
}

/// The tests of one machine. It starts when the first result is wanted, and runs them in order.
pub(crate) struct Session {
    command: Command,
    running: Option<(process::Child, BufReader<ChildStdout>)>,
    results_due: usize,
}

pub(crate) struct Report {
    pub failure: Option<String>,
    pub output: String,
    pub seconds: f64,
}

impl Session {
    /// `files` pairs each file's variable with its path.
    pub fn new(
        machine: Machine,
        place: Place,
        tests: &[&Test],
        files: &[(String, PathBuf)],
    ) -> Self {
        let this_program = env::current_exe().unwrap();
        let mut command;
        if place == Place::Host {
            command = Command::new(this_program);
            command.envs(files.iter().cloned());
        } else {
            let timeout = TIME_TO_BOOT + tests.iter().map(|test| test.timeout).sum();
            command = Command::new(NUMA_GUEST);
            command.arg("--timeout").arg(timeout.as_secs().to_string());
            for (variable, path) in files {
                let mut assignment = OsString::from(format!("{variable}="));
                assignment.push(path);
                command.arg("--file").arg(path).arg("--env").arg(assignment);
            }
            if let Ok(backtrace) = env::var("RUST_BACKTRACE") {
                command.arg("--env").arg(format!("RUST_BACKTRACE={backtrace}"));
            }
            command.arg(machine.name()).arg(this_program);
        }
        command.args([runner::RUN_ALL, machine.name()]).args(tests.iter().map(|test| &test.name));
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        Self { command, running: None, results_due: tests.len() }
    }

    /// Waits for the next result, which must be that of the test `name`.
    pub fn next_report(&mut self, name: &str) -> io::Result<Report> {
        let (process, results) = match &mut self.running {
            Some(running) => running,
            not_started => {
                let mut process = self.command.spawn()?;
                let results = BufReader::new(process.stdout.take().unwrap());
                not_started.insert((process, results))
            }
        };
        let mut line = String::new();
        let ended = results.read_line(&mut line)? == 0;
        self.results_due -= 1;
        if ended || self.results_due == 0 {
            let status = process.wait()?;
            if ended || !status.success() {
                return Err(io::Error::other(format!("its machine stopped early, {status}")));
            }
        }
        let result: Value = serde_json::from_str(&line)?;
        if result["name"] != name {
            return Err(io::Error::other(format!("expected this test's result, got {line}")));
        }
        Ok(Report {
            failure: result["failure"].as_str().map(String::from),
            output: result["output"].as_str().unwrap_or_default().into(),
            seconds: result["seconds"].as_f64().unwrap_or_default(),
        })
    }
}
