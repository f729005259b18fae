//! Every file descriptor is the program's, and its figures can be read all the same.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use super::succeed_on_both;
use crate::live_view::Observed;
use crate::support::{NUMAPOOL, Scratch, bounded, installed, succeed};

#[test]
fn a_program_and_its_child_find_the_descriptors_that_they_would_on_glibc() {
    let scratch = Scratch::new();
    let program = scratch.compile("host_heap.c", "heap", &[]);
    for (name, value) in [("NUMAPOOL_STAT", "on"), ("NUMAPOOL_LOG", "log.jsonl")] {
        let [glibcs, ours] =
            succeed_on_both(&scratch, &program, |it| it.arg("print_descriptors").env(name, value));
        assert_eq!(ours, glibcs, "with {name}");
    }
    assert!(scratch.path().join("log.jsonl").exists());
}

#[test]
fn a_script_may_use_any_number_up_to_its_limit() {
    let scratch = Scratch::new();
    let each = "for n in {3..12} $(seq $((limit - 30)) $((limit - 1))); do \
        eval \"exec $n>f; echo $n >&$n; exec $n>&-\"; read -r got <f; [ $got = $n ] || exit; done; echo ok";
    for limit in [40, 1024] {
        let script = format!("ulimit -n {limit} && limit={limit} exec bash -ec \"$0\"");
        let printed = succeed_on_both(&scratch, "bash", |it| it.args(["-c", &script, each]));
        assert_eq!(printed, ["ok\n", "ok\n"]);
    }
}

/// Yama would deny a sibling `/proc/PID/mem`, so the trace must not show it.
#[test]
fn a_sibling_of_the_same_user_reads_the_figures_without_the_right_to_trace() {
    let Some(strace) = installed("strace") else { return };
    let scratch = Scratch::new();
    // Root's tests run the two as nobody, who needs copies that it can reach.
    let own = fs::metadata(scratch.path()).unwrap().uid();
    let user = if own == 0 { 65534 } else { own };
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o755)).unwrap();
    let (library, numapool) = (scratch.path().join("copy.so"), scratch.path().join("numapool"));
    succeed(bounded("cp").arg(scratch.library()).arg(&library));
    succeed(bounded("cp").arg(NUMAPOOL).arg(&numapool));

    let observed = Observed::start(&scratch, |it| it.env("LD_PRELOAD", &library).uid(user));
    let mut stat = bounded(strace);
    stat.args(["-e", "trace=%file"]).arg(numapool).args(["stat", "--json"]);
    let output = stat.arg(observed.pid.to_string()).uid(user).output().unwrap();
    let calls = String::from_utf8(output.stderr).unwrap();
    assert!(calls.contains("/maps\"") && !calls.contains("/mem\""), "{calls}");
    let figures: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let nodes = figures["nodes"].as_array().unwrap();
    let peak: u64 = nodes.iter().map(|node| node["peak_bytes"].as_u64().unwrap()).sum();
    assert!(peak.abs_diff(12 << 20) <= 256 << 10, "{figures}");
}

#[test]
fn without_system_v_memory_the_figures_still_take_no_descriptor() {
    let Some(strace) = installed("strace") else { return };
    let scratch = Scratch::new();
    let program = scratch.compile("host_heap.c", "heap", &[]);
    let mut command = bounded(strace);
    command.args(["-f", "-o", "calls", "-e", "inject=shmget:error=ENOSYS", "-E"]);
    command.arg(format!("LD_PRELOAD={}", scratch.library().display())).current_dir(scratch.path());
    let ours = succeed(command.arg(&program).arg("print_descriptors"));
    assert_eq!(ours, succeed(bounded(&program).arg("print_descriptors")));
    let calls = fs::read_to_string(scratch.path().join("calls")).unwrap();
    assert_eq!(calls.matches("memfd_create(\"numapool-stats\"").count().min(2), 2, "{calls}");
}
