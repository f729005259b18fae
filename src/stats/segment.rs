//! The segment: every pool's counters in shared memory, which other processes read without the
//! program taking part. It needs no file descriptor, and it goes with the process.
//!
//! The first row holds [`MAGIC`] and the number of bytes in use, and each further row one
//! [`Counters`].

use std::ffi::CStr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Counters;
use crate::config;
use crate::os::sys::syscall;
use crate::os::{Access, Advice, Errno, Extent, Kernel, Linux, Lock, Rank, Word, shared_memory};
use crate::types::KIB;

/// Of the memory file that stands in for a System V segment.
pub(crate) const NAME: &CStr = c"numapool-stats";
/// Ends in the layout's version.
pub(crate) const MAGIC: [u8; 16] = *b"numapool stats 1";
pub(crate) const BYTES: usize = 256 * KIB;
pub(crate) const ROW: usize = 256;
const _: () = assert!(size_of::<Counters>() == ROW);
const WORD: usize = size_of::<u64>();

enum State {
    Unmade,
    Absent,
    Shared(Segment),
}

struct Segment {
    memory: Extent,
    used: usize,
    /// During a fork, a private mapping with the figures that the child starts from.
    copy: Option<Extent>,
}

static STATE: Lock<State> = Lock::new(Rank::Segment, State::Unmade);

pub(crate) fn fork_lock() -> &'static Word {
    STATE.word()
}

/// Zeroed counters that other processes can see; `None` if there is no segment or it is full.
pub(crate) fn new_row() -> Option<&'static Counters> {
    let mut state = STATE.lock();
    if let State::Unmade = *state {
        *state = Segment::new().map_or(State::Absent, State::Shared);
    }
    let State::Shared(segment @ Segment { used: ..BYTES, copy: None, .. }) = &mut *state else {
        return None;
    };
    let row = segment.used;
    segment.grow_to(row + ROW)?;
    // SAFETY: `Counters` is only atomic integers, the row is aligned, and it is never unmapped.
    Some(unsafe { &*segment.memory.as_ptr().add(row).cast() })
}

/// How many bytes of a segment are in use, by its first row.
pub(crate) fn used_bytes(first_row: &[u8; ROW]) -> usize {
    let used = u64::from_ne_bytes(first_row.as_chunks().0[MAGIC.len() / WORD]);
    used.min(BYTES as u64) as usize
}

/// The counters in a row that was read from another process's segment.
pub(crate) fn counters_in(row: &[u8; ROW]) -> Counters {
    // SAFETY: `Counters` is only integers, so any bytes of its size are a valid one.
    unsafe { row.as_ptr().cast::<Counters>().read_unaligned() }
}

impl Segment {
    fn new() -> Option<Self> {
        if !config::is_stat_on() {
            return None;
        }
        let segment = Self::map(ROW)?;
        for (word, bytes) in segment.words().iter().zip(MAGIC.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        Some(segment)
    }

    fn map(used: usize) -> Option<Self> {
        let memory = shared_memory::map(NAME, BYTES).ok()?;
        let mut segment = Self { memory, used: 0, copy: None };
        if segment.grow_to(used).is_none() {
            // SAFETY: it was mapped above, and nothing else leads to it.
            let _ = unsafe { Linux.unmap(memory) };
            return None;
        }
        Some(segment)
    }

    fn grow_to(&mut self, used: usize) -> Option<()> {
        let pages = Extent { len: used.next_multiple_of(Linux.page_size()), ..self.memory };
        // Under strict overcommit, a plain first touch of a shared page could raise SIGBUS.
        // SAFETY: the pages are the segment's, and their contents stay.
        if let Err(Errno::EFAULT | Errno::ENOMEM) = unsafe { Linux.advise(pages, Advice::Populate) }
        {
            return None;
        }
        self.used = used;
        self.words()[MAGIC.len() / WORD].store(used as u64, Relaxed);
        Some(())
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the part in use is mapped and aligned, and is only ever used atomically.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.used / WORD) }
    }

    fn copy_to(&self, other: &Self) {
        for (from, to) in self.words().iter().zip(other.words()) {
            to.store(from.load(Relaxed), Relaxed);
        }
    }
}

/// Notes the figures before a fork, because the parent goes on changing them afterwards.
pub(crate) fn before_fork() {
    if let State::Shared(segment) = &mut *STATE.lock()
        && let Ok(memory) = Linux.map(BYTES, Access::ReadWrite)
    {
        segment.copy_to(&Segment { memory, used: segment.used, copy: None });
        segment.copy = Some(memory);
    }
}

pub(crate) fn after_fork() {
    if let State::Shared(segment) = &mut *STATE.lock()
        && let Some(copy) = segment.copy.take()
    {
        // SAFETY: `before_fork` mapped it, and nothing else leads to it.
        let _ = unsafe { Linux.unmap(copy) };
    }
}

/// Gives a forked child a segment of its own at the same address, or else private counters.
///
/// # Safety
///
/// The caller must be the process's only thread.
pub(crate) unsafe fn in_child() {
    let mut state = STATE.lock();
    // Without a copy, for lack of memory, the child counts on the parent's segment.
    let State::Shared(Segment { memory, used, copy: Some(copy) }) =
        std::mem::replace(&mut *state, State::Absent)
    else {
        return;
    };
    let take_place = |new: Extent| {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: the new mapping holds the same rows, so references to them stay valid.
        unsafe { syscall!(libc::SYS_mremap, new.start, BYTES, BYTES, flags, memory.start) }.is_ok()
    };
    let own = Segment::map(used);
    own.iter().for_each(|own| Segment { memory: copy, used, copy: None }.copy_to(own));
    let spare = if own.as_ref().is_some_and(|own| take_place(own.memory)) {
        *state = State::Shared(Segment { memory, used, copy: None });
        Some(copy)
    } else {
        take_place(copy);
        own.map(|own| own.memory)
    };
    if let Some(spare) = spare {
        // SAFETY: this mapping was not moved, and nothing else leads to it.
        let _ = unsafe { Linux.unmap(spare) };
    }
}
