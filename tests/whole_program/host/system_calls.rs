//! The system calls that the preload makes are those in the table of `docs/host.md`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;

use super::{both, succeed_on_both};
use crate::support::{ROOT, Scratch, bounded, installed, succeed};

type Calls = BTreeSet<String>;

/// The calls in the rows of the table whose first cell is one of `rows`, or with none in all.
fn documented(rows: &[&str]) -> Calls {
    let page = fs::read_to_string(format!("{ROOT}/docs/host.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| When | Calls |"));
    let cells = table.take_while(|line| line.starts_with('|')).filter_map(|line| {
        let mut cells = line.split('|').skip(1).map(str::trim);
        cells.next().filter(|when| rows.is_empty() || rows.contains(when)).and(cells.next())
    });
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

/// The calls that the workload makes from the library's code, and from anywhere else.
fn trace(scratch: &Scratch, variables: &[&str]) -> (Calls, Calls) {
    let mut strace = bounded("strace");
    strace.current_dir(scratch.path()).args(["-f", "-i", "-o", "calls"]);
    strace.args(variables.iter().flat_map(|variable| ["-E", variable]));
    let code = succeed(strace.args(["./workload", "traced"]));
    let number = |digits| u64::from_str_radix(digits, 16).ok();
    let code = code.trim().split_once('-').and_then(|(from, to)| Some(number(from)?..number(to)?));
    let (mut ours, mut others) = (Calls::new(), Calls::new());
    let calls = fs::read_to_string(scratch.path().join("calls")).unwrap();
    for line in calls.lines() {
        let Some((address, rest)) = line.split_once('[').and_then(|it| it.1.split_once("] "))
        else {
            continue;
        };
        if let Some((name, _)) = rest.split_once('(').filter(|(name, _)| !name.contains(' ')) {
            let is_ours =
                number(address).zip(code.as_ref()).is_some_and(|(at, it)| it.contains(&at));
            if is_ours { &mut ours } else { &mut others }.insert(name.to_owned());
        }
    }
    (ours, others)
}

#[track_caller]
fn assert_calls_are_in(rows: &[&str], variables: &[&str]) -> Option<Calls> {
    installed("strace")?;
    let scratch = Scratch::new();
    scratch.compile("host_workload.c", "workload", &[]);
    let (_, mut controls) = trace(&scratch, &["IS_CONTROL=1"]);
    let preload = format!("LD_PRELOAD={}", scratch.library().display());
    let (ours, others) = trace(&scratch, &[&[preload.as_str()], variables].concat());
    assert_eq!(&ours - &documented(rows), Calls::new(), "calls that the table lacks");
    // Whether a thread has to wait for another is a matter of timing.
    controls.insert("futex".into());
    assert_eq!(&others - &controls, Calls::new(), "calls made through libc");
    assert!(ours.contains("mmap") && ours.contains("madvise"), "{ours:?}");
    Some(ours)
}

#[test]
fn the_preload_makes_only_the_documented_calls() {
    for policy in ["NUMAPOOL_POLICY=preferred", "NUMAPOOL_POLICY=strict"] {
        assert_calls_are_in(&["Always", "By default"], &[policy]);
    }
}

#[test]
fn with_minimal_calls_it_makes_only_glibcs_from_the_very_start() {
    assert_calls_are_in(&["Always"], &["NUMAPOOL_SYSCALLS=minimal"]);
}

#[test]
fn every_call_in_the_source_is_in_the_table_and_no_other() {
    let mut named = Calls::new();
    for file in fs::read_dir(format!("{ROOT}/src/os")).unwrap() {
        let source = fs::read_to_string(file.unwrap().path()).unwrap_or_default();
        let name = |rest: &str| {
            rest.split(|it: char| !it.is_alphanumeric() && it != '_').next().map(str::to_lowercase)
        };
        named.extend(source.split("SYS_").skip(1).filter_map(name));
    }
    assert_eq!(named, documented(&[]));
}

#[test]
fn with_minimal_calls_a_program_may_confine_itself_as_it_does_on_glibc() {
    let scratch = Scratch::new();
    let program = scratch.compile("host_workload.c", "workload", &[]);
    succeed_on_both(&scratch, &program, |it| {
        it.arg("confined").env("NUMAPOOL_SYSCALLS", "minimal")
    });
    // The filter does bite.
    let [_, mut by_default] = both(&scratch, &program);
    assert_eq!(by_default.arg("confined").output().unwrap().status.signal(), Some(libc::SIGSYS));
}
