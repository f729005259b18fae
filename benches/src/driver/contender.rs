//! The allocators that take part, and how each is put under a process.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Registry,
    Global,
    MimallocCrate,
    SnmallocCrate,
    Preload,
    Mimalloc,
    Snmalloc,
    Jemalloc,
    Tcmalloc,
    Glibc,
    GlobalInAccount,
    PreloadInAccount,
    Tracking,
    PreloadSampled,
    JemallocSampled,
}

use Contender::*;

/// numapool through one interface, mimalloc through the same, and then the other peers.
pub struct Suite {
    pub title: &'static str,
    pub members: &'static [Contender],
}

pub const GLOBAL: Suite = Suite {
    title: "GlobalAlloc",
    members: &[Global, MimallocCrate, SnmallocCrate, Jemalloc, Tcmalloc, Glibc],
};
pub const PRELOAD: Suite = Suite {
    title: "LD_PRELOAD",
    members: &[Preload, Mimalloc, Snmalloc, Jemalloc, Tcmalloc, Glibc],
};
pub const REGISTRY: Suite =
    Suite { title: "Registry", members: &[Registry, MimallocCrate, Tcmalloc] };

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Registry | Global | Preload => "numapool",
            MimallocCrate | Mimalloc => "mimalloc",
            SnmallocCrate | Snmalloc => "snmalloc",
            Jemalloc => "jemalloc",
            Tcmalloc => "tcmalloc",
            Glibc => "glibc",
            GlobalInAccount | PreloadInAccount => "in an account",
            Tracking => "tracking-allocator",
            PreloadSampled => "numapool sampling",
            JemallocSampled => "jemalloc sampling",
        }
    }
}

/// Where the workers and the libraries are.
pub struct Field {
    workers: PathBuf,
    libraries: PathBuf,
}

impl Field {
    pub fn new(libraries: &Path) -> Outcome<Self> {
        let workers = env::current_exe()?.parent().ok_or("the program has no folder")?.to_owned();
        Ok(Self { workers, libraries: libraries.canonicalize()? })
    }

    /// `program` with the contender's `malloc`. Libraries go by name, since `LD_PRELOAD` cannot
    /// hold a path with a space.
    pub fn command(&self, contender: Contender, program: impl AsRef<OsStr>) -> Command {
        let library = match contender {
            Preload | PreloadSampled => "libnumapool.so",
            PreloadInAccount => "libnumapool.so libin_account.so",
            Mimalloc => "libmimalloc.so",
            Snmalloc => "libsnmalloc.so",
            Jemalloc | JemallocSampled => "libjemalloc.so.2",
            Tcmalloc => "libtcmalloc_minimal.so.4",
            Registry | Global | MimallocCrate | SnmallocCrate | Glibc | GlobalInAccount
            | Tracking => "",
        };
        let mut command = Command::new(program);
        command.env("LD_LIBRARY_PATH", &self.libraries).env("LD_PRELOAD", library);
        // Both at one sample for each 512 KiB. A jemalloc that has no profiler aborts.
        command.envs(match contender {
            PreloadSampled => Some(("NUMAPOOL_PROFILE", "512K")),
            JemallocSampled => Some(("MALLOC_CONF", "abort_conf:true,prof:true,lg_prof_sample:19")),
            _ => None,
        });
        command
    }

    pub fn worker(&self, contender: Contender, arguments: &[&str]) -> Command {
        let name = match contender {
            Registry => "worker-registry",
            Global | GlobalInAccount => "worker-numapool",
            Tracking => "worker-tracking",
            MimallocCrate => "worker-mimalloc",
            SnmallocCrate => "worker-snmalloc",
            _ => "worker-malloc",
        };
        let mut command = self.command(contender, self.workers.join(name));
        command.args((contender == GlobalInAccount).then_some("in-account")).args(arguments);
        command
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.libraries.join(name)
    }
}
