//! Memory files: the pages behind shared replicas.
//!
//! A [`Draft`] is written by the process that made it. Sealing turns it into a [`Sealed`], which the
//! kernel lets nobody write, shrink or grow. Only those are ever mapped from another process's file.

use std::ffi::{CString, c_int};
use std::fs::{File, Permissions};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Duration;
use std::{io, ptr, slice};

use nix::sys::resource::{Resource, getrlimit};

use crate::os::{
    Errno, Extent, Linux, Pages, at_fork, not_executable, process, refusal_from, system_failure,
};
use crate::types::{Cause, Refusal};

const SEALS: c_int =
    libc::F_SEAL_WRITE | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;

fn io_failure(error: io::Error) -> Refusal {
    Refusal { cause: Cause::System, source: Some(error) }
}

/// An empty file that is in no directory, and that only its owner may open through `/proc`.
pub(crate) fn create(name: &str) -> io::Result<File> {
    let name = CString::new(name)?;
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name ends in a NUL.
    let create = |more| Errno::result(unsafe { libc::memfd_create(name.as_ptr(), flags | more) });
    let number = not_executable(create)?;
    // SAFETY: the descriptor is new, and nobody else has it.
    let file = unsafe { File::from_raw_fd(number) };
    file.set_permissions(Permissions::from_mode(0o400)).map(|()| file)
}

/// A path by which this process can open the same file again.
pub(crate) fn link_to(file: &File) -> PathBuf {
    format!("/proc/thread-self/fd/{}", file.as_raw_fd()).into()
}

/// The length of a file that can never change again, or `None` for any other.
pub(crate) fn sealed_len(file: &File) -> Option<usize> {
    // SAFETY: takes no pointer.
    let seals = Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) }).ok()?;
    // In this order, since the length is final only once the seals are there.
    (seals & SEALS == SEALS).then(|| file.metadata().ok())?.map(|it| it.len() as usize)
}

/// A shared mapping of a file from its start, unmapped on drop.
/// With a fork generation, it is one that children do not inherit.
struct View(Extent, Option<u32>);

impl View {
    fn new(file: &File, len: usize, protection: c_int) -> Result<Self, Refusal> {
        let (anywhere, file) = (ptr::null_mut(), file.as_raw_fd());
        // SAFETY: the kernel picks addresses that nothing uses.
        match unsafe { libc::mmap(anywhere, len, protection, libc::MAP_SHARED, file, 0) } {
            libc::MAP_FAILED => Err(refusal_from(Errno::last())),
            start => Ok(Self(Extent { start: start.expose_provenance(), len }, None)),
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if self.1.is_none_or(|generation| generation == at_fork::generation()) {
            // SAFETY: the mapping is this value's, and every borrow of it has ended.
            unsafe { libc::munmap(self.0.as_ptr().cast(), self.0.len) };
        }
    }
}

/// A file of zeros that is being filled.
pub(crate) struct Draft {
    file: File,
    view: View,
    /// The bytes from the start that have memory and may be written.
    ready: usize,
}

impl Draft {
    /// `len` is in whole pages. None of them has memory yet.
    pub(crate) fn new(name: &str, len: usize) -> Result<Self, Refusal> {
        // Passing this limit would raise SIGXFSZ.
        if getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(most, _)| most < len as u64) {
            return Err(io_failure(io::Error::other("RLIMIT_FSIZE is too low; raise `ulimit -f`")));
        }
        let file = create(name).map_err(io_failure)?;
        file.set_len(len as u64).map_err(io_failure)?;
        // Without access, so that `mlockall` does not fill it before it is bound.
        let mut view = View::new(&file, len, libc::PROT_NONE)?;
        // A child that kept a writable mapping would stop the file from being sealed.
        // SAFETY: the mapping is ours, and its contents do not change.
        Errno::result(unsafe { libc::madvise(view.0.as_ptr().cast(), len, libc::MADV_DONTFORK) })
            .map_err(system_failure)?;
        view.1 = Some(at_fork::generation());
        Ok(Self { file, view, ready: 0 })
    }

    pub(crate) fn extent(&self) -> Extent {
        self.view.0
    }

    /// Gives memory to the next `len` bytes, which are whole pages, and makes them writable. A
    /// shortage is an error here, where at a touch it could be SIGBUS.
    pub(super) fn extend(&mut self, len: usize) -> Result<Pages<'_>, Refusal> {
        let (whole, file) = (self.view.0, self.file.as_raw_fd());
        let next = Extent { start: whole.start + self.ready, len: len.min(whole.len - self.ready) };
        // SAFETY: takes no pointer, and leaves the contents as they are.
        let allocate = || unsafe { libc::fallocate(file, 0, self.ready as _, next.len as _) };
        while let Err(errno) = Errno::result(allocate()) {
            match errno {
                Errno::EINTR => {}
                Errno::ENOSPC => return Err(Cause::AddressSpace.into()),
                Errno::ENOMEM => return Err(Cause::NodeFull.into()),
                errno => return Err(system_failure(errno)),
            }
        }
        // SAFETY: whole pages of our mapping, which is borrowed for as long as the result lives.
        let pages = unsafe { Pages::unused(&Linux, next, next.start) };
        pages.open().map_err(refusal_from)?;
        self.ready += next.len;
        Ok(pages)
    }

    /// The part that has memory.
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: those bytes are mapped, writable and initialised. This is the only writable
        // mapping, and the file's mode lets nobody open it for another.
        unsafe { slice::from_raw_parts_mut(self.view.0.as_ptr(), self.ready) }
    }

    /// From here on other processes may find and map it.
    pub(crate) fn seal(self) -> Result<Sealed, Refusal> {
        let Self { file, view, .. } = self;
        let len = view.0.len;
        drop(view);
        // SAFETY: takes no pointer.
        let seal = || unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, SEALS) };
        // Busy while the kernel holds a page, or while a child that was forked in the moment before
        // MADV_DONTFORK has yet to `exec`.
        let mut tries_left = 20;
        while let Err(errno) = Errno::result(seal()) {
            if errno != Errno::EBUSY || tries_left == 0 {
                return Err(system_failure(errno));
            }
            tries_left -= 1;
            process::nap(Duration::from_millis(50));
        }
        Sealed::map(file, len)
    }
}

/// A read-only mapping of a sealed file. The file stays open, which is how others find it.
pub(crate) struct Sealed {
    view: View,
    file: File,
}

impl Sealed {
    /// Fails unless `file` is sealed at `len` bytes.
    pub(crate) fn map(file: File, len: usize) -> Result<Self, Refusal> {
        if sealed_len(&file) != Some(len) {
            return Err(system_failure(Errno::EINVAL));
        }
        // Before Linux 6.7 a sealed file cannot be shared through a descriptor that could write.
        let read_only = File::open(link_to(&file)).map_err(io_failure)?;
        Ok(Self { view: View::new(&read_only, len, libc::PROT_READ)?, file })
    }

    /// No other open memory file has it.
    pub(crate) fn inode(&self) -> Option<u64> {
        self.file.metadata().ok().map(|it| it.ino())
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is this value's, and the seals keep the file's length and contents.
        unsafe { slice::from_raw_parts(self.view.0.as_ptr(), self.view.0.len) }
    }
}
