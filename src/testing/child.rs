//! Reruns the current test in a child process, for tests that change the whole process or end it.
//!
//! Unit tests reach this as `crate::testing::child`. A test crate includes the file with
//! `#[path = ".../src/testing/child.rs"] mod child;`, so it may use nothing but `std`.
#![allow(dead_code, reason = "each test crate uses a part")]

use std::process::{Command, Output, Stdio};
use std::{env, thread};

const IS_CHILD: &str = "RERUN_IN_CHILD";

/// Runs `body` in a process in which no other test runs, and fails if it does.
#[track_caller]
pub fn alone(body: impl FnOnce()) {
    alone_with(|command| command, body);
}

/// As [`alone`]. `prepare` may set the child's variables and directory.
#[track_caller]
pub fn alone_with(prepare: impl FnOnce(&mut Command) -> &mut Command, body: impl FnOnce()) {
    let Some(Output { status, stdout, stderr }) = rerun(prepare, body) else { return };
    let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
    // The harness also succeeds when it finds no test of that name.
    assert!(status.success() && stdout.contains(" 1 passed"), "{status}\n{stdout}{stderr}");
}

/// In the parent, returns how the child ended and what it printed. In the child, runs `body` and
/// returns `None`. A child that hangs is killed, with all that it started.
///
/// Call it on the test's own thread, whose name is the test's.
pub fn rerun(
    prepare: impl FnOnce(&mut Command) -> &mut Command,
    body: impl FnOnce(),
) -> Option<Output> {
    if env::var_os(IS_CHILD).is_some() {
        body();
        return None;
    }
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "240"]).arg(env::current_exe().unwrap());
    command.args([
        "--exact",
        thread::current().name().unwrap(),
        "--include-ignored",
        "--nocapture",
    ]);
    Some(prepare(command.env(IS_CHILD, "1").stdin(Stdio::null())).output().unwrap())
}
