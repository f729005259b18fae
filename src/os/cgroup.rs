//! The room left under every cgroup that encloses this process, in v1 and v2.

use super::text::{self, StackText};
use super::{Errno, Kernel};

/// v1 writes "no limit" as a number just under `i64::MAX`.
const UNLIMITED: usize = 1 << 62;

struct Files {
    limit: &'static str,
    usage: &'static str,
    cache_keys: [&'static str; 2],
}

const V1: Files = Files {
    limit: "/memory.limit_in_bytes",
    usage: "/memory.usage_in_bytes",
    cache_keys: ["total_active_file", "total_inactive_file"],
};
const V2: Files = Files {
    limit: "/memory.max",
    usage: "/memory.current",
    cache_keys: ["active_file", "inactive_file"],
};

/// The tightest of the enclosing cgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CgroupMemory {
    /// The lowest limit.
    pub(crate) limit: usize,
    /// The least room under a limit, counting page cache as room.
    pub(crate) available: usize,
}

/// Where the memory controller is mounted. Finding it is slow and it does not move, so callers
/// keep it; the process's own cgroup may change, and is looked up on each reading.
#[derive(Clone)]
pub(crate) struct CgroupMount {
    is_v1: bool,
    /// The cgroup that the mount shows at its top.
    root: StackText,
    directory: StackText,
}

/// A file that is absent means no limit. Any other failure must not pass for that.
fn absent_as_none<T>(outcome: Result<Option<T>, Errno>) -> Result<Option<T>, Errno> {
    match outcome {
        Err(Errno::ENOENT | Errno::EACCES | Errno::EPERM) => Ok(None),
        outcome => outcome,
    }
}

fn lists_memory(names: &[u8]) -> bool {
    names.split(|&byte| byte == b',').any(|name| name == b"memory")
}

/// Undoes mountinfo's octal escapes, such as `\040` for a space.
fn unescape(mut field: &[u8]) -> Option<StackText> {
    let mut text = StackText::new();
    while let [first, rest @ ..] = field {
        let (byte, rest) = match (first, rest.split_first_chunk::<3>()) {
            (b'\\', Some((octal, rest))) => {
                (u8::from_str_radix(str::from_utf8(octal).ok()?, 8).ok()?, rest)
            }
            _ => (*first, rest),
        };
        text.push(&[byte]).ok()?;
        field = rest;
    }
    Some(text)
}

impl CgroupMount {
    pub(crate) fn find(kernel: &dyn Kernel) -> Result<Option<Self>, Errno> {
        let mut best: Option<Self> = None;
        let outcome = text::for_each_line(kernel, c"/proc/self/mountinfo", &mut |line| {
            // On a hybrid system both are mounted, and v1 has the controller.
            if let Some(mount) = Self::parse(line)
                && best.as_ref().is_none_or(|best| mount.rank() > best.rank())
            {
                best = Some(mount);
            }
        });
        absent_as_none(outcome.map(|()| best))
    }

    /// A mount nearer the hierarchy's root shows more ancestors.
    fn rank(&self) -> (bool, std::cmp::Reverse<usize>) {
        (self.is_v1, std::cmp::Reverse(self.root.as_bytes().len()))
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = text::words(line);
        let (root, directory) = (fields.nth(3)?, fields.next()?);
        let mut filesystem = fields.skip_while(|field| *field != b"-").skip(1);
        let is_v1 = match filesystem.next()? {
            b"cgroup2" => false,
            b"cgroup" if lists_memory(filesystem.nth(1)?) => true,
            _ => return None,
        };
        Some(Self { is_v1, root: unescape(root)?, directory: unescape(directory)? })
    }

    /// The directory of this process's cgroup, or the mount's top if it lies outside the mount.
    fn own_directory(&self, kernel: &dyn Kernel) -> Result<StackText, Errno> {
        let mut directory = self.directory.clone();
        let root = self.root.as_bytes().strip_suffix(b"/").unwrap_or(self.root.as_bytes());
        let outcome = text::for_each_line(kernel, c"/proc/self/cgroup", &mut |line| {
            let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
            let (Some(controllers), Some(path)) = (fields.next(), fields.next()) else { return };
            let is_ours =
                if self.is_v1 { lists_memory(controllers) } else { controllers.is_empty() };
            if is_ours
                && let Some(below @ [b'/', _, ..]) = path.strip_prefix(root)
                && !below.split(|&byte| byte == b'/').any(|name| name == b"..")
            {
                // An overlong path leaves the top of the mount, which is still an ancestor.
                let _ = directory.push(below);
            }
        });
        absent_as_none(outcome.map(Some))?;
        Ok(directory)
    }

    /// Reads every ancestor; `None` if none has a limit. Page cache is slow to count, so it is
    /// left out wherever `enough` bytes are free without it.
    pub(crate) fn memory(
        &self,
        kernel: &dyn Kernel,
        enough: usize,
    ) -> Result<Option<CgroupMemory>, Errno> {
        let mut directory = self.own_directory(kernel)?;
        let mut tightest: Option<CgroupMemory> = None;
        loop {
            if let Some(level) = absent_as_none(self.read_level(kernel, &directory, enough))? {
                let so_far = tightest.unwrap_or(level);
                tightest = Some(CgroupMemory {
                    limit: so_far.limit.min(level.limit),
                    available: so_far.available.min(level.available),
                });
            }
            match directory.as_bytes().iter().rposition(|&byte| byte == b'/') {
                Some(slash) if slash >= self.directory.as_bytes().len() => {
                    directory.truncate(slash)
                }
                _ => return Ok(tightest),
            }
        }
    }

    fn read_level(
        &self,
        kernel: &dyn Kernel,
        directory: &StackText,
        enough: usize,
    ) -> Result<Option<CgroupMemory>, Errno> {
        let files = if self.is_v1 { &V1 } else { &V2 };
        let path = |name: &str| {
            let mut path = directory.clone();
            path.push(name.as_bytes()).map(|()| path)
        };
        let limit = text::read_number(kernel, path(files.limit)?.as_c_str())?;
        let Some(limit) = limit.filter(|&limit| limit < UNLIMITED) else { return Ok(None) };
        let mut used = text::read_number(kernel, path(files.usage)?.as_c_str())?.unwrap_or(0);
        if limit.saturating_sub(used) < enough {
            let stat = path("/memory.stat")?;
            let cache = text::read_fields(kernel, stat.as_c_str(), files.cache_keys);
            for bytes in absent_as_none(cache.map(Some))?.into_iter().flatten().flatten() {
                used = used.saturating_sub(bytes);
            }
        }
        Ok(Some(CgroupMemory { limit, available: limit.saturating_sub(used) }))
    }
}
