//! One cgroup's directory: its files, its parent and its children.

use std::ffi::CStr;

use crate::os::text::{self, StackText};
use crate::os::{Errno, Kernel};

#[derive(Clone)]
pub(super) struct Directory<'a> {
    pub(super) kernel: &'a dyn Kernel,
    pub(super) path: StackText,
}

/// A file that is absent means no limit, and so does a cgroup that was removed while it was being
/// read. Any other failure must not pass for that.
pub(super) fn absent_as_none<T>(outcome: Result<T, Errno>) -> Result<Option<T>, Errno> {
    match outcome {
        Err(errno) if text::is_absent(errno) || errno == Errno::ENODEV => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Directory<'_> {
    pub(super) fn path(&self) -> &[u8] {
        self.path.as_bytes()
    }

    pub(super) fn go_up(&mut self) {
        self.path.truncate(self.path().iter().rposition(|&byte| byte == b'/').unwrap_or(0));
    }

    fn go_down(&mut self, name: &[u8]) -> Result<(), Errno> {
        self.path.push(b"/")?;
        self.path.push(name).inspect_err(|_| self.go_up())
    }

    /// Lends `read` the path of a file, built in place to spare the stack. `None` if it is absent.
    pub(super) fn read<T>(
        &mut self,
        file: &str,
        read: impl FnOnce(&dyn Kernel, &CStr) -> Result<T, Errno>,
    ) -> Result<Option<T>, Errno> {
        self.go_down(file.as_bytes())?;
        let outcome = read(self.kernel, self.path.as_c_str());
        self.go_up();
        absent_as_none(outcome)
    }

    /// A file that holds one size. `max` reads as the largest.
    pub(super) fn bytes(&mut self, file: &str) -> Result<Option<usize>, Errno> {
        Ok(self.read(file, text::read_number)?.map(|number| number.unwrap_or(usize::MAX)))
    }

    /// `memory.stat` lags by up to 64 pages for each of the machine's CPUs, so it can show cache that
    /// is long gone. In v2, on most kernels, reading `cpu.stat` brings the whole subtree's up to date.
    pub(super) fn refresh_stat(&mut self) -> Result<(), Errno> {
        self.read("cpu.stat", |kernel, path| kernel.read(path, &mut |_| {})).map(drop)
    }

    /// Figures from `memory.stat`.
    pub(super) fn stat<const N: usize>(
        &mut self,
        keys: [&str; N],
    ) -> Result<[Option<usize>; N], Errno> {
        let fields = self.read("memory.stat", |kernel, path| text::read_fields(kernel, path, keys));
        Ok(fields?.unwrap_or([None; N]))
    }

    /// Each level of recursion through this takes about 2 KiB of stack.
    pub(super) fn for_each_child(
        &self,
        visit: &mut dyn FnMut(&mut Self) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let (mut child, mut outcome) = (self.clone(), Ok(()));
        absent_as_none(self.kernel.subdirectories(self.path.as_c_str(), &mut |name| {
            // Another's cgroup with an overlong name must not fail this process's requests.
            if outcome.is_ok() && child.go_down(name).is_ok() {
                outcome = visit(&mut child);
                child.go_up();
            }
        }))?;
        outcome.or_else(|errno| if errno == Errno::ENAMETOOLONG { Ok(()) } else { Err(errno) })
    }
}
