//! The system calls of staging pools.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::os::Errno;
use crate::types::Region;

/// The forks between the first process and this one. Relaxed: it changes only while a process has
/// one thread.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Tells a process from its forked children. The id alone can repeat in a new PID namespace, and
/// the generation alone misses a raw `clone`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Origin {
    process: u32,
    generation: u32,
}

impl Origin {
    pub(super) fn here() -> Self {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
        }
        // Relaxed: it only picks the one thread that registers.
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        if !IS_COUNTING.load(Relaxed) && !IS_COUNTING.swap(true, Relaxed) {
            // SAFETY: the handler only changes an atomic.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
        Self { process: std::process::id(), generation: GENERATION.load(Relaxed) }
    }

    pub(super) fn is_this_process(self) -> bool {
        self == Self::here()
    }
}

pub(super) fn lock(region: Region) -> io::Result<()> {
    // SAFETY: locking changes no contents, and the kernel checks the range.
    Errno::result(unsafe { libc::mlock(region.as_ptr().cast(), region.bytes) })?;
    Ok(())
}

pub(super) fn unlock(region: Region) {
    // SAFETY: as for `lock`.
    unsafe { libc::munlock(region.as_ptr().cast(), region.bytes) };
}

/// The advice outlasts the region, on address space that only its staging pool uses.
pub(super) fn wipe_on_fork(region: Region) -> io::Result<()> {
    // SAFETY: this process's contents stay, and a staging pool's hold only bytes.
    let outcome =
        unsafe { libc::madvise(region.as_ptr().cast(), region.bytes, libc::MADV_WIPEONFORK) };
    Errno::result(outcome)?;
    Ok(())
}

/// A ring's table of buffers, through its descriptor alone, which the `io-uring` crate cannot do.
#[cfg(feature = "io-uring")]
pub(super) mod buffer_table {
    use std::io;
    use std::os::fd::{AsRawFd, BorrowedFd};

    use crate::os::Errno;
    use crate::types::Region;

    const IORING_REGISTER_BUFFERS2: u32 = 15;
    const IORING_REGISTER_BUFFERS_UPDATE: u32 = 16;
    const IORING_RSRC_REGISTER_SPARSE: u32 = 1;

    /// `struct io_uring_rsrc_register`
    #[derive(Default)]
    #[repr(C)]
    struct Register {
        count: u32,
        flags: u32,
        unused: [u64; 3],
    }

    /// `struct io_uring_rsrc_update2`
    #[derive(Default)]
    #[repr(C)]
    struct Update {
        slot: u32,
        reserved: u32,
        buffers: u64,
        tags: u64,
        count: u32,
        reserved_too: u32,
    }

    /// # Safety
    ///
    /// `argument` must be what the kernel expects for `opcode`.
    unsafe fn call<T>(ring: BorrowedFd<'_>, opcode: u32, argument: &T) -> io::Result<()> {
        let (ring, argument) = (ring.as_raw_fd(), std::ptr::from_ref(argument));
        // SAFETY: the caller's promise is passed on.
        let outcome = unsafe {
            libc::syscall(libc::SYS_io_uring_register, ring, opcode, argument, size_of::<T>())
        };
        Errno::result(outcome)?;
        Ok(())
    }

    pub(in super::super) fn create(ring: BorrowedFd<'_>, slots: u16) -> io::Result<()> {
        let table =
            Register { count: slots.into(), flags: IORING_RSRC_REGISTER_SPARSE, unused: [0; 3] };
        // SAFETY: a sparse table points to nothing.
        unsafe { call(ring, IORING_REGISTER_BUFFERS2, &table) }
    }

    /// Fills a slot, or with `None` empties it.
    pub(in super::super) fn set(
        ring: BorrowedFd<'_>,
        slot: u16,
        region: Option<Region>,
    ) -> io::Result<()> {
        let buffer = libc::iovec {
            iov_base: region.map_or(std::ptr::null_mut(), |region| region.as_ptr().cast()),
            iov_len: region.map_or(0, |region| region.bytes),
        };
        let buffers = (&raw const buffer).expose_provenance() as u64;
        let update = Update { slot: slot.into(), buffers, count: 1, ..Update::default() };
        // SAFETY: the kernel reads the one `iovec` during the call. Pinning changes no contents,
        // and whoever submits I/O answers for what that touches.
        unsafe { call(ring, IORING_REGISTER_BUFFERS_UPDATE, &update) }
    }
}
