//! A file that the allocator keeps open inside a program that knows nothing of it.
//!
//! Raw calls are used where libc's are cancellation points.

use std::ffi::{CStr, c_int};
use std::mem::ManuallyDrop;

use nix::sys::resource::{Resource, getrlimit};

use super::Errno;

/// Far above the numbers that programs and scripts pick for themselves.
const HIGH_NUMBER: u64 = 1000;

/// Closed on `exec`. The program may close it and reuse its number, so the file is checked before
/// it is written or closed.
pub(crate) struct Descriptor {
    number: c_int,
    identity: (u64, u64),
}

fn status(number: c_int) -> Result<libc::stat, Errno> {
    // SAFETY: `stat` is plain integers, and the kernel writes one.
    unsafe {
        let mut status = std::mem::zeroed();
        Errno::result(libc::fstat(number, &mut status)).map(|_| status)
    }
}

fn close(number: c_int) {
    // SAFETY: callers pass a descriptor of their own, and do not use it again.
    unsafe { libc::syscall(libc::SYS_close, number) };
}

impl Descriptor {
    fn adopt(opened: libc::c_long) -> Result<Self, Errno> {
        let mut number = Errno::result(opened)? as c_int;
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        let least = HIGH_NUMBER.min(limit.saturating_sub(8)).max(3) as c_int;
        // SAFETY: takes no pointers.
        let moved = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, least) };
        if moved >= 0 {
            close(std::mem::replace(&mut number, moved));
        }
        let status = status(number).inspect_err(|_| close(number))?;
        Ok(Self { number, identity: (status.st_dev, status.st_ino) })
    }

    /// Opens or creates a file for writing, and never waits for the reader of a pipe.
    pub(crate) fn create(path: &CStr) -> Result<Self, Errno> {
        let flags =
            libc::O_WRONLY | libc::O_CREAT | libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NONBLOCK;
        // SAFETY: the kernel reads the string.
        let file = Self::adopt(unsafe {
            libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags, 0o600)
        })?;
        // SAFETY: takes no pointers.
        unsafe { libc::fcntl(file.number, libc::F_SETFL, 0) };
        Ok(file)
    }

    /// A nameless file of zeros that only its owner may open.
    pub(crate) fn in_memory(name: &CStr, bytes: usize) -> Result<Self, Errno> {
        // Passing this limit would raise SIGXFSZ.
        if getrlimit(Resource::RLIMIT_FSIZE)?.0 < bytes as u64 {
            return Err(Errno::EFBIG);
        }
        let create = |flags: libc::c_uint| {
            let flags = flags | libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
            // SAFETY: the kernel reads the string.
            Self::adopt(unsafe { libc::syscall(libc::SYS_memfd_create, name.as_ptr(), flags) })
        };
        // Kernels before 6.3 do not know the flag, and later ones may insist on it.
        let file = create(libc::MFD_NOEXEC_SEAL).or_else(|_| create(0))?;
        file.keep_to_owner()?;
        file.set_len(bytes as u64).map(|()| file)
    }

    pub(crate) fn number(&self) -> c_int {
        self.number
    }

    pub(crate) fn is_same_file(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    /// Whether the number still stands for the file that was opened.
    pub(crate) fn is_intact(&self) -> bool {
        status(self.number).is_ok_and(|status| (status.st_dev, status.st_ino) == self.identity)
    }

    /// A second handle to the same number, for a forked child to close it by.
    pub(crate) fn alias(&self) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self { ..*self })
    }

    pub(crate) fn close_if_intact(&self) {
        if self.is_intact() {
            close(self.number);
        }
    }

    /// `None` for a pipe or a device.
    pub(crate) fn regular_len(&self) -> Option<u64> {
        let status = status(self.number).ok()?;
        (status.st_mode & libc::S_IFMT == libc::S_IFREG).then_some(status.st_size as u64)
    }

    pub(crate) fn keep_to_owner(&self) -> Result<(), Errno> {
        // SAFETY: takes no pointers.
        Errno::result(unsafe { libc::fchmod(self.number, 0o600) }).map(drop)
    }

    pub(crate) fn set_len(&self, bytes: u64) -> Result<(), Errno> {
        // SAFETY: takes no pointers.
        Errno::result(unsafe { libc::ftruncate(self.number, bytes as libc::off_t) }).map(drop)
    }

    /// Takes the file's advisory lock, and returns `false` if another process has it.
    pub(crate) fn claim(&self) -> bool {
        // SAFETY: takes no pointers.
        let outcome = unsafe { libc::flock(self.number, libc::LOCK_EX | libc::LOCK_NB) };
        Errno::result(outcome) != Err(Errno::EWOULDBLOCK)
    }

    /// Fixes the size and, from Linux 5.1, lets only existing mappings write.
    pub(crate) fn seal(&self) {
        let size = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW;
        for seals in [size, libc::F_SEAL_FUTURE_WRITE, libc::F_SEAL_SEAL] {
            // SAFETY: takes no pointers.
            unsafe { libc::fcntl(self.number, libc::F_ADD_SEALS, seals) };
        }
    }

    /// Writes some of `bytes` at `offset`, or at the end of a pipe.
    pub(crate) fn write_at(&self, bytes: &[u8], offset: u64) -> Result<usize, Errno> {
        let (number, start, len) = (self.number, bytes.as_ptr(), bytes.len());
        // SAFETY: the kernel reads the slice, in either call.
        let written = unsafe {
            match Errno::result(libc::syscall(libc::SYS_pwrite64, number, start, len, offset)) {
                Err(Errno::ESPIPE) => {
                    Errno::result(libc::syscall(libc::SYS_write, number, start, len))
                }
                outcome => outcome,
            }
        };
        written.map(|written| written as usize)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.close_if_intact();
    }
}
