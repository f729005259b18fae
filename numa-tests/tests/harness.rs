//! Shows that the harness can fail: a suite of specimens must get exactly the expected verdicts.

use std::process::{Command, ExitCode, Output};
use std::time::Duration;
use std::{env, fs, thread};

use libtest_mimic::{Arguments, Completion, Trial};
use numa_tests::Machine::TwoNodes;
use numa_tests::{Child, MIB, Test, guest, nodes, pages, sys};

const NUMA_GUEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/numa-guest");
const ARM_RUNNER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/lib/arm-runner");
const SPECIMENS: &str = "NUMA_TESTS_SPECIMENS";
const OVERCOMMIT: &str = "/proc/sys/vm/overcommit_memory";

fn main() -> ExitCode {
    let is_runner = env::args().nth(1).is_some_and(|first| first.starts_with("--run-"));
    if is_runner || env::var_os(SPECIMENS).is_some() {
        return numa_tests::main(specimens());
    }
    let trials = vec![
        with_guests("each_kind_of_failure_is_reported", each_kind_of_failure_is_reported),
        with_guests("a_host_with_two_nodes_needs_no_guest", a_host_with_two_nodes_needs_no_guest),
        with_guests("arguments_output_and_status_pass", arguments_output_and_status_pass),
        with_guests("a_hung_guest_is_stopped", a_hung_guest_is_stopped),
        Trial::test("without_guests_a_test_says_so_and_fails_in_ci", || {
            without_guests_a_test_says_so_and_fails_in_ci();
            Ok(())
        }),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn with_guests(name: &str, body: fn()) -> Trial {
    Trial::ignorable_test(name, move || {
        if let Some(reason) = numa_tests::why_no_guests() {
            return numa_tests::cannot_run(reason);
        }
        body();
        Ok(Completion::Completed)
    })
}

fn specimens() -> Vec<Test> {
    let local = || {
        let (_, node) = nodes::two_with_cpus_and_memory();
        sys::move_to_node(node);
        pages::assert_on(node, &vec![1_u8; MIB]);
    };
    let misplaced = || {
        sys::move_to_node(0);
        pages::assert_on(1, &vec![1_u8; MIB]);
    };
    // What numapool exists to prevent. It also shows that the guest's node 1 can be overfilled.
    let child_overfills = || {
        let _unnoticed = Child::run(|| {
            sys::bind_memory_to(1);
            std::hint::black_box(vec![1_u8; 400 * MIB]);
        });
    };
    let hangs_after_a_change = || {
        guest::set(OVERCOMMIT, "1");
        thread::sleep(Duration::MAX);
    };
    let change_is_undone = || assert_eq!(fs::read_to_string(OVERCOMMIT).unwrap(), "0\n");
    let powers_off = || {
        Command::new("poweroff").arg("-f").status().unwrap();
    };
    let in_guest = |name, body: fn()| Test::guest_only(body, &[TwoNodes]).named(name);
    vec![
        Test::harmless(local, &[TwoNodes]).named("local"),
        in_guest("misplaced", misplaced),
        in_guest("child_overfills", child_overfills),
        in_guest("hangs", hangs_after_a_change).timeout(Duration::from_secs(2)),
        in_guest("change_is_undone", change_is_undone),
        in_guest("powers_off", powers_off),
    ]
}

fn specimen_suite() -> Command {
    // The host needs an emulator to start a program that was built for Arm.
    let runner = if env::var_os("NUMA_GUEST_ARM").is_some() { ARM_RUNNER } else { "env" };
    let mut command = Command::new(runner);
    command.arg(env::current_exe().unwrap()).env("CARGO_PKG_NAME", env!("CARGO_PKG_NAME"));
    command.env(SPECIMENS, "1").env_remove("RUST_BACKTRACE");
    command
}

#[track_caller]
fn assert_ends(output: &Output, code: i32, phrases: &[&str]) {
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    for phrase in phrases {
        assert!(stdout.contains(phrase), "{phrase:?} is not in:\n{stdout}");
    }
}

fn each_kind_of_failure_is_reported() {
    let verdicts = [
        "wanted 100% of the pages on node 1",
        "the kernel killed a process for lack of memory",
        "still running after 2s",
        "its machine stopped early",
        "\n2 passed, 4 failed\n",
    ];
    assert_ends(&specimen_suite().output().unwrap(), 101, &verdicts);
}

/// A guest stands in for the host: it has two nodes and no QEMU.
fn a_host_with_two_nodes_needs_no_guest() {
    let mut command = Command::new(NUMA_GUEST);
    command.args(["--env", &format!("{SPECIMENS}=1"), "two-nodes"]);
    let output = command.arg(env::current_exe().unwrap()).output().unwrap();
    assert_ends(&output, 0, &["\n1 passed, 0 failed, 5 could not run\n"]);
}

fn without_guests_a_test_says_so_and_fails_in_ci() {
    let mut suite = specimen_suite();
    suite.arg("misplaced").env("NUMA_GUEST_KERNEL", "/no/such/kernel");
    let output = suite.env_remove("CI").output().unwrap();
    assert_ends(&output, 0, &["needs a guest", "\n0 passed, 0 failed, 1 could not run\n"]);
    let output = suite.env("CI", "true").output().unwrap();
    assert_ends(&output, 101, &["needs a guest", "\n0 passed, 1 failed\n"]);
}

fn arguments_output_and_status_pass() {
    let awkward = "it's \"$(id)\" `id` & * \\ é,\n\r";
    let script = r#"printf '[%s]' "$@" "$TEXT"; printf aside >&2; exit 7"#;
    let mut command = Command::new(NUMA_GUEST);
    command.args(["--env", &format!("TEXT={awkward}"), "two-nodes"]);
    let output = command.args(["sh", "-c", script, "sh", awkward, ""]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), format!("[{awkward}][][{awkward}]"));
    assert_eq!(String::from_utf8_lossy(&output.stderr), "aside");
    assert_eq!(output.status.code(), Some(7));
}

fn a_hung_guest_is_stopped() {
    let arguments = ["--timeout", "1", "two-nodes", "sleep", "1000"];
    assert_ends(&Command::new(NUMA_GUEST).args(arguments).output().unwrap(), 124, &[]);
}
