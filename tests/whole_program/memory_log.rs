//! The memory log, through the API and through `NUMAPOOL_LOG`.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use numapool::{Buffer, ErrorKind, MemoryLog, PoolConfig, ProcessState, Step, Tensor, WhenFull};
use serde_json::{Value, json};

use crate::child;
use crate::live_view::{MIB, Observed};
use crate::support::{Scratch, bounded, succeed, text, usable_node};

/// A process has one log, so each test of the API needs its own. `body` gets a path for it.
fn alone(body: impl FnOnce(&Path)) {
    let directory = tempfile::tempdir().unwrap();
    child::alone(|| body(&directory.path().join("log")));
}

/// A log into a named pipe, and the pipe's reading end.
fn log_to_pipe(path: &Path) -> (MemoryLog, fs::File) {
    succeed(bounded("mkfifo").arg(path));
    let _keeps_open = fs::File::options().read(true).write(true).open(path).unwrap();
    (MemoryLog::start(path).unwrap(), fs::File::open(path).unwrap())
}

fn lines(path: impl AsRef<Path>) -> Vec<Value> {
    let log = fs::read_to_string(path).unwrap();
    assert!(log.ends_with('\n') && !log.chars().any(|it| it.is_control() && it != '\n'));
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn large_allocations(lines: &[Value]) -> Vec<u64> {
    let sizes = lines.iter().filter(|it| it["event"] == "allocate").map(|it| it["bytes"].as_u64());
    sizes.map(|bytes| bytes.unwrap() / MIB).filter(|&mib| mib > 0).collect()
}

#[test]
fn every_kind_of_event_is_recorded_with_its_names_intact() {
    alone(|path| {
        const NAME: &str = "\"q\" \\ <b>\n\x1b\u{9b}é";
        let patience = WhenFull::Wait(Duration::from_millis(5));
        let config = PoolConfig::new().limit(4 << 20).when_full(patience);
        let state = ProcessState::with_config(config).unwrap();
        let pool = state.pool(usable_node()).unwrap();
        fs::write(path, "old contents").unwrap();
        let log = MemoryLog::start(path).unwrap();
        assert_eq!(MemoryLog::start(path).unwrap_err().kind(), ErrorKind::TooLate);

        let step = Step::begin(NAME);
        let outer = step.enter(NAME);
        let data = Buffer::<f32>::zeroed(pool, 3 << 18).unwrap();
        let tensor = Tensor::allocated(step, NAME, "f32", &[3, 1 << 18], &data);
        tensor.output_of(step, "copy", 2);
        let inner = Step::NETWORK_BUFFER.enter(&"é".repeat(200));
        Buffer::<u8>::zeroed(pool, 2 << 20).unwrap_err();
        drop(inner);
        MemoryLog::defer_free(data.as_ptr());
        let (id, address) = (tensor.id(), data.as_ptr().addr());
        drop((tensor, outer, data));
        pool.trim();
        assert_eq!(log.finish().unwrap(), 0);

        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
        let (lines, step, cut) = (lines(path), step.id(), "é".repeat(124));
        assert_eq!(lines[0]["version"], 1);
        let thread = fs::read_link("/proc/thread-self").unwrap();
        let mut ours =
            lines.iter().filter(|it| it["allocator"] == "registry" || it["event"] == "step");
        for expected in [
            json!({"event": "step", "step": step, "handle": NAME}),
            json!({"event": "grow", "node": usable_node().get()}),
            json!({"event": "allocate", "address": address, "bytes": 3 * MIB, "operation": NAME}),
            json!({"event": "tensor_allocate", "id": id, "kernel": NAME, "shape": [3, 1 << 18],
                   "element_type": "f32", "bytes": 3 * MIB, "step": step}),
            json!({"event": "tensor_output", "id": id, "kernel": "copy", "index": 2}),
            json!({"event": "failure", "cause": "limit", "limit_bytes": 4 * MIB, "operation": cut}),
            json!({"event": "wait", "bytes": 2 * MIB, "step": -4}),
            json!({"event": "free", "address": address, "deferred": true, "step": step}),
            json!({"event": "tensor_free", "id": id}),
            json!({"event": "free", "address": address, "deferred": null, "step": -6}),
            json!({"event": "release"}),
        ] {
            let found = ours.find(|it| it["event"] == expected["event"]).expect("a missing event");
            assert!(thread.ends_with(found["thread"].to_string()), "{found}");
            for (key, value) in expected.as_object().unwrap() {
                assert_eq!(&found[key], value, "{key} of {found}");
            }
        }
    });
}

#[test]
fn events_lie_as_far_apart_as_on_the_monotonic_clock() {
    alone(|path| {
        const SLACK: Duration = Duration::from_micros(500);
        let log = MemoryLog::start(path).unwrap();
        let [first, second] = [(); 2].map(|()| {
            thread::sleep(Duration::from_millis(50));
            (Instant::now(), Step::begin("timed"), Instant::now())
        });
        log.finish().unwrap();

        let lines = lines(path);
        let [earlier, later] = [first.1, second.1].map(|step| {
            let line = lines.iter().find(|it| it["event"] == "step" && it["step"] == step.id());
            Duration::from_nanos(line.unwrap()["ns"].as_u64().unwrap())
        });
        let expected = second.0 - first.2 - SLACK..second.2 - first.0 + SLACK;
        assert!(expected.contains(&(later - earlier)), "{earlier:?} to {later:?}, {expected:?}");
    });
}

/// More events than the ring holds, with blocks that pass between threads, in two logs.
#[test]
fn no_event_is_lost_and_no_address_is_in_use_twice() {
    alone(|path| {
        for blocks in [40_000, 100] {
            let log = MemoryLog::start(path).unwrap();
            let (sender, receiver) = std::sync::mpsc::sync_channel(64);
            thread::scope(|scope| {
                for sender in [sender.clone(), sender] {
                    scope.spawn(move || {
                        for _ in 0..blocks {
                            let guard = Step::PROTO_BUFFER.enter("make");
                            let block = Box::new([0_u8; 48]);
                            drop(guard);
                            sender.send(block).unwrap();
                        }
                    });
                }
                receiver.iter().for_each(drop);
            });
            assert_eq!(log.finish().unwrap(), 0);
            let (mut live, mut made) = (HashMap::new(), 0);
            for line in lines(path) {
                let (address, is_ours) = (line["address"].as_u64(), line["step"] == -5);
                if line["event"] == "allocate" {
                    assert_eq!(live.insert(address, is_ours), None, "{line}");
                    made += usize::from(is_ours);
                } else if line["event"] == "free" {
                    live.remove(&address);
                }
            }
            assert_eq!((made, live.values().filter(|&&is_ours| is_ours).count()), (2 * blocks, 0));
        }
    });
}

#[test]
fn a_stuck_file_costs_events_and_the_log_says_how_many() {
    alone(|path| {
        let (log, pipe) = log_to_pipe(path);
        const STEPS: u64 = 200_000;
        (0..STEPS).for_each(|_| _ = Step::begin("s"));
        let reader = thread::spawn(|| std::io::read_to_string(pipe).unwrap());
        let dropped = log.finish().unwrap();
        let log = reader.join().unwrap();
        let written = log.matches(r#""event":"step""#).count() as u64;
        assert!(written < STEPS && dropped >= STEPS - written, "{written} and {dropped}");
        assert!(log.ends_with(&format!("\"dropped\":{dropped}}}\n")));
    });
}

#[test]
fn exit_waits_for_a_finish_that_another_thread_has_begun() {
    const STEPS: usize = 20_000;
    let exit_while_finishing = || {
        let directory = tempfile::tempdir().unwrap();
        let (log, pipe) = log_to_pipe(&directory.path().join("log"));
        drop(directory);
        (0..STEPS).for_each(|_| _ = Step::begin("s"));
        thread::spawn(|| log.finish());
        while MemoryLog::is_on() {
            thread::yield_now();
        }
        let _reader = bounded("sh").args(["-c", "sleep 0.2; exec cat"]).stdin(pipe).spawn();
        std::process::exit(0);
    };
    let output = child::rerun(|it| it, exit_while_finishing).unwrap();
    let printed = text(&output.stdout);
    assert!(output.status.success(), "{}", text(&output.stderr));
    assert_eq!(printed.matches(r#""event":"step""#).count(), STEPS);
    assert!(printed.contains(r#""event":"end""#));
}

#[test]
fn the_variable_starts_a_log_under_the_global_allocator() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    succeed(bounded(env::current_exe().unwrap()).arg("--list").env("NUMAPOOL_LOG", &path));
    let lines = lines(path);
    assert!(lines.iter().any(|it| it["event"] == "allocate" && it["allocator"] == "global"));
    assert_eq!(lines.last().unwrap()["event"], "end");
}

#[test]
fn a_forked_child_leaves_the_log_alone() {
    let scratch = Scratch::new();
    Observed::start(&scratch, |it| it.arg("fork").env("NUMAPOOL_LOG", "log")).finish();
    let lines = lines(scratch.path().join("log"));
    assert_eq!(large_allocations(&lines), [4, 8, 1]);
    assert_eq!(lines.iter().position(|it| it["event"] == "end"), Some(lines.len() - 1));
}

#[test]
fn a_forked_child_keeps_the_programs_descriptors_of_the_logs_file() {
    let scratch = Scratch::new();
    Observed::start(&scratch, |it| it.args(["share", "log"]).env("NUMAPOOL_LOG", "log")).finish();
}

#[test]
fn a_reused_descriptor_is_not_written_to() {
    let scratch = Scratch::new();
    Observed::start(&scratch, |it| it.args(["reuse", "own"]).env("NUMAPOOL_LOG", "log")).finish();
    assert_eq!(fs::read(scratch.path().join("own")).unwrap(), b"");
    assert_eq!(large_allocations(&lines(scratch.path().join("log"))), [4, 8, 10]);
}

#[test]
fn the_variable_never_replaces_a_file() {
    let scratch = Scratch::new();
    fs::write(scratch.path().join("log"), "precious").unwrap();
    let observed = Observed::start(&scratch, |it| it.env("NUMAPOOL_LOG", "log"));
    let beside = scratch.path().join(format!("log.{}", observed.pid));
    observed.finish();
    assert_eq!(fs::read(scratch.path().join("log")).unwrap(), b"precious");
    assert_eq!(large_allocations(&lines(beside)), [4, 8]);
}

#[test]
fn a_file_that_cannot_grow_harms_neither_the_program_nor_the_log() {
    let scratch = Scratch::new();
    let script = "ulimit -f 4; NUMAPOOL_LOG=$1 LD_PRELOAD=$0 exec find /usr/include -name stdio.h";
    for log in ["log", "/dev/full", "missing/log"] {
        let mut command = bounded("sh");
        command.args(["-c", script]).arg(scratch.library()).arg(log).current_dir(scratch.path());
        let output = command.output().unwrap();
        assert!(output.status.success() && text(&output.stdout).contains("stdio.h"), "{output:?}");
    }
    let lines = lines(scratch.path().join("log"));
    assert!(lines.len() > 5 && lines[0]["dropped"].as_u64().unwrap() > 0, "{}", lines[0]);
}

/// As with Ctrl-Z and `fg`, while a thread waits at a full ring.
#[test]
fn a_stopped_process_loses_no_events() {
    alone(|path| {
        let (log, pipe) = log_to_pipe(path);
        // This thread first sleeps when the ring is full.
        let producer = fs::read_link("/proc/thread-self").unwrap();
        let script = "until grep -q '^State:.S' /proc/$1/status; do :; done
            kill -STOP $0; sleep 2.5; kill -CONT $0; sleep 0.1; exec cat >/dev/null";
        let mut stopper = bounded("sh");
        stopper.args(["-c", script]).arg(std::process::id().to_string()).arg(producer);
        let mut stopper = stopper.stdin(pipe).spawn().unwrap();
        (0..200_000).for_each(|_| _ = Step::begin("s"));
        assert_eq!(log.finish().unwrap(), 0);
        assert!(stopper.wait().unwrap().success());
    });
}

#[test]
fn the_program_and_the_writer_share_no_descriptors() {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split('.').take(2).flat_map(str::parse).collect();
    if version < vec![5, 9] {
        return;
    }
    alone(|path| {
        let log = MemoryLog::start(path).unwrap();
        let path = path.canonicalize().unwrap();
        let entries = |it: &Path| fs::read_dir(it).unwrap().map(|entry| entry.unwrap().path());
        let files =
            |task: &Path| -> Vec<_> { entries(&task.join("fd")).flat_map(fs::read_link).collect() };
        let writer = entries(Path::new("/proc/self/task"))
            .find(|task| fs::read(task.join("comm")).unwrap() == b"numapool-log\n");
        assert!(!files(Path::new("/proc/self")).contains(&path));
        assert_eq!(files(&writer.unwrap()), [path]);
        assert_eq!(log.finish().unwrap(), 0);
    });
}

#[test]
fn the_writer_has_room_in_a_program_with_much_thread_local_storage() {
    let scratch = Scratch::new();
    let (program, log) =
        (scratch.compile("large_tls.c", "large_tls", &[]), scratch.path().join("log"));
    succeed(scratch.preloaded(program).env("NUMAPOOL_LOG", &log));
    assert_eq!(large_allocations(&lines(log)), [2]);
}

#[test]
fn a_warning_to_a_closed_pipe_does_not_kill_the_program() {
    let scratch = Scratch::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = scratch.preloaded(scratch.compile("large_tls.c", "large_tls", &[]));
    let status = command.env("NUMAPOOL_POLICY", "misspelt").stderr(writer).status().unwrap();
    assert!(status.success(), "{status}");
}
