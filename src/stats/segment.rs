//! The segment: every pool's counters in one nameless file, which other processes read through
//! `/proc/PID/fd`. It is sealed, so they can neither change nor shrink it, and it goes with the
//! process.
//!
//! The first row holds [`MAGIC`], and each further row one [`Counters`].

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Counters;
use crate::os::{Descriptor, Errno, ForkLock, Kernel, Linux, Lock, process};
use crate::types::KIB;

pub(crate) const NAME: &CStr = c"numapool-stats";
/// Ends in the layout's version.
pub(crate) const MAGIC: [u8; 16] = *b"numapool stats 1";
pub(crate) const BYTES: usize = 256 * KIB;
pub(crate) const ROW: usize = 256;
const _: () = assert!(size_of::<Counters>() == ROW);
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

enum State {
    Unmade,
    Absent,
    Shared(Segment),
}

struct Segment {
    start: usize,
    used: usize,
    file: Descriptor,
    /// During a fork, a private mapping with the figures that the child starts from.
    copy: Option<usize>,
}

static STATE: Lock<State> = Lock::new(State::Unmade);

pub(crate) fn fork_lock() -> &'static dyn ForkLock {
    &STATE
}

/// Zeroed counters that other processes can see; `None` if there is no segment or it is full.
pub(crate) fn new_row() -> Option<&'static Counters> {
    let mut state = STATE.lock();
    if let State::Unmade = *state {
        // SAFETY: the kernel chooses the address.
        let segment = is_wanted().then(|| unsafe { Segment::map(&MAGIC, None) }).flatten();
        *state = segment.map_or(State::Absent, State::Shared);
    }
    let State::Shared(segment @ Segment { used: ..BYTES, copy: None, .. }) = &mut *state else {
        return None;
    };
    let row = segment.start + segment.used;
    let page = at(row - row % Linux.page_size());
    // Under strict overcommit, a plain first touch of a shared page could raise SIGBUS.
    // SAFETY: the page is the segment's, and its contents stay.
    let outcome = unsafe { libc::madvise(page, 1, libc::MADV_POPULATE_WRITE) };
    if matches!(Errno::result(outcome), Err(Errno::EFAULT | Errno::ENOMEM)) {
        return None;
    }
    segment.used += ROW;
    // SAFETY: `Counters` is only atomic integers, the row is aligned, and it is never unmapped.
    Some(unsafe { &*at(row).cast() })
}

/// The counters in a row that was read from another process's segment.
pub(crate) fn counters_in(row: &[u8; ROW]) -> Counters {
    // SAFETY: `Counters` is only integers, so any bytes of its size are a valid one.
    unsafe { row.as_ptr().cast::<Counters>().read_unaligned() }
}

fn is_wanted() -> bool {
    let mut is_wanted = true;
    process::for_each_variable(&mut |entry| {
        if let Some(value) = entry.strip_prefix(b"NUMAPOOL_STAT=") {
            let value = str::from_utf8(value).unwrap_or("").trim().trim_matches(['"', '\'']);
            is_wanted =
                !["off", "0", "false", "no"].iter().any(|no| value.eq_ignore_ascii_case(no));
        }
    });
    is_wanted
}

fn at(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

impl Segment {
    /// A new file that starts with `contents`.
    ///
    /// # Safety
    ///
    /// `over` must be the start of a segment that no other thread is using.
    unsafe fn map(contents: &[u8], over: Option<usize>) -> Option<Self> {
        let file = Descriptor::in_memory(NAME, BYTES).ok()?;
        file.write_at(contents, 0).ok().filter(|&written| written == contents.len())?;
        let flags = libc::MAP_SHARED | over.map_or(0, |_| libc::MAP_FIXED);
        // SAFETY: a new mapping, or one that the caller lets be replaced.
        let start = unsafe {
            libc::mmap(at(over.unwrap_or(0)), BYTES, READ_WRITE, flags, file.number(), 0)
        };
        (start != libc::MAP_FAILED).then_some(())?;
        file.seal();
        let used = contents.len().next_multiple_of(ROW);
        Some(Self { start: start.expose_provenance(), used, file, copy: None })
    }
}

/// Notes the figures before a fork, because the parent goes on changing them afterwards.
pub(crate) fn before_fork() {
    let State::Shared(segment) = &mut *STATE.lock() else { return };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping.
    let copy = unsafe { libc::mmap(ptr::null_mut(), BYTES, READ_WRITE, flags, -1, 0) };
    if copy != libc::MAP_FAILED {
        for offset in (0..segment.used).step_by(size_of::<u64>()) {
            // SAFETY: both words are mapped and aligned, and the segment's is only used atomically.
            unsafe {
                let word = AtomicU64::from_ptr(at(segment.start + offset).cast()).load(Relaxed);
                copy.byte_add(offset).cast::<u64>().write(word);
            }
        }
        segment.copy = Some(copy.expose_provenance());
    }
}

pub(crate) fn after_fork() {
    if let State::Shared(segment) = &mut *STATE.lock()
        && let Some(copy) = segment.copy.take()
    {
        // SAFETY: `before_fork` mapped it, and nothing else leads to it.
        unsafe { libc::munmap(at(copy), BYTES) };
    }
}

/// Gives a forked child a segment of its own at the same address, or else private counters.
///
/// # Safety
///
/// The caller must be the process's only thread.
pub(crate) unsafe fn in_child() {
    let mut state = STATE.lock();
    let State::Shared(Segment { start, used, file, copy }) =
        std::mem::replace(&mut *state, State::Absent)
    else {
        return;
    };
    drop(file);
    // Without a copy, for lack of memory, the child counts on the parent's segment.
    let Some(copy) = copy else { return };
    // SAFETY: the copy is this function's alone, and whatever replaces the segment holds the same
    // rows, so references to them stay valid.
    unsafe {
        match Segment::map(std::slice::from_raw_parts(at(copy).cast(), used), Some(start)) {
            Some(segment) => {
                *state = State::Shared(segment);
                libc::munmap(at(copy), BYTES);
            }
            None => {
                let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                libc::mremap(at(copy), BYTES, BYTES, flags, at(start));
            }
        }
    }
}
