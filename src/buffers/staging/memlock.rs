//! The `mlock` visitor, and the limit that it shares with other ways to pin memory.

use std::{fmt, fs, io};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::{Visitor, system};
use crate::types::{ByteSize, MIB, Region};

/// Locks regions into memory, so that they are never swapped out. They count against
/// `RLIMIT_MEMLOCK`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mlock;

impl Visitor for Mlock {
    type Token = ();

    fn register(&self, region: Region) -> io::Result<()> {
        system::lock(region).map_err(|error| {
            // A failed call may have locked a part, which could then not be given back.
            system::unlock(region);
            match (error.raw_os_error(), Exceeded::by("mlock", region.bytes)) {
                (Some(libc::ENOMEM | libc::EPERM), Some(exceeded)) => exceeded.into(),
                _ => io::Error::new(error.kind(), format!("mlock failed: {error}")),
            }
        })
    }

    fn unregister(&self, region: Region, (): ()) {
        system::unlock(region);
    }
}

/// The limit, if it binds this process.
fn limit() -> Option<usize> {
    let (soft, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    (soft != RLIM_INFINITY && !is_exempt()).then_some(soft as usize)
}

/// `CAP_IPC_LOCK` counts only in the first user namespace, and so not in a rootless container.
fn is_exempt() -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    const FIRST_NAMESPACE: &str = "user:[4026531837]";
    let capabilities = || {
        let status = fs::read_to_string("/proc/thread-self/status").ok()?;
        let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"))?;
        u64::from_str_radix(mask.trim(), 16).ok()
    };
    let namespace = fs::read_link("/proc/self/ns/user").ok();
    capabilities().is_some_and(|mask| mask & CAP_IPC_LOCK != 0)
        && namespace.is_none_or(|name| name.as_os_str() == FIRST_NAMESPACE)
}

/// Whether the limit is so low that a huge page is much of it.
pub(super) fn is_scarce() -> bool {
    limit().is_some_and(|limit| limit < 256 * MIB)
}

/// What lies behind the kernel's bare `ENOMEM`.
#[derive(Debug)]
pub(super) struct Exceeded {
    call: &'static str,
    bytes: usize,
    limit: usize,
}

impl Exceeded {
    /// `None` if there is no limit to blame.
    pub(super) fn by(call: &'static str, bytes: usize) -> Option<Self> {
        Some(Self { call, bytes, limit: limit()? })
    }
}

impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (call, bytes, limit) =
            (self.call, ByteSize::new(self.bytes), ByteSize::new(self.limit));
        write!(
            f,
            "{call} cannot lock {bytes} more under an RLIMIT_MEMLOCK of {limit}; raise it with \
             `ulimit -l`, systemd's LimitMEMLOCK or Docker's `--ulimit memlock`, or grant \
             CAP_IPC_LOCK"
        )
    }
}

impl std::error::Error for Exceeded {}

impl From<Exceeded> for io::Error {
    fn from(exceeded: Exceeded) -> Self {
        let never_fits = exceeded.bytes > exceeded.limit;
        let kind =
            if never_fits { io::ErrorKind::FileTooLarge } else { io::ErrorKind::QuotaExceeded };
        Self::new(kind, exceeded)
    }
}

/// Drivers that pin pages report the limit as a bare `ENOMEM`, which users' visitors pass on.
pub(super) fn explain(error: io::Error, region: Region) -> io::Error {
    let is_bare = error.raw_os_error() == Some(libc::ENOMEM);
    let exceeded = is_bare.then(|| Exceeded::by("the visitor, which gave ENOMEM,", region.bytes));
    exceeded.flatten().map_or(error, io::Error::from)
}

pub(super) fn is_cause_of(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<Exceeded>())
}
