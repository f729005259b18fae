//! Where the memory controller is mounted, and where in it this process is.

use std::ffi::CStr;

use super::directory::{Directory, absent_as_none};
use crate::os::text::{self, StackText};
use crate::os::{Errno, Kernel, sys};

const OWN_CGROUPS: &CStr = c"/proc/self/cgroup";
/// The search for a cgroup namespace's root recurses, and stacks can be small.
const MAX_SEARCH_DEPTH: usize = 6;

/// Where this process's cgroup is, seen from a mount's [`root`](CgroupMount::root).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    At,
    Below,
    Outside,
}

/// Finding it is slow and it does not move, so callers keep it.
#[derive(Clone)]
pub(crate) struct CgroupMount {
    pub(super) is_v1: bool,
    /// Mounted with `memory_recursiveprot`.
    pub(super) protects_recursively: bool,
    /// The mount's top is not the root of the hierarchy, as in a container.
    pub(super) hides_ancestors: bool,
    /// A cgroup as `/proc/self/cgroup` would name it, and the directory that shows it. This is the
    /// mount's top, or else the root of our cgroup namespace.
    root: StackText,
    directory: StackText,
    /// How much of `directory` is the mount point.
    top_len: usize,
    found_at: Position,
}

type WithOwn<'a, T> = &'a mut dyn FnMut(&CgroupMount, &Directory<'_>) -> Result<T, Errno>;

fn lists(names: &[u8], wanted: &[u8]) -> bool {
    names.split(|&byte| byte == b',').any(|name| name == wanted)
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

/// How many `/..` a cgroup's name starts with, and the rest. A namespace names its ancestors so.
fn split_climb(mut name: &[u8]) -> (usize, &[u8]) {
    let mut levels = 0;
    while let Some(rest @ ([] | [b'/', ..])) = name.strip_prefix(b"/..") {
        (levels, name) = (levels + 1, rest);
    }
    (levels, name.strip_suffix(b"/").unwrap_or(name))
}

/// Sets `found` to the directory `depth` levels under `parent` whose cgroup `below` holds `pid`.
fn search(
    parent: &mut Directory<'_>,
    depth: usize,
    below: &[u8],
    pid: usize,
    found: &mut StackText,
) -> Result<bool, Errno> {
    let mut is_found = false;
    if depth > 0 {
        parent.for_each_child(&mut |child| {
            is_found = is_found || search(child, depth - 1, below, pid, found)?;
            Ok(())
        })?;
        return Ok(is_found);
    }
    let len = parent.path().len();
    parent.path.push(below)?;
    let outcome = parent.read("cgroup.procs", |kernel, path| {
        text::for_each_line(kernel, path, &mut |line| is_found |= text::number(line) == Some(pid))
    });
    parent.path.truncate(len);
    if is_found {
        found.clone_from(&parent.path);
    }
    // A threaded cgroup lists no processes.
    outcome.map(|_| is_found).or_else(|e| if e == Errno::EOPNOTSUPP { Ok(false) } else { Err(e) })
}

impl CgroupMount {
    pub(crate) fn find(kernel: &dyn Kernel) -> Result<Option<Self>, Errno> {
        let mut best = None;
        Self::choose(kernel, &mut best)?;
        if let Some(mount) = &mut best {
            mount.settle(kernel)?;
        }
        Ok(best)
    }

    /// Out of line, so that its buffers and those of the search are not on the stack together.
    #[inline(never)]
    fn choose(kernel: &dyn Kernel, best: &mut Option<Self>) -> Result<(), Errno> {
        let outcome = text::for_each_line(kernel, c"/proc/self/mountinfo", &mut |line| {
            let Some(mount) = Self::parse(line) else { return };
            let is_better = |best: &Self| {
                mount.rank() > best.rank()
                    || mount.directory.as_bytes() == best.directory.as_bytes()
            };
            if best.as_ref().is_none_or(is_better) {
                *best = Some(mount);
            }
        });
        absent_as_none(outcome).map(drop)
    }

    /// On a hybrid system v1 has the controller. A mount nearer the root shows more ancestors. A
    /// later mount on the same directory covers the earlier, whatever their ranks.
    fn rank(&self) -> (bool, std::cmp::Reverse<usize>) {
        (self.is_v1, std::cmp::Reverse(self.root.as_bytes().len()))
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = text::words(line);
        let (root, directory) = (fields.nth(3)?, fields.next()?);
        let mut filesystem = fields.skip_while(|field| *field != b"-").skip(1);
        let (kind, options) = (filesystem.next()?, filesystem.nth(1)?);
        let is_v1 = match kind {
            b"cgroup2" => false,
            b"cgroup" if lists(options, b"memory") => true,
            _ => return None,
        };
        let directory = unescape(directory)?;
        Some(Self {
            is_v1,
            protects_recursively: lists(options, b"memory_recursiveprot"),
            hides_ancestors: false,
            root: unescape(root)?,
            top_len: directory.as_bytes().len(),
            directory,
            found_at: Position::Outside,
        })
    }

    /// Learns what mountinfo does not say.
    #[inline(never)]
    fn settle(&mut self, kernel: &dyn Kernel) -> Result<(), Errno> {
        let mut top = self.top(kernel);
        self.hides_ancestors = match self.is_v1 {
            true => top.bytes("cgroup.sane_behavior")?.is_none(),
            false => top.bytes("memory.max")?.is_some(),
        };
        let mut name = StackText::new();
        self.read_name(kernel, OWN_CGROUPS, &mut name)?;
        // In a cgroup namespace, a mount that was made outside it has a root such as `/../..`. The
        // directories between that and ours have no names here, so we look for ourselves.
        let (own_levels, below) = split_climb(name.as_bytes());
        if let (levels, []) = split_climb(self.root.as_bytes())
            && let depth @ 1..=MAX_SEARCH_DEPTH = levels.saturating_sub(own_levels)
            && search(&mut top, depth, below, sys::getpid()? as usize, &mut self.directory)?
        {
            self.root.truncate(own_levels * "/..".len());
        }
        self.found_at = self.position(name.as_bytes()).0;
        Ok(())
    }

    pub(super) fn top<'a>(&self, kernel: &'a dyn Kernel) -> Directory<'a> {
        let mut top = Directory { kernel, path: self.directory.clone() };
        top.path.truncate(self.top_len);
        top
    }

    pub(super) fn is_top(&self, cgroup: &Directory<'_>) -> bool {
        cgroup.path().len() <= self.top_len
    }

    /// Leaves `name` empty if the kernel does not give one.
    fn read_name(
        &self,
        kernel: &dyn Kernel,
        file: &CStr,
        name: &mut StackText,
    ) -> Result<(), Errno> {
        let outcome = text::for_each_line(kernel, file, &mut |line| {
            let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
            let (Some(controllers), Some(path)) = (fields.next(), fields.next()) else { return };
            // v2's line names no controller.
            if lists(controllers, if self.is_v1 { b"memory" } else { b"" }) {
                // A line is never longer than `name` can hold.
                let _ = name.push(path);
            }
        });
        absent_as_none(outcome).map(drop)
    }

    /// Where the cgroup `name` is, and its path under the root if it is below.
    fn position<'a>(&self, name: &'a [u8]) -> (Position, &'a [u8]) {
        let root = self.root.as_bytes();
        match name.strip_prefix(root.strip_suffix(b"/").unwrap_or(root)) {
            Some([] | [b'/']) => (Position::At, &[]),
            Some(below @ [b'/', ..]) if split_climb(below).0 == 0 => (Position::Below, below),
            _ => (Position::Outside, &[]),
        }
    }

    /// The directory of the cgroup that `file` names, or the mount's top if it lies outside the mount.
    #[inline(never)]
    fn locate(&self, file: &CStr, own: &mut Directory<'_>) -> Result<Position, Errno> {
        let mut name = StackText::new();
        self.read_name(own.kernel, file, &mut name)?;
        let (position, below) = self.position(name.as_bytes());
        own.path.clone_from(&self.directory);
        if position == Position::Outside {
            own.path.truncate(self.top_len);
        }
        // An overlong path leaves the root, which is still an ancestor.
        let _ = own.path.push(below);
        Ok(position)
    }

    /// The directory of the cgroup that another process's `cgroup` file names, if this mount shows it.
    pub(super) fn directory_of<'a>(
        &self,
        kernel: &'a dyn Kernel,
        file: &CStr,
    ) -> Result<Option<Directory<'a>>, Errno> {
        let mut directory = Directory { kernel, path: StackText::new() };
        Ok((self.locate(file, &mut directory)? != Position::Outside).then_some(directory))
    }

    /// Calls `work` with the mount as it is now, and the directory of this process's cgroup.
    pub(super) fn with_own_directory<T>(
        &self,
        kernel: &dyn Kernel,
        work: WithOwn<'_, T>,
    ) -> Result<T, Errno> {
        let mut own = Directory { kernel, path: StackText::new() };
        let position = self.locate(OWN_CGROUPS, &mut own)?;
        if position == self.found_at || position == Position::Below {
            return work(self, &own);
        }
        self.after_moving(&mut own, work)
    }

    /// The process has entered a cgroup namespace or left its own, which renames every cgroup.
    #[cold]
    #[inline(never)]
    fn after_moving<T>(&self, own: &mut Directory<'_>, work: WithOwn<'_, T>) -> Result<T, Errno> {
        let mut found = None;
        Self::choose(own.kernel, &mut found)?;
        let Some(mount) = &mut found else { return work(self, own) };
        mount.settle(own.kernel)?;
        mount.locate(OWN_CGROUPS, own)?;
        work(mount, own)
    }
}
