//! `numapool profile` finds the function whose pages are on the wrong node.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use numa_tests::Machine::TwoNodes;
use numa_tests::{HostFile, LIBRARY, MIB, NUMAPOOL, Test, c_program, sys};
use serde_json::Value;

const PROFILED: HostFile = HostFile::new("profiled", || {
    c_program("tests/whole_program/c/profiled.c", env!("CARGO_TARGET_TMPDIR"))
});

pub fn tests() -> Vec<Test> {
    let test = Test::guest_only(the_function_with_remote_memory_is_named, &[TwoNodes]);
    vec![test.with(NUMAPOOL).with(LIBRARY).with(PROFILED).timeout(Duration::from_secs(240))]
}

/// Returns once the program has allocated. It ends when the value is dropped.
fn start(flags: &[&str], case: &str) -> Child {
    let mut run = Command::new(NUMAPOOL.path());
    run.env("NUMAPOOL_LIBRARY", LIBRARY.path()).env("NUMAPOOL_PROFILE", "64K");
    run.arg("run").args(flags).arg(PROFILED.path()).arg(case);
    let mut program = run.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    program.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    program
}

fn profile(program: &Child, flags: &[&str]) -> String {
    let mut command = Command::new(NUMAPOOL.path());
    let output = command.args(["profile", &program.id().to_string()]).args(flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Each large site's function and node, and these figures in MiB.
fn sites(program: &Child, flag: &str, keys: &[&str]) -> Vec<String> {
    let document: Value = serde_json::from_str(&profile(program, &["--json", flag])).unwrap();
    let mib = |site: &Value, key: &str| (site[key].as_u64().unwrap() as usize + MIB / 2) / MIB;
    let large = document["sites"].as_array().unwrap().iter().filter(|it| mib(it, "live_bytes") > 0);
    let describe = |site: &Value| {
        let figures: Vec<_> = keys.iter().map(|key| mib(site, key)).collect();
        format!("{} on {}: {figures:?}", site["function"].as_str().unwrap(), site["node"])
    };
    large.map(describe).collect()
}

fn the_function_with_remote_memory_is_named() {
    let mut program = start(&[], "first_touch");
    assert_eq!(sites(&program, "--node=1", &["live_bytes"]), ["shared_array on 1: [8]"]);
    assert!(program.wait().unwrap().success());

    let mut program = start(&["--node", "0"], "two_nodes");
    let expected =
        ["strayed_table on 0: [8, 6]", "local_table on 0: [8, 0]", "chosen_table on 1: [4, 0]"];
    assert_eq!(sites(&program, "--remote", &["live_bytes", "remote_bytes"]), expected);

    // As in Docker.
    sys::deny_calls(&[libc::SYS_move_pages], libc::EPERM);
    let table = profile(&program, &["--remote"]);
    let functions: Vec<_> = table.split_whitespace().filter(|it| it.ends_with("_table")).collect();
    assert!(functions == ["strayed_table"] && table.contains("move_pages is denied"), "{table}");
    assert!(program.wait().unwrap().success());
}
