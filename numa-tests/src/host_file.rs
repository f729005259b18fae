//! Files of the host that a test needs wherever it runs.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

/// The command-line tool, built on demand.
pub const NUMAPOOL: HostFile = HostFile::new("numapool", || {
    // With this crate's features, so that the library is not built again.
    cargo_build(
        &["--package", "numapool", "--package", "numa-tests", "--bin", "numapool"],
        "numapool",
    )
});

/// The `malloc` replacement, built on demand.
pub const LIBRARY: HostFile = HostFile::new("libnumapool.so", || {
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/build-preload"));
    let output = build.stderr(Stdio::inherit()).output().map_err(|error| error.to_string())?;
    let path = String::from_utf8_lossy(&output.stdout).lines().last().map(PathBuf::from);
    path.filter(|_| output.status.success()).ok_or("scripts/build-preload failed".into())
});

/// A program, shared library or directory. Guests get it with the libraries that `ldd` lists.
#[derive(Clone, Copy, Debug)]
pub struct HostFile {
    pub(crate) name: &'static str,
    find: fn() -> Result<PathBuf, String>,
}

impl HostFile {
    /// `find` runs on the host, and only if a selected test needs the file. If it fails, so do
    /// those tests.
    pub const fn new(name: &'static str, find: fn() -> Result<PathBuf, String>) -> Self {
        Self { name, find }
    }

    /// Where the file is, for a test that was declared [`with`](crate::Test::with) it.
    pub fn path(&self) -> PathBuf {
        match env::var_os(self.variable()) {
            Some(path) => path.into(),
            None => panic!("declare the test `with` the file {}", self.name),
        }
    }

    pub(crate) fn variable(&self) -> String {
        let name = self.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        format!("NUMA_TESTS_FILE_{}", name.to_uppercase())
    }

    /// A variable that is already set names the file, for a host without cargo.
    pub(crate) fn locate(&self) -> Result<PathBuf, String> {
        let path = env::var_os(self.variable()).map_or_else(self.find, |path| Ok(path.into()))?;
        std::path::absolute(path).map_err(|error| error.to_string())
    }
}

/// Runs `cargo build` with `arguments`, and gives the path of the product called `file_name`.
pub fn cargo_build(arguments: &[&str], file_name: &str) -> Result<PathBuf, String> {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch some of the variables that cargo gives a test, and would run again.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_")) {
            cargo.env_remove(name);
        }
    }
    let output = cargo
        .args(["build", "--quiet", "--message-format=json-render-diagnostics"])
        .args(arguments)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("cargo did not start: {error}"))?;
    if !output.status.success() {
        return Err(format!("cargo build {} failed", arguments.join(" ")));
    }
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten()
        .flat_map(|message| message["filenames"].as_array().cloned().unwrap_or_default())
        .filter_map(|path| path.as_str().map(PathBuf::from))
        .find(|path| path.ends_with(file_name))
        .ok_or_else(|| format!("cargo built nothing called {file_name}"))
}

/// Compiles a C program, whose path is given from the checkout's root, into `directory`.
/// `CC` names a cross-compiler.
pub fn c_program(source: &str, directory: &str) -> Result<PathBuf, String> {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let product = PathBuf::from(directory).join(source.replace(['/', '.'], "-"));
    let mut cc = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    cc.current_dir(root).args([
        "-O1",
        "-fno-builtin",
        "-pthread",
        "-Iinclude",
        source,
        "-ldl",
        "-o",
    ]);
    let status = cc.arg(&product).status().map_err(|error| format!("cc did not start: {error}"))?;
    if status.success() { Ok(product) } else { Err(format!("{source} did not compile")) }
}

/// Looks for a program on the host's `PATH`.
pub fn program_on_path(name: &str) -> Result<PathBuf, String> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
        .ok_or_else(|| format!("{name} is not installed"))
}
