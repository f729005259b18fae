//! System calls, made without libc.
//!
//! Another preloaded library may wrap any function of libc and allocate in the wrapper, which
//! would deadlock while a lock of the heap is held. libc's functions also change `errno`, and some
//! are cancellation points. `docs/host.md` lists the calls, and a test holds that list.

use std::ffi::{CStr, c_int, c_long, c_uint};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;
use std::{mem, ptr};

use super::{CpuMask, Errno, Extent, MAX_NODES, NodeMask};

/// The kernel reads one bit fewer of a node mask than it is told to.
pub(super) const MAXNODE: usize = MAX_NODES + 1;

/// The calls that glibc's `malloc` makes too.
const MINIMAL_CALLS: [c_long; 7] = [
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_futex,
    libc::SYS_write,
];

const UNDECIDED: u8 = 0;
const ALL: u8 = 1;
const MINIMAL: u8 = 2;

/// Relaxed: every thread would decide the same.
static ALLOWED: AtomicU8 = AtomicU8::new(UNDECIDED);

/// Whether `NUMAPOOL_SYSCALLS=minimal` is in force. Calls that glibc's `malloc` would not make then
/// fail with `EPERM` without being made.
#[inline]
pub(crate) fn is_minimal() -> bool {
    // The preload has no one first call.
    if cfg!(numapool_preload) {
        obey_syscalls_variable();
    }
    is_known_to_be_minimal()
}

/// Like the other variables, it governs only a process that uses the global heap. So the command
/// line, which only passes it on, is not confined by it.
#[inline]
pub(crate) fn obey_syscalls_variable() {
    #[cold]
    fn decide() {
        let is_minimal = super::process::is_variable_one_of("NUMAPOOL_SYSCALLS", &["minimal"]);
        ALLOWED.store(if is_minimal { MINIMAL } else { ALL }, Relaxed);
    }
    if ALLOWED.load(Relaxed) == UNDECIDED {
        decide();
    }
}

/// As [`is_minimal`], for the code that reads the environment on its behalf.
pub(super) fn is_known_to_be_minimal() -> bool {
    ALLOWED.load(Relaxed) == MINIMAL
}

/// Makes a system call, unless [`is_minimal`] forbids it. Arguments are cast to `usize`.
macro_rules! syscall {
    ($number:expr $(, $argument:expr)* $(,)?) => {
        $crate::os::sys::call($number, [$($argument as usize),*])
    };
}
pub(crate) use syscall;

/// # Safety
///
/// The arguments must be valid for the call, and its effect on memory must be sound.
#[inline]
pub(crate) unsafe fn call<const N: usize>(
    number: c_long,
    arguments: [usize; N],
) -> Result<usize, Errno> {
    if !MINIMAL_CALLS.contains(&number) && is_minimal() {
        return Err(Errno::EPERM);
    }
    // SAFETY: the caller's promise is passed on.
    unsafe { enter_kernel(number, arguments) }
}

/// # Safety
///
/// As for [`call`].
#[inline]
unsafe fn enter_kernel<const N: usize>(number: c_long, given: [usize; N]) -> Result<usize, Errno> {
    let [a, b, c, d, e, f] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a as isize => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        {
            result = match libc::syscall(number, a, b, c, d, e, f) {
                -1 => -Errno::last_raw() as isize,
                result => result as isize,
            };
        }
    }
    match result {
        -4095..0 => Err(errno_from(result)),
        _ => Ok(result as usize),
    }
}

#[cold]
#[inline(never)]
fn errno_from(result: isize) -> Errno {
    Errno::from_raw(-result as i32)
}

fn timespec(length: Duration) -> libc::timespec {
    let tv_sec = length.as_secs().try_into().unwrap_or(libc::time_t::MAX);
    libc::timespec { tv_sec, tv_nsec: length.subsec_nanos().into() }
}

// Threads and the process.

/// Sleeps while `word` holds `expected`. May return early, so the caller must check for itself.
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.map(timespec);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel reads the word and the timeout, which outlive the call.
    let _ = unsafe { syscall!(libc::SYS_futex, word.as_ptr(), operation, expected, timeout) };
}

/// Wakes up to `count` of the threads that sleep on `word`.
pub(crate) fn futex_wake(word: &AtomicU32, count: i32) {
    let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel uses only the word's address.
    let _ = unsafe { syscall!(libc::SYS_futex, word.as_ptr(), operation, count) };
}

pub(super) fn getpid() -> Result<u32, Errno> {
    // SAFETY: takes no arguments.
    unsafe { syscall!(libc::SYS_getpid) }.map(|id| id as u32)
}

/// Asks the kernel, because after a raw `clone` libc still has the parent's.
pub(crate) fn gettid() -> Result<u32, Errno> {
    // SAFETY: takes no arguments.
    unsafe { syscall!(libc::SYS_gettid) }.map(|id| id as u32)
}

/// Minor ones, since it started; zero if the kernel will not say.
pub(crate) fn page_faults_of_thread() -> u64 {
    // SAFETY: zeros are a valid record, and the kernel writes only that.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        let _ = syscall!(libc::SYS_getrusage, libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_minflt as u64
    }
}

pub(super) fn membarrier(command: c_int) -> Result<(), Errno> {
    // SAFETY: takes no pointers.
    unsafe { syscall!(libc::SYS_membarrier, command) }.map(drop)
}

/// The soft limit on a resource; `None` if there is none or it cannot be read.
pub(super) fn soft_limit(resource: c_int) -> Option<u64> {
    let mut soft_and_hard = [0u64; 2];
    // SAFETY: the kernel writes two 64-bit words, and no new limit is passed.
    unsafe { syscall!(libc::SYS_prlimit64, 0, resource, 0, &raw mut soft_and_hard) }.ok()?;
    Some(soft_and_hard[0]).filter(|&soft| soft != u64::MAX)
}

pub(super) fn sysinfo() -> Result<libc::sysinfo, Errno> {
    // SAFETY: `sysinfo` is plain integers, and the kernel writes one.
    unsafe {
        let mut machine: libc::sysinfo = mem::zeroed();
        syscall!(libc::SYS_sysinfo, &raw mut machine).map(|_| machine)
    }
}

/// Changes this thread's blocked signals, and returns those from before. Signal N is bit N - 1.
pub(super) fn mask_signals(how: c_int, signals: u64) -> Result<u64, Errno> {
    let mut before = 0u64;
    // SAFETY: the kernel reads one set of 8 bytes and writes another.
    unsafe { syscall!(libc::SYS_rt_sigprocmask, how, &raw const signals, &raw mut before, 8) }?;
    Ok(before)
}

/// Discards one of `signals`, if any is pending.
pub(super) fn discard_signal(signals: u64) {
    let at_once = timespec(Duration::ZERO);
    // SAFETY: the kernel reads the set and the timeout.
    let _ = unsafe {
        syscall!(libc::SYS_rt_sigtimedwait, &raw const signals, 0, &raw const at_once, 8)
    };
}

pub(super) fn set_thread_name(name: &CStr) {
    // SAFETY: the kernel reads the string.
    let _ = unsafe { syscall!(libc::SYS_prctl, libc::PR_SET_NAME, name.as_ptr()) };
}

// CPUs and nodes.

/// `thread` is 0 for the caller.
pub(super) fn affinity(thread: u32) -> Result<CpuMask, Errno> {
    let mut cpus = CpuMask::EMPTY;
    let (bytes, words) = (size_of_val(&cpus.0), cpus.0.as_mut_ptr());
    // SAFETY: the kernel writes at most `bytes` bytes.
    unsafe { syscall!(libc::SYS_sched_getaffinity, thread, bytes, words) }?;
    Ok(cpus)
}

pub(super) fn set_affinity(cpus: &CpuMask) -> Result<(), Errno> {
    let (bytes, words) = (size_of_val(&cpus.0), cpus.0.as_ptr());
    // SAFETY: the kernel reads at most `bytes` bytes.
    unsafe { syscall!(libc::SYS_sched_setaffinity, 0, bytes, words) }.map(drop)
}

pub(super) fn current_node() -> Result<u32, Errno> {
    let mut node: c_uint = 0;
    // SAFETY: the kernel writes one integer, and skips the null pointer for the CPU.
    unsafe { syscall!(libc::SYS_getcpu, 0, &raw mut node) }?;
    Ok(node)
}

/// This thread's mode, with its flags, and nodes; or what `flags` asks for instead.
pub(super) fn memory_policy(flags: usize, address: usize) -> Result<(c_int, NodeMask), Errno> {
    let (mut mode, mut nodes): (c_int, _) = (0, NodeMask::EMPTY);
    // SAFETY: the kernel writes one integer and MAXNODE - 1 bits.
    unsafe {
        syscall!(
            libc::SYS_get_mempolicy,
            &raw mut mode,
            nodes.0.as_mut_ptr(),
            MAXNODE,
            address,
            flags
        )
    }?;
    Ok((mode, nodes))
}

/// Whether this process surely has no such thread any more.
pub(crate) fn has_thread_ended(process: u32, thread: u32) -> bool {
    // SAFETY: takes no pointers, and signal 0 is never delivered.
    unsafe { syscall!(libc::SYS_tgkill, process, thread, 0) }.is_err_and(|it| it == Errno::ESRCH)
}

// Memory. The calls behind the `Kernel` trait are in `linux`.

/// Maps `bytes` where the kernel chooses. `file` is -1 for anonymous memory.
pub(super) fn map(
    bytes: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
) -> Result<Extent, Errno> {
    let flags = flags & !libc::MAP_FIXED;
    // SAFETY: without MAP_FIXED the kernel picks addresses that nothing uses.
    let start = unsafe { syscall!(libc::SYS_mmap, 0, bytes, protection, flags, file) }?;
    Ok(Extent { start, len: bytes })
}

/// Says for each page from `start` on, without touching it, whether it is in memory: the lowest bit
/// of one byte for each. A page that has been swapped out is not.
pub(crate) fn resident_pages(start: usize, pages: &mut [u8]) -> Result<(), Errno> {
    let bytes = pages.len() * super::c_runtime::auxiliary_value(libc::AT_PAGESZ);
    // SAFETY: the kernel writes one byte for each page, and checks the range.
    unsafe { syscall!(libc::SYS_mincore, start, bytes, pages.as_mut_ptr()) }.map(drop)
}

pub(crate) fn lock_pages(extent: Extent) -> Result<(), Errno> {
    // SAFETY: locking changes no contents, and the kernel checks the range.
    unsafe { syscall!(libc::SYS_mlock, extent.start, extent.len) }.map(drop)
}

pub(crate) fn unlock_pages(extent: Extent) {
    // SAFETY: as for `lock_pages`.
    let _ = unsafe { syscall!(libc::SYS_munlock, extent.start, extent.len) };
}

/// Makes heap pages writable, inherited by children and part of core dumps, as new ones are.
#[inline(never)]
pub(crate) fn restore_access(Extent { start, len }: Extent) {
    // SAFETY: access only widens, and no contents change.
    unsafe {
        let _ = syscall!(libc::SYS_mprotect, start, len, libc::PROT_READ | libc::PROT_WRITE);
        for advice in [libc::MADV_DOFORK, libc::MADV_KEEPONFORK, libc::MADV_DODUMP] {
            let _ = syscall!(libc::SYS_madvise, start, len, advice);
        }
    }
}

/// A forked child finds zeros in the region, which is raw memory that only unsafe code can read.
pub(crate) fn wipe_on_fork(region: crate::types::Region) -> Result<(), Errno> {
    // SAFETY: this process's contents stay, and whoever forks answers for what the child reads.
    unsafe { syscall!(libc::SYS_madvise, region.as_ptr(), region.bytes, libc::MADV_WIPEONFORK) }
        .map(drop)
}

/// Zeros in a mapping of their own, for good. Its pages cost nothing until they are used.
pub(crate) fn map_words<const N: usize>() -> Result<&'static [AtomicU64; N], Errno> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let words = map(size_of::<[u64; N]>(), libc::PROT_READ | libc::PROT_WRITE, flags, -1)?;
    // SAFETY: the mapping is zeroed, aligned and never unmapped.
    Ok(unsafe { &*words.as_ptr().cast() })
}

/// Keeps a first touch of `words` from costing a whole huge page.
pub(crate) fn keep_to_small_pages(words: &[AtomicU64]) {
    let (start, bytes) = (words.as_ptr(), size_of_val(words));
    // SAFETY: no contents change.
    let _ = unsafe { syscall!(libc::SYS_madvise, start, bytes, libc::MADV_NOHUGEPAGE) };
}

// System V segments, for `shared_memory`.

/// How many segments the system allows, and how many pages in all.
pub(super) fn segment_limits() -> Result<(usize, usize), Errno> {
    let mut limits = [0usize; 9];
    // SAFETY: the kernel writes a `struct shminfo64`, which is nine words.
    unsafe { syscall!(libc::SYS_shmctl, 0, libc::IPC_INFO, &raw mut limits) }?;
    let [_largest, _smallest, segments, _per_process, pages, ..] = limits;
    Ok((segments, pages))
}

pub(super) fn get_segment(key: c_int, bytes: usize, flags: c_int) -> Result<c_int, Errno> {
    // SAFETY: takes no pointers.
    unsafe { syscall!(libc::SYS_shmget, key, bytes, flags) }.map(|id| id as c_int)
}

pub(super) fn attach_segment(id: c_int, flags: c_int) -> Result<usize, Errno> {
    // SAFETY: the kernel picks addresses that nothing uses.
    unsafe { syscall!(libc::SYS_shmat, id, 0, flags) }
}

/// It lasts as long as any process has it attached.
pub(super) fn remove_segment(id: c_int) {
    // SAFETY: takes no pointers.
    let _ = unsafe { syscall!(libc::SYS_shmctl, id, libc::IPC_RMID) };
}

pub(super) fn segment_status(id: c_int) -> Result<libc::shmid_ds, Errno> {
    // SAFETY: `shmid_ds` is plain integers, and the kernel writes one.
    unsafe {
        let mut status: libc::shmid_ds = mem::zeroed();
        syscall!(libc::SYS_shmctl, id, libc::IPC_STAT, &raw mut status).map(|_| status)
    }
}

pub(super) fn set_segment_mode(id: c_int, mode: u16) -> Result<(), Errno> {
    let mut status = segment_status(id)?;
    status.shm_perm.mode = mode as _;
    // SAFETY: the kernel reads one `shmid_ds`.
    unsafe { syscall!(libc::SYS_shmctl, id, libc::IPC_SET, &raw const status) }.map(drop)
}

/// Fills `buffer` from the start of a segment, a whole word at a time since its maker is writing.
pub(super) fn copy_segment(id: c_int, buffer: &mut [u8]) -> Result<(), Errno> {
    let start = attach_segment(id, libc::SHM_RDONLY)?;
    // Asked only now, when the id can no longer pass to another segment.
    let size = segment_status(id).map(|status| status.shm_segsz.next_multiple_of(8));
    let fits = size.is_ok_and(|size| buffer.len() <= size);
    // SAFETY: the words are mapped and aligned, and nothing leads to the mapping afterwards.
    unsafe {
        let words = buffer.as_chunks_mut().0.iter_mut().filter(|_| fits);
        for (index, word) in words.enumerate() {
            *word = (start as *const u64).add(index).read_volatile().to_ne_bytes();
        }
        syscall!(libc::SYS_shmdt, start)?;
    }
    if fits { Ok(()) } else { Err(Errno::EINVAL) }
}

// Files. `Descriptor` answers for which numbers are ours.

/// Passes a file's contents to `sink`. This serves [`is_minimal`], so the caller must check that.
pub(super) fn read_file(path: &CStr, sink: &mut dyn FnMut(&[u8])) -> Result<(), Errno> {
    read_with(libc::SYS_read, path, sink)
}

pub(super) fn subdirectories(path: &CStr, found: &mut dyn FnMut(&[u8])) -> Result<(), Errno> {
    read_with(libc::SYS_getdents64, path, &mut |mut entries| {
        // A `linux_dirent64` is an inode and an offset, then its length, type and name.
        while let Some([low, high, kind, rest @ ..]) = entries.get(16..) {
            let name = CStr::from_bytes_until_nul(rest).unwrap_or_default().to_bytes();
            if *kind == libc::DT_DIR && !matches!(name, b"." | b"..") {
                found(name);
            }
            entries = &entries[usize::from(u16::from_ne_bytes([*low, *high]))..];
        }
    })
}

/// Reads `path` to its end with `reader`, which is `read` or `getdents64`.
fn read_with(reader: c_long, path: &CStr, sink: &mut dyn FnMut(&[u8])) -> Result<(), Errno> {
    let (here, flags) = (libc::AT_FDCWD as usize, (libc::O_RDONLY | libc::O_CLOEXEC) as usize);
    // SAFETY: the kernel reads the string.
    let file = unsafe { enter_kernel(libc::SYS_openat, [here, path.as_ptr() as usize, flags]) }?;
    let mut buffer = [0u8; 512];
    let outcome = loop {
        let arguments = [file, buffer.as_mut_ptr() as usize, buffer.len()];
        // SAFETY: the kernel writes at most the buffer's length.
        match unsafe { enter_kernel(reader, arguments) } {
            Ok(0) => break Ok(()),
            Ok(length) => sink(&buffer[..length]),
            Err(Errno::EINTR) => {}
            Err(errno) => break Err(errno),
        }
    };
    // SAFETY: the descriptor was opened above and is not used again.
    let _ = unsafe { enter_kernel(libc::SYS_close, [file]) };
    outcome
}

pub(super) fn open(path: &CStr, flags: c_int, mode: u32) -> Result<c_int, Errno> {
    // SAFETY: the kernel reads the string.
    unsafe { syscall!(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags, mode) }
        .map(|file| file as c_int)
}

pub(super) fn memfd_create(name: &CStr, flags: c_uint) -> Result<c_int, Errno> {
    // SAFETY: the kernel reads the string.
    unsafe { syscall!(libc::SYS_memfd_create, name.as_ptr(), flags) }.map(|file| file as c_int)
}

/// The calls on a descriptor that take only numbers.
pub(super) enum FileCall {
    Close,
    /// To the lowest free number from this one on.
    Duplicate(c_int),
    SetFlags(c_int),
    SetMode(u32),
    SetLen(u64),
    Lock(c_int),
}

pub(super) fn on_file(file: c_int, what: FileCall) -> Result<usize, Errno> {
    // SAFETY: none of these takes a pointer.
    unsafe {
        match what {
            FileCall::Close => syscall!(libc::SYS_close, file),
            FileCall::Duplicate(to) => syscall!(libc::SYS_fcntl, file, libc::F_DUPFD_CLOEXEC, to),
            FileCall::SetFlags(flags) => syscall!(libc::SYS_fcntl, file, libc::F_SETFL, flags),
            FileCall::SetMode(mode) => syscall!(libc::SYS_fchmod, file, mode),
            FileCall::SetLen(bytes) => syscall!(libc::SYS_ftruncate, file, bytes),
            FileCall::Lock(how) => syscall!(libc::SYS_flock, file, how),
        }
    }
}

/// Gives this thread a table of descriptors of its own, without the numbers from `first` to `last`.
pub(super) fn unshare_and_close(first: u32, last: u32) -> Result<(), Errno> {
    // SAFETY: takes no pointers, and other threads keep their descriptors.
    unsafe { syscall!(libc::SYS_close_range, first, last, libc::CLOSE_RANGE_UNSHARE) }.map(drop)
}

pub(super) fn status(file: c_int) -> Result<libc::stat, Errno> {
    // SAFETY: `stat` is plain integers, and the kernel writes one.
    unsafe {
        let mut status: libc::stat = mem::zeroed();
        syscall!(libc::SYS_fstat, file, &raw mut status).map(|_| status)
    }
}

pub(super) fn write(file: c_int, bytes: &[u8]) -> Result<usize, Errno> {
    // SAFETY: the kernel reads the slice.
    unsafe { syscall!(libc::SYS_write, file, bytes.as_ptr(), bytes.len()) }
}

pub(super) fn write_at(file: c_int, bytes: *const [u8], offset: u64) -> Result<usize, Errno> {
    // SAFETY: the kernel only reads, and checks the range.
    unsafe { syscall!(libc::SYS_pwrite64, file, bytes.cast::<u8>(), bytes.len(), offset) }
}

pub(crate) fn current_directory(buffer: &mut [u8]) -> Result<&[u8], Errno> {
    // SAFETY: the kernel writes no more than the buffer holds.
    let with_nul = unsafe { syscall!(libc::SYS_getcwd, buffer.as_mut_ptr(), buffer.len()) }?;
    Ok(&buffer[..with_nul.saturating_sub(1)])
}

pub(crate) fn read_link<'a>(link: &CStr, buffer: &'a mut [u8]) -> Result<&'a [u8], Errno> {
    let (start, room) = (buffer.as_mut_ptr(), buffer.len());
    // SAFETY: the kernel reads the string, and writes no more than the buffer holds.
    let len =
        unsafe { syscall!(libc::SYS_readlinkat, libc::AT_FDCWD, link.as_ptr(), start, room) }?;
    Ok(&buffer[..len])
}

/// Gives an io_uring an empty table of buffers.
#[cfg(feature = "io-uring")]
pub(crate) fn create_ring_buffers(ring: c_int, slots: u16) -> Result<(), Errno> {
    const IORING_REGISTER_BUFFERS2: u32 = 15;
    const IORING_RSRC_REGISTER_SPARSE: u32 = 1;
    /// `struct io_uring_rsrc_register`
    #[repr(C)]
    struct Register {
        count: u32,
        flags: u32,
        unused: [u64; 3],
    }
    let table =
        Register { count: slots.into(), flags: IORING_RSRC_REGISTER_SPARSE, unused: [0; 3] };
    let (table, bytes) = (&raw const table, size_of::<Register>());
    // SAFETY: the kernel reads the record, and a sparse table points to nothing.
    unsafe { syscall!(libc::SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS2, table, bytes) }
        .map(drop)
}

/// Fills a slot of an io_uring's table of buffers, or with an empty extent at 0 clears it.
#[cfg(feature = "io-uring")]
pub(crate) fn set_ring_buffer(ring: c_int, slot: u16, buffer: Extent) -> Result<(), Errno> {
    const IORING_REGISTER_BUFFERS_UPDATE: u32 = 16;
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
    let buffer = libc::iovec { iov_base: buffer.as_ptr().cast(), iov_len: buffer.len };
    let buffers = (&raw const buffer).expose_provenance() as u64;
    let update = Update { slot: slot.into(), buffers, count: 1, ..Update::default() };
    let (opcode, bytes) = (IORING_REGISTER_BUFFERS_UPDATE, size_of::<Update>());
    // SAFETY: the kernel reads the record and the one `iovec` during the call. Pinning changes no
    // contents, and whoever submits I/O answers for what that touches.
    unsafe { syscall!(libc::SYS_io_uring_register, ring, opcode, &raw const update, bytes) }
        .map(drop)
}
