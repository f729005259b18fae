//! The program that takes memory, which is this binary again, and how to judge its end.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use nix::sched::{CloneFlags, unshare};
use numa_tests::{LIBRARY, MIB, Machine, Test, guest, sys};

const TAKE: &str = "--take";
/// The path that `LD_PRELOAD` gets, since the checkout's may have a space in it.
const LINK: &str = "/tmp/libnumapool.so";
/// The least that `docs/failures.md` allows a thread.
const STACK_BYTES: usize = 32 << 10;

/// A test in whose scene the control may be killed. [`Program`] fails it if the preload is.
pub fn test(body: impl Fn() + 'static, machine: &'static [Machine]) -> Test {
    Test::guest_only(body, machine)
        .with(LIBRARY)
        .expecting_oom_kill()
        .timeout(Duration::from_secs(240))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It got this many MiB, before a null or before it had enough.
    Got(usize),
    Killed,
}

pub struct Program {
    cgroup: String,
    node: u32,
    block_mib: usize,
    midway: String,
}

impl Program {
    /// Runs on node 0, in the cgroup whose directory is `cgroup`, and takes a MiB at a time.
    pub fn inside(cgroup: &Path) -> Self {
        Self { cgroup: cgroup.display().to_string(), node: 0, block_mib: 1, midway: String::new() }
    }

    pub fn on(self, node: u32) -> Self {
        Self { node, ..self }
    }

    pub fn in_blocks_of(self, block_mib: usize) -> Self {
        Self { block_mib, ..self }
    }

    /// After its first block it runs the shell's `command`, in which `$PPID` is the program. The
    /// command `unshare` moves it to a new cgroup namespace instead.
    pub fn midway(self, command: impl Into<String>) -> Self {
        Self { midway: command.into(), ..self }
    }

    fn run(&self, variables: &[(&str, &str)], mib: usize) -> End {
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec env "$@""#, &self.cgroup]);
        command.args(variables.iter().map(|(name, value)| format!("{name}={value}")));
        command.arg(env::current_exe().unwrap()).args([TAKE, &self.midway]);
        command.args([mib, self.block_mib].map(|it| it.to_string()));
        let output = sys::run_on_node(self.node, || command.output().unwrap());
        let end = match String::from_utf8_lossy(&output.stdout).trim().parse() {
            Ok(mib) if output.status.success() => End::Got(mib),
            _ if output.status.signal() == Some(libc::SIGKILL) => End::Killed,
            _ => panic!("{output:?}"),
        };
        println!(
            "{}, asking for {mib} MiB: {end:?}",
            if variables.is_empty() { "glibc" } else { "strict" }
        );
        end
    }

    pub fn on_glibc(&self, mib: usize) -> End {
        self.run(&[], mib)
    }

    /// The MiB that it got.
    pub fn on_strict(&self, mib: usize) -> usize {
        let _ = std::os::unix::fs::symlink(LIBRARY.path(), LINK);
        let kills = guest::oom_kills();
        match self.run(&[("LD_PRELOAD", LINK), ("NUMAPOOL_POLICY", "strict")], mib) {
            End::Got(got) if guest::oom_kills() == kills => got,
            _ => panic!("the kernel killed a process"),
        }
    }

    /// With room for about `room` MiB, strict gives over half and then refuses. glibc is killed.
    pub fn assert_refused_near(&self, room: usize) {
        let got = self.on_strict(2 * room);
        assert!((room / 2..=room).contains(&got), "{got} MiB, with room for {room}");
        assert_eq!(self.on_glibc(2 * room), End::Killed);
    }

    /// Both get `mib`. `prepare` sets the scene anew for each, since the first reclaims it.
    pub fn assert_given<T>(&self, mib: usize, prepare: impl Fn() -> T) {
        let scene = prepare();
        assert_eq!(self.on_strict(mib), mib);
        drop(scene);
        let _scene = prepare();
        assert_eq!(self.on_glibc(mib), End::Got(mib));
    }
}

/// A figure of a cgroup's `memory.stat`, in MiB.
pub fn stat_mib(cgroup: &Path, key: &str) -> usize {
    let text = fs::read_to_string(cgroup.join("memory.stat")).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    value.expect(key).parse::<usize>().unwrap() / MIB
}

pub fn shell(command: &str) {
    let status = Command::new("sh").args(["-ec", command]).env_remove("LD_PRELOAD").status();
    assert!(status.unwrap().success(), "{command}");
}

/// Takes memory if this process was started for that, and prints how many MiB it got.
pub fn run_if_asked() -> bool {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [flag, midway, mib, block_mib] = &arguments[..] else { return false };
    if flag != TAKE {
        return false;
    }
    let [mib, block_mib] = [mib, block_mib].map(|it| it.parse::<usize>().unwrap());
    let page = sys::page_size();
    let take = move || {
        let mut block = Vec::<u8>::new();
        block.try_reserve_exact(block_mib * MIB).ok()?;
        block.spare_capacity_mut().iter_mut().step_by(page).for_each(|byte| _ = byte.write(1));
        Some(std::hint::black_box(block))
    };
    let mut blocks = Vec::with_capacity(mib);
    if !midway.is_empty() {
        blocks.extend(take());
        match &**midway {
            "unshare" => unshare(CloneFlags::CLONE_NEWCGROUP).unwrap(),
            command => shell(command),
        }
    }
    let rest = move || {
        let missing = mib / block_mib - blocks.len();
        blocks.extend(std::iter::from_fn(take).take(missing));
        blocks.len() * block_mib
    };
    let got = thread::Builder::new().stack_size(STACK_BYTES).spawn(rest).unwrap().join().unwrap();
    println!("{got}");
    true
}
