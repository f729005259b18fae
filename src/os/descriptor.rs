//! A file that the allocator opens inside a program that knows nothing of it.
//!
//! None is meant to stay among the program's descriptors: it is closed at once, or moves to a table
//! of its own with the log's writer. It stays only where the kernel refuses that.

use std::ffi::{CStr, c_int, c_uint};
use std::mem::ManuallyDrop;
use std::ptr::slice_from_raw_parts;
use std::sync::atomic::AtomicU64;

use super::Errno;
use super::sys::{self, FileCall, status};

/// Far above the numbers that programs and scripts pick for themselves.
const HIGH_NUMBER: u64 = 1000;

/// Closed on `exec`. The program may close it and reuse its number, so the file is checked before
/// it is written or closed.
pub(crate) struct Descriptor {
    number: c_int,
    identity: (u64, u64),
}

fn close(number: c_int) {
    let _ = sys::on_file(number, FileCall::Close);
}

/// Fails unless `path` is a directory.
pub(crate) fn require_directory(path: &CStr) -> Result<(), Errno> {
    sys::open(path, libc::O_PATH | libc::O_DIRECTORY | libc::O_CLOEXEC, 0).map(close)
}

/// Runs a `memfd_create` with the flag that keeps the file from being executed, and failing that without.
/// Kernels before 6.3 do not know the flag, and later ones may insist on it.
pub(crate) fn not_executable(
    create: impl Fn(c_uint) -> Result<c_int, Errno>,
) -> Result<c_int, Errno> {
    create(libc::MFD_NOEXEC_SEAL).or_else(|_| create(0))
}

/// Puts `name` in `/proc/PID/maps` for good, on a page that holds nothing. A forked child has it too.
pub(crate) fn post_in_maps(name: &CStr) -> Result<(), Errno> {
    let file = Descriptor::in_memory(name, 0)?;
    sys::map(1, libc::PROT_NONE, libc::MAP_PRIVATE, file.number).map(drop)
}

impl Descriptor {
    fn adopt(mut number: c_int) -> Result<Self, Errno> {
        let limit = sys::soft_limit(libc::RLIMIT_NOFILE as c_int).unwrap_or(u64::MAX);
        let least = HIGH_NUMBER.min(limit.saturating_sub(8)).max(3) as c_int;
        if let Ok(moved) = sys::on_file(number, FileCall::Duplicate(least)) {
            close(std::mem::replace(&mut number, moved as c_int));
        }
        let status = status(number).inspect_err(|_| close(number))?;
        Ok(Self { number, identity: (status.st_dev, status.st_ino) })
    }

    /// Opens or creates a file for writing, and never waits for the reader of a pipe.
    pub(crate) fn create(path: &CStr) -> Result<Self, Errno> {
        Self::open_to_write(path, 0)
    }

    /// Fails with `EEXIST` if anything has the name, even a link that leads nowhere.
    pub(crate) fn create_new(path: &CStr) -> Result<Self, Errno> {
        Self::open_to_write(path, libc::O_EXCL)
    }

    fn open_to_write(path: &CStr, more: c_int) -> Result<Self, Errno> {
        let flags = more
            | libc::O_WRONLY
            | libc::O_CREAT
            | libc::O_CLOEXEC
            | libc::O_NOCTTY
            | libc::O_NONBLOCK;
        let file = Self::adopt(sys::open(path, flags, 0o600)?)?;
        let _ = sys::on_file(file.number, FileCall::SetFlags(0));
        Ok(file)
    }

    /// A nameless file of zeros that only its owner may open.
    pub(crate) fn in_memory(name: &CStr, bytes: usize) -> Result<Self, Errno> {
        // Passing this limit would raise SIGXFSZ.
        if sys::soft_limit(libc::RLIMIT_FSIZE as c_int).is_some_and(|most| most < bytes as u64) {
            return Err(Errno::EFBIG);
        }
        let create = |flags| sys::memfd_create(name, libc::MFD_CLOEXEC | flags);
        let file = Self::adopt(not_executable(create)?)?;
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
        sys::on_file(self.number, FileCall::SetMode(0o600)).map(drop)
    }

    pub(crate) fn set_len(&self, bytes: u64) -> Result<(), Errno> {
        sys::on_file(self.number, FileCall::SetLen(bytes)).map(drop)
    }

    /// Takes the file's advisory lock, and returns `false` if another process has it.
    pub(crate) fn claim(&self) -> bool {
        let outcome = sys::on_file(self.number, FileCall::Lock(libc::LOCK_EX | libc::LOCK_NB));
        outcome != Err(Errno::EWOULDBLOCK)
    }

    /// Writes some of `bytes` at `offset`, or at the end of a pipe.
    pub(crate) fn write_at(&self, bytes: &[u8], offset: u64) -> Result<usize, Errno> {
        match sys::write_at(self.number, bytes, offset) {
            Err(Errno::ESPIPE) => sys::write(self.number, bytes),
            outcome => outcome,
        }
    }

    /// Writes all of `words` at `offset`, as they are while the kernel copies them.
    pub(crate) fn write_words(&self, words: &[AtomicU64], offset: u64) -> Result<(), Errno> {
        let (start, mut done) = (words.as_ptr().cast::<u8>(), 0);
        while done < size_of_val(words) {
            let rest = slice_from_raw_parts(start.wrapping_add(done), size_of_val(words) - done);
            match sys::write_at(self.number, rest, offset + done as u64) {
                Ok(0) => return Err(Errno::EIO),
                Ok(more) => done += more,
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    /// Gives the calling thread a table of descriptors of its own, which holds only this one.
    /// Returns whether it did: sandboxes and kernels before 5.9 may refuse.
    ///
    /// Only for a thread of ours that uses no other descriptor.
    pub(crate) fn move_to_own_table(&self) -> bool {
        let number = self.number as u32;
        let has_moved = sys::unshare_and_close(number + 1, u32::MAX).is_ok();
        if has_moved && number > 0 {
            let _ = sys::unshare_and_close(0, number - 1);
        }
        has_moved
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.close_if_intact();
    }
}
