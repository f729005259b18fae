//! Builds the library and the C programs, and runs commands under a time limit.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use numapool::{NodeId, Topology};
use tempfile::TempDir;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const NUMAPOOL: &str = env!("CARGO_BIN_EXE_numapool");

pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    // As in numa-tests, for a guest, which has no cargo.
    if let Some(built) = env::var_os("NUMA_TESTS_FILE_LIBNUMAPOOL_SO") {
        return built.into();
    }
    let mut build = Command::new(format!("{ROOT}/scripts/build-preload"));
    succeed(&mut build).lines().last().unwrap().into()
});

/// A directory of its own with a link to the library, whose own path `LD_PRELOAD` may not hold.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(&*LIBRARY, scratch.library()).unwrap();
        scratch
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn library(&self) -> PathBuf {
        self.path().join("libnumapool.so")
    }

    pub fn directory(&self, name: &str) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// Without optimisation or built-ins, so that every call in the source is made.
    pub fn compile(&self, source: &str, product: &str, flags: &[&str]) -> PathBuf {
        let is_cpp = source.ends_with(".cpp") || flags.contains(&"-xc++");
        let (language, others): (Vec<&str>, Vec<&str>) =
            flags.iter().partition(|flag| flag.starts_with("-x"));
        let product = self.path().join(product);
        succeed(
            Command::new(if is_cpp { "c++" } else { "cc" })
                .current_dir(self.path())
                .args(["-O0", "-fno-builtin", "-fPIC", "-pthread", &format!("-I{ROOT}/include")])
                .args(language)
                .arg(format!("{ROOT}/tests/whole_program/c/{source}"))
                .args(others)
                .args(["-ldl", "-o"])
                .arg(&product),
        );
        product
    }

    pub fn preloaded(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = bounded("env");
        command.arg(format!("LD_PRELOAD={}", self.library().display())).arg(program);
        command
    }
}

/// A command that is killed, with all that it started, if it hangs.
pub fn bounded(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "240"]).arg(program).stdin(Stdio::null());
    command
}

/// The command's stdout.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}{}", text(&stdout), text(&stderr));
    text(&stdout)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Stops a server when its test ends, however that happens.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn usable_node() -> NodeId {
    let topology = Topology::detect().unwrap();
    topology.worker_nodes().intersection(&topology.memory_nodes()).iter().next().unwrap()
}

/// A missing program fails the test in CI, and elsewhere skips it with a notice.
pub fn installed(program: &str) -> Option<PathBuf> {
    let directories = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&directories).map(|it| it.join(program)).find(|it| it.is_file());
    if found.is_none() {
        let notice = format!("{program} is not installed; scripts/test installs it");
        assert!(env::var_os("CI").is_none_or(|value| value != "true"), "{notice}");
        // Past the harness's capture, which hides what passing tests print.
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("skipped: {notice}\n").as_bytes(),
        );
    }
    found
}
