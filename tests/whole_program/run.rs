//! `numapool run`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use numapool::{ByteSize, Topology};

use crate::support::{LIBRARY, NUMAPOOL, Running, Scratch, succeed, text, usable_node};

/// Without a summary `run` becomes the program; with one it stays as the parent.
const BOTH_WAYS: [&[&str]; 2] = [&[], &["--summary"]];

fn run(options: &[&str], program: &[&str]) -> Command {
    let mut command = Command::new(NUMAPOOL);
    command.arg("run").args(options).arg("--").args(program).env("NUMAPOOL_LIBRARY", &*LIBRARY);
    command
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, words: &str) {
    let Output { status: found, stderr, .. } = command.output().unwrap();
    assert!(
        found.code() == Some(status) && text(&stderr).contains(words),
        "{found}: {}",
        text(&stderr)
    );
}

/// Through `cp`: a file that this process had open for writing could be busy in another test's fork.
fn copy(from: impl AsRef<Path>, to: &Path) {
    succeed(Command::new("cp").arg(from.as_ref()).arg(to));
}

#[test]
fn arguments_and_the_ending_are_passed_on() {
    for options in BOTH_WAYS {
        let echoed =
            succeed(&mut run(options, &["printf", "%s|", "--summary", "a b", "", "$HOME"]));
        assert_eq!(echoed, "--summary|a b||$HOME|");
        let ending = |script| run(options, &["sh", "-c", script]).output().unwrap().status;
        assert_eq!(ending("exit 42").code(), Some(42));
        assert_eq!(ending("kill -TERM $$").signal(), Some(libc::SIGTERM));
        assert_eq!(ending("kill -PIPE $$").signal(), Some(libc::SIGPIPE));
        assert_eq!(ending("kill -40 $$").signal(), Some(40));
    }
}

#[test]
fn signals_reach_the_program() {
    let script = "trap 'echo usr1' USR1; trap 'exit 7' TERM; echo ready
        for tick in $(seq 1200); do sleep 0.05; done";
    for options in BOTH_WAYS {
        let mut command = run(options, &["sh", "-c", script]);
        let mut child =
            Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let mut lines = BufReader::new(child.0.stdout.take().unwrap()).lines();
        for (line, signal) in [("ready", Signal::SIGUSR1), ("usr1", Signal::SIGTERM)] {
            assert_eq!(lines.next().unwrap().unwrap(), line);
            kill(Pid::from_raw(child.0.id() as i32), signal).unwrap();
        }
        assert_eq!(child.0.wait().unwrap().code(), Some(7));
    }
}

#[test]
fn the_program_inherits_no_signal_mask_or_descriptor() {
    let program = ["sh", "-c", "ls /proc/self/fd; exec grep SigBlk /proc/self/status"];
    let plain = succeed(Command::new(program[0]).args(&program[1..]));
    for options in BOTH_WAYS {
        assert_eq!(succeed(run(options, &program).env("NUMAPOOL_STAT", "off")), plain);
        assert_eq!(succeed(&mut run(options, &program)), plain);
    }
}

#[test]
fn failures_to_start_have_the_shells_statuses() {
    for options in BOTH_WAYS {
        assert_fails(&mut run(options, &["no-such-program"]), 127, "no-such-program");
        assert_fails(&mut run(options, &["/dev/null"]), 126, "must be an executable file");
    }
    assert_fails(&mut run(&[], &[]), 2, "<CMD>");
    assert_fails(&mut run(&["--node", ""], &["true"]), 2, "at least one node");
    assert_fails(&mut run(&["--node", "x"], &["true"]), 2, "not a node list");
    let with_unknown = format!("{},999", usable_node());
    assert_fails(&mut run(&["--node", &with_unknown], &["true"]), 1, "node 999 does not exist");
}

#[test]
fn the_program_is_pinned() {
    let node = usable_node();
    let status = succeed(&mut run(&["--node", &node.to_string()], &["cat", "/proc/self/status"]));
    let cpus = Topology::detect().unwrap().node(node).unwrap().allowed_cpus().clone();
    assert!(status.contains(&format!("Cpus_allowed_list:\t{cpus}\n")), "{status}");
}

/// Left to itself, hwloc visits every CPU. `scripts/test install` tries an old release too.
#[cfg(feature = "hwloc")]
#[test]
fn asking_hwloc_moves_no_thread() {
    let Some(strace) = crate::support::installed("strace") else { return };
    let mut command = Command::new(strace);
    command.args(["-f", "-e", "sched_setaffinity", NUMAPOOL, "topology", "--json"]);
    let trace = text(&command.env("HWLOC_COMPONENTS_VERBOSE", "1").output().unwrap().stderr);
    assert!(trace.contains("enabled discovery components"), "{trace}");
    assert!(!trace.contains("sched_setaffinity"), "{trace}");
}

#[test]
fn the_library_is_found_near_the_command_under_any_path() {
    let scratch = Scratch::new();
    let prefix = scratch.directory("odd name:with $LIB");
    let command = scratch.directory("odd name:with $LIB/bin").join("numapool");
    copy(NUMAPOOL, &command);
    let mut run = Command::new(command);
    // A grandchild in another directory, which has to find the library by itself.
    run.args(["run", "sh", "-c", "cd / && cat /proc/self/maps; true"]);
    run.env_remove("NUMAPOOL_LIBRARY").env("TMPDIR", scratch.directory("tmp"));
    assert_fails(&mut run, 1, "scripts/build-preload");
    for place in ["preload", "lib", "bin"] {
        let library = prefix.join(place).join("libnumapool.so");
        fs::create_dir_all(prefix.join(place)).unwrap();
        copy(&*LIBRARY, &library);
        assert!(succeed(&mut run).contains(library.to_str().unwrap()), "{place}");
    }

    let links = fs::read_dir(scratch.directory("tmp")).unwrap().next().unwrap().unwrap().path();
    fs::set_permissions(links, fs::Permissions::from_mode(0o777)).unwrap();
    assert_fails(&mut run, 1, "others can write there");
}

#[test]
fn a_wrong_library_is_refused() {
    for wrong in ["/no/such/file", "/etc/passwd", "/", NUMAPOOL] {
        assert_fails(run(&[], &["true"]).env("NUMAPOOL_LIBRARY", wrong), 1, "NUMAPOOL_LIBRARY");
    }
}

#[test]
fn other_preloads_are_kept_and_the_library_is_listed_once() {
    let mut nested = run(&[], &[NUMAPOOL, "run", "printenv", "LD_PRELOAD"]);
    let list = succeed(nested.env("LD_PRELOAD", "libm.so.6 libdl.so.2"));
    let (first, rest) = list.split_once(':').unwrap();
    assert!(first.ends_with("libnumapool.so") && rest == "libm.so.6:libdl.so.2\n", "{list}");
}

#[test]
fn a_mistaken_variable_is_named_once_for_all_processes() {
    let mut command = run(&[], &["sh", "-c", "ls / | sort | wc -l; printenv NUMAPOOL_POLICY"]);
    let output =
        command.env("NUMAPOOL_POLCY", "x").env("NUMAPOOL_POLICY", "bind").output().unwrap();
    let complaints = text(&output.stderr);
    assert!(
        complaints.lines().count() == 1 && complaints.contains("NUMAPOOL_POLCY"),
        "{complaints}"
    );
    assert!(text(&output.stdout).ends_with("\nbind\n"));
}

#[test]
fn the_summary_appears_once_however_the_program_ends() {
    let scratch = Scratch::new();
    let program = scratch.compile("endings.c", "endings", &[]);
    let (program, node) = (program.to_str().unwrap(), usable_node().to_string());
    let endings = ["returning", "closing_stderr", "exiting_at_once", "being_killed"];
    let family = vec!["sh", "-c", r#""$0" returning; "$0" returning; ls /"#, program];
    for program in endings.map(|ending| vec![program, ending]).into_iter().chain([family]) {
        let summary =
            text(&run(&["--summary", "--node", &node], &program).output().unwrap().stderr);
        assert_eq!(summary.lines().count(), 1, "{program:?}: {summary}");
        let figures =
            summary.strip_prefix(&format!("numapool: node {node}: peak ")).expect(&summary);
        let peak: ByteSize = figures.split_once(" live").unwrap().0.parse().unwrap();
        assert_eq!(peak.get() >> 20, 24, "{program:?}: {summary}");
    }
}

#[test]
fn the_library_writes_to_no_file_but_a_summary() {
    let scratch = Scratch::new();
    let (path, contents) = (scratch.path().join("other"), vec![0; 16 + 1025 * 16]);
    fs::write(&path, &contents).unwrap();
    succeed(scratch.preloaded("ls").env("NUMAPOOL_SUMMARY_FILE", &path));
    assert!(fs::read(path).unwrap() == contents);
}

#[test]
fn programs_that_cannot_be_preloaded_run_with_a_warning() {
    let scratch = Scratch::new();
    let program = scratch.compile("endings.c", "endings", &["-static"]);
    let mut command = run(&["--summary"], &[program.to_str().unwrap(), "returning"]);
    assert_fails(&mut command, 0, "is statically linked");
    assert_fails(&mut command, 0, "no peaks to show");

    // Only root can give a file away.
    let program = scratch.compile("endings.c", "endings", &[]);
    if chown(&program, Some(program.metadata().unwrap().uid() + 1), None).is_ok() {
        fs::set_permissions(&program, fs::Permissions::from_mode(0o4755)).unwrap();
        assert_fails(&mut command, 0, "is set-uid");
    }
}
