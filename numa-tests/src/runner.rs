//! The side that runs on the machine under test: one process per test, one line per result.

use std::env;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;

use crate::{Machine, Test, guest};

/// Followed by a machine's name and the names of tests.
pub(crate) const RUN_ALL: &str = "--run-on-this-machine";
/// Followed by the name of one test.
pub(crate) const RUN_BODY: &str = "--run-in-this-process";

pub(crate) fn run_body(test: &Test) {
    assert!(test.harmless || guest::is_guest(), "{} runs only in a guest", test.name);
    (test.body)();
}

pub(crate) fn run_all<'a>(machine: Machine, tests: impl Iterator<Item = &'a Test>) {
    assert!(machine.is_here(), "this machine does not have the shape {}", machine.name());
    if guest::is_guest() {
        // It starts after a second on the CPU, so what it moved would depend on the host's speed.
        guest::stop_balancing();
    }
    for test in tests {
        let started = Instant::now();
        let outcome = if guest::is_guest() { run_and_restore(test) } else { run(test) };
        let seconds = started.elapsed().as_secs_f64();
        let Outcome { failure, output } = outcome;
        let line =
            json!({"name": test.name, "failure": failure, "output": output, "seconds": seconds});
        println!("{line}");
    }
}

struct Outcome {
    failure: Option<String>,
    output: String,
}

fn run_and_restore(test: &Test) -> Outcome {
    guest::drain_per_cpu_pages();
    let kills_before = guest::oom_kills();
    let mut outcome = run(test);
    guest::restore();
    if guest::oom_kills() > kills_before && !test.expects_oom_kill {
        outcome.failure = Some("the kernel killed a process for lack of memory".into());
    }
    outcome
}

fn run(test: &Test) -> Outcome {
    let mut log = tempfile::tempfile().unwrap();
    let mut process = Command::new(env::current_exe().unwrap())
        .args([RUN_BODY, &test.name])
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log.try_clone().unwrap())
        .process_group(0)
        .spawn()
        .unwrap();
    let status = wait_at_most(test.timeout, &mut process);
    // Ends a hung test and any children it left. The group is usually gone already.
    let _ = killpg(Pid::from_raw(process.id() as i32), Signal::SIGKILL);
    process.wait().unwrap();

    let mut output = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut output)).unwrap();
    let failure = match status {
        Some(status) if status.success() => None,
        Some(status) => Some(format!("the test's process ended with {status}")),
        None => Some(format!("still running after {:?}", test.timeout)),
    };
    Outcome { failure, output: String::from_utf8_lossy(&output).into() }
}

fn wait_at_most(timeout: Duration, process: &mut process::Child) -> Option<ExitStatus> {
    let deadline = Instant::now() + timeout;
    loop {
        let status = process.try_wait().unwrap();
        if status.is_some() || Instant::now() >= deadline {
            return status;
        }
        sleep(Duration::from_millis(20));
    }
}
