//! Shared replicas between real processes. Their nodes are tested in `numa-tests`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, panic, process, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use numapool::{
    Cause, Error, ErrorKind, NodePool, ProcessState, SharedReplicas, SharedReplicasBuilder,
};

use crate::support::{MIB, assert_error, open, some_node, steady, wait_until};

const LEN: usize = MIB;

/// Other runs of these tests may be under way.
fn unique(name: &str) -> String {
    format!("{name} of test {}", process::id())
}

fn on_one_node(state: &ProcessState) -> SharedReplicasBuilder<'_> {
    SharedReplicasBuilder::new(state).node(some_node())
}

/// The replica of that name, which is all `byte` if this call fills it.
fn ask(builder: &SharedReplicasBuilder<'_>, name: &str, byte: u8) -> SharedReplicas<u8> {
    let fill = |bytes: &mut [u8]| {
        bytes.fill(byte);
        Ok(())
    };
    builder.named(name, LEN, fill).unwrap()
}

fn byte_of(replicas: &SharedReplicas<u8>) -> u8 {
    let bytes = replicas.local();
    assert!(bytes.iter().all(|&byte| byte == bytes[0]), "a half-filled copy");
    bytes[0]
}

/// The links to the copies of that name which a process has open.
fn open_copies(pid: u32, name: &str) -> Vec<std::path::PathBuf> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten().map(|it| it.path());
    let is_copy = |target: &str| target.contains("numapool-replica") && target.contains(name);
    links.filter(|it| fs::read_link(it).is_ok_and(|it| is_copy(&it.to_string_lossy()))).collect()
}

/// Another process, which asks for a replica. If it is to fill it, it writes half, says `filling`
/// and waits for a line. It then says which byte it sees, and keeps the replica until it is killed.
struct Worker(Child, io::Lines<BufReader<ChildStdout>>);

#[test]
#[ignore = "the body of a `Worker`"]
fn worker() {
    let (Ok(name), Ok(byte)) = (env::var("REPLICA_NAME"), env::var("REPLICA_BYTE")) else { return };
    let (state, byte) = (ProcessState::new().unwrap(), byte.parse().unwrap());
    let wait = || io::stdin().read_line(&mut String::new()).map(drop);
    let fill = |bytes: &mut [u8]| {
        bytes[..LEN / 2].fill(byte);
        println!("worker: filling");
        wait().map(|()| bytes[LEN / 2..].fill(byte))
    };
    let replicas = on_one_node(&state).named(&name, LEN, fill).unwrap();
    println!("worker: sees {}", byte_of(&replicas));
    wait().unwrap();
}

impl Worker {
    fn start(name: &str, byte: u8) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "shared::worker", "--ignored", "--nocapture"]);
        command.env("REPLICA_NAME", name).env("REPLICA_BYTE", byte.to_string());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    fn filling(name: &str, byte: u8) -> Self {
        let mut worker = Self::start(name, byte);
        assert_eq!(worker.says(), "filling");
        worker
    }

    fn says(&mut self) -> String {
        let said = |line: io::Result<String>| Some(line.ok()?.split_once("worker: ")?.1.to_owned());
        self.1.find_map(said).expect("the worker ended")
    }

    fn go_on(&mut self) {
        writeln!(self.0.stdin.as_ref().unwrap()).unwrap();
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn of_sixteen_processes_one_fills_and_the_last_to_be_killed_takes_the_copy_along() {
    let name = unique("crowd");
    let join = |mut worker: Worker| {
        let mut said = worker.says();
        let has_filled = said == "filling";
        if has_filled {
            worker.go_on();
            said = worker.says();
        }
        (worker, has_filled, said)
    };
    let started = (1..=16).map(|byte| Worker::start(&name, byte));
    let threads: Vec<_> = started.map(|worker| thread::spawn(move || join(worker))).collect();
    let mut workers: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    let fillers: Vec<_> = (1..).zip(&workers).filter(|(_, it)| it.1).map(|it| it.0).collect();
    let [filler] = fillers[..] else { panic!("{fillers:?} filled") };
    let inode = |it: &Worker| fs::metadata(&open_copies(it.0.id(), &name)[0]).unwrap().ino();
    for (worker, _, said) in &workers {
        assert_eq!((said, inode(worker)), (&format!("sees {filler}"), inode(&workers[0].0)));
    }

    // One that only attached is enough to pass the copy on.
    workers.retain(|worker| !worker.1);
    workers.truncate(1);
    let (state, _) = open(steady());
    assert_eq!(byte_of(&ask(&on_one_node(&state), &name, 99)), filler);
    drop(workers);
    // A child of another test may have our files for a moment, between its fork and its exec.
    wait_until(|| byte_of(&ask(&on_one_node(&state), &name, 99)) == 99);
}

#[test]
fn of_many_threads_one_fills() {
    let (state, _) = open(steady());
    let builder = on_one_node(&state);
    for name in (0..10).map(|round| unique(&format!("threads {round}"))) {
        let all: Vec<_> = thread::scope(|scope| {
            let threads = [(); 8].map(|()| scope.spawn(|| ask(&builder, &name, 1)));
            threads.map(|thread| thread.join().unwrap()).into()
        });
        assert_eq!(all.iter().map(|it| it.filled_nodes().len()).sum::<usize>(), 1);
    }
}

#[test]
fn a_waiter_takes_over_from_a_filler_that_is_killed_or_stopped() {
    let (state, _) = open(steady());
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let name = unique(signal.as_str());
        let (filler, looks) = (Worker::filling(&name, 1), AtomicUsize::new(0));
        let while_waiting = || {
            if looks.fetch_add(1, Relaxed) == 3 {
                filler.signal(signal);
            }
            false
        };
        assert_eq!(byte_of(&ask(&on_one_node(&state).cancel_if(&while_waiting), &name, 2)), 2);
        assert!(looks.into_inner() > 3, "it did not wait");
    }
}

#[test]
fn waiting_and_filling_can_be_cancelled() {
    let ((state, pool), name) = (open(steady()), unique("cancelled"));
    let impatient = on_one_node(&state).cancel_if(&|| true);
    let mut filler = Worker::filling(&name, 1);
    for len in [LEN, 20 * MIB] {
        let outcome = impatient.named::<u8>(&name, len, |_| panic!("it went on"));
        assert_error(outcome, ErrorKind::Cancelled, "cancelled");
    }
    assert_eq!((pool.stats().held_bytes(), open_copies(process::id(), &name)), (0, vec![]));
    filler.go_on();
    assert_eq!(byte_of(&ask(&on_one_node(&state), &name, 2)), 1);
}

#[test]
fn a_filling_that_fails_or_panics_leaves_nothing() {
    let ((state, pool), name) = (open(steady()), unique("failing"));
    let builder = on_one_node(&state);
    let failed = builder.named::<u8>(&name, LEN, |_| Err(io::Error::other("no network")));
    assert_error(failed, ErrorKind::System, "no network");
    let panicking = || builder.named::<u8>(&name, LEN, |_| panic::resume_unwind(Box::new(())));
    assert!(panic::catch_unwind(panic::AssertUnwindSafe(panicking)).is_err());
    let again =
        |_: &mut [u8]| builder.named::<u8>(&name, LEN, |_| Ok(())).map_err(io::Error::other);
    assert_error(builder.named(&name, LEN, |it| again(it).map(drop)), ErrorKind::System, "same");
    assert_eq!(pool.stats().held_bytes(), 0);
    assert_eq!(byte_of(&ask(&builder, &name, 3)), 3);
}

#[test]
fn not_even_its_owner_can_change_a_finished_copy() {
    let ((state, _), name) = (open(steady()), unique("sealed"));
    let replicas = ask(&on_one_node(&state), &name, 1);
    let link = &open_copies(process::id(), &name)[0];
    fs::set_permissions(link, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let file = File::options().write(true).open(link).unwrap();
    let memory = File::options().write(true).open("/proc/self/mem").unwrap();
    assert!(file.write_at(&[2], 0).is_err() && file.set_len(1).is_err());
    assert!(memory.write_at(&[2], replicas.local().as_ptr().addr() as u64).is_err());
    assert_eq!(byte_of(&replicas), 1);
}

#[test]
fn another_size_or_a_changed_file_never_gets_the_old_bytes() {
    let ((state, _), name) = (open(steady()), unique("sized"));
    let builder = on_one_node(&state);
    let _old = ask(&builder, &name, 1);
    assert_eq!(byte_of(&builder.named(&name, LEN - 1, |_| Ok(())).unwrap()), 0);

    let directory = tempfile::tempdir().unwrap();
    let (path, alias) = (directory.path().join("weights"), directory.path().join("alias"));
    let file = File::create(&path).unwrap();
    std::os::unix::fs::symlink(&path, &alias).unwrap();
    let mut versions = Vec::new();
    for byte in 0..10 {
        // In place, at once, and with the time put back, as `rsync --inplace --times` would.
        file.write_all_at(&[byte; 100], 0).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        versions.push(builder.file::<u8>(&path).unwrap());
        assert!(builder.file::<u8>(&alias).unwrap().filled_nodes().is_empty());
    }
    assert!(versions.iter().map(byte_of).eq(0..10));
}

#[test]
fn the_filler_pays_and_those_that_attach_do_not() {
    let limited = || {
        let (state, _) = open(steady().limit(LEN + LEN / 2));
        let pool = state.pool(some_node()).unwrap();
        (state, pool)
    };
    let ((filler, paying), (other, free), name) = (limited(), limited(), unique("paid"));
    let figures = |pool: NodePool| (pool.stats().live_bytes(), pool.stats().held_bytes());
    let (first, second) =
        (ask(&on_one_node(&filler), &name, 1), ask(&on_one_node(&other), &name, 2));
    assert_eq!([paying, free].map(figures), [(LEN, LEN), (0, 0)]);

    let error = on_one_node(&filler).named::<u8>(&unique("more"), LEN, |_| Ok(())).unwrap_err();
    assert_eq!(error.alloc_error().map(|it| it.cause()), Some(Cause::Limit), "{error}");
    drop((first, filler, other));
    // The process still has the memory, so the charge stays.
    assert_eq!((figures(paying), byte_of(&second)), ((LEN, LEN), 1));
    drop(second);
    assert_eq!(figures(paying), (0, 0));
}

#[test]
fn odd_requests_work_or_are_refused_by_name() {
    let (state, _) = open(steady());
    let builder = SharedReplicasBuilder::new(&state);
    let named =
        |name: &str, len| -> Result<_, Error> { builder.named::<u32>(name, len, |_| Ok(())) };
    assert_eq!(named(&unique("empty/ü: (deleted)"), 0).unwrap().local(), []);
    for name in ["", "a\0b", "a\nb", &"n".repeat(161)] {
        assert_error(named(name, 1), ErrorKind::InvalidInput, "1 to 160 bytes");
    }
    for len in [1 << 44, usize::MAX] {
        assert_error(named("vast", len), ErrorKind::Alloc, "can never fit");
    }
    assert_error(builder.named::<()>("unit", 1, |_| Ok(())), ErrorKind::InvalidInput, "size");
    assert_error(builder.file::<u8>("/"), ErrorKind::File, "directory");
    assert_error(builder.file::<u8>("/proc/self/stat"), ErrorKind::File, "misstates its size");
    assert_error(builder.clone().node(999).file::<u8>(file!()), ErrorKind::UnknownNode, "999");
}
