//! The segments: every pool's counters and every account's row in shared memory, which other processes
//! read without the program taking part. They need no file descriptor, and go with the process.
//!
//! A segment's first [`ROW`] bytes hold its magic and the number of bytes in use. In the pools' segment
//! each further row is one [`Counters`]. Accounts have segments of their own, made as they are needed.

use std::ffi::CStr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Counters;
use super::account_row::{ListedAccount, Row};
use crate::config;
use crate::os::sys::syscall;
use crate::os::{Access, Advice, Errno, Extent, Kernel, Linux, Lock, Rank, Word, shared_memory};
use crate::types::KIB;

/// Of the memory file that stands in for a System V segment.
pub(crate) const NAME: &CStr = c"numapool-stats";
/// Each ends in its layout's version.
pub(crate) const MAGIC: [u8; 16] = *b"numapool stats 1";
pub(crate) const ACCOUNTS_MAGIC: [u8; 16] = *b"numapool accts 1";
/// The size of the pools' segment, and of no other.
pub(crate) const BYTES: usize = 256 * KIB;
pub(crate) const ROW: usize = 256;
const _: () = assert!(size_of::<Counters>() == ROW);
const WORD: usize = size_of::<u64>();

pub(crate) const MOST_ACCOUNT_ROWS: usize = 1 << 20;
/// The first row of each of the accounts' segments, and the end of the last.
const ACCOUNT_ROWS: [usize; 5] = [0, 1 << 10, 1 << 14, 1 << 17, MOST_ACCOUNT_ROWS];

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

/// The pools', and then the accounts'.
static SEGMENTS: Lock<[State; ACCOUNT_ROWS.len()]> =
    Lock::new(Rank::Segment, [const { State::Unmade }; _]);

pub(crate) fn fork_lock() -> &'static Word {
    SEGMENTS.word()
}

impl State {
    /// Makes the segment if need be. `None` if there is none, or it cannot grow just now.
    fn growable(&mut self, magic: [u8; 16], bytes: usize) -> Option<&mut Segment> {
        if let Self::Unmade = self {
            *self = Segment::new(magic, bytes).map_or(Self::Absent, Self::Shared);
        }
        match self {
            Self::Shared(segment @ Segment { copy: None, .. }) => Some(segment),
            _ => None,
        }
    }
}

/// Zeroed counters that other processes can see; `None` if there is no segment or it is full.
pub(crate) fn new_row() -> Option<&'static Counters> {
    let mut segments = SEGMENTS.lock();
    let segment = segments[0].growable(MAGIC, BYTES)?;
    let row = segment.used;
    segment.grow_to(row + ROW)?;
    // SAFETY: `Counters` is only atomic integers, the row is aligned, and it is never unmapped.
    Some(unsafe { &*segment.memory.as_ptr().add(row).cast() })
}

/// The accounts' rows from `first` on, if one segment can have them all.
pub(super) fn account_rows(first: usize, count: usize) -> Option<&'static [Row]> {
    let index = ACCOUNT_ROWS.iter().position(|&start| first < start)?;
    let offset = |row: usize| ROW + (row - ACCOUNT_ROWS[index - 1]) * size_of::<Row>();
    let mut segments = SEGMENTS.lock();
    // One that is made in the middle of a fork would have no copy for the child.
    (!crate::os::is_forking()).then_some(())?;
    let bytes = offset(ACCOUNT_ROWS[index]).next_multiple_of(64 * KIB);
    let segment = segments[index].growable(ACCOUNTS_MAGIC, bytes)?;
    segment.grow_to(offset(first + count).max(segment.used))?;
    // SAFETY: a `Row` is only atomic integers, and these are aligned, in use, and never unmapped.
    Some(unsafe {
        std::slice::from_raw_parts(segment.memory.as_ptr().add(offset(first)).cast(), count)
    })
}

/// How many bytes are in use, by its first row, of a segment of `bytes`.
pub(crate) fn used_bytes_of(first_row: &[u8; ROW], bytes: usize) -> usize {
    let used = u64::from_ne_bytes(first_row.as_chunks().0[MAGIC.len() / WORD]);
    used.min(bytes as u64) as usize
}

/// The counters in a row that was read from another process's segment.
pub(crate) fn counters_in(row: &[u8; ROW]) -> Counters {
    // SAFETY: `Counters` is only integers, so any bytes of its size are a valid one.
    unsafe { row.as_ptr().cast::<Counters>().read_unaligned() }
}

/// The open accounts in a segment that was read from another process; none if it is not of accounts.
pub(crate) fn accounts_in(segment: &[u8]) -> impl Iterator<Item = ListedAccount> {
    let rows = segment.get(ROW..).filter(|_| segment.starts_with(&ACCOUNTS_MAGIC));
    rows.unwrap_or_default().as_chunks::<{ size_of::<Row>() }>().0.iter().filter_map(|row| {
        // SAFETY: a `Row` is only integers, so any bytes of its size are a valid one.
        unsafe { row.as_ptr().cast::<Row>().read_unaligned() }.listed()
    })
}

impl Segment {
    fn new(magic: [u8; 16], bytes: usize) -> Option<Self> {
        if !config::is_stat_on() {
            return None;
        }
        let segment = Self::map(bytes, ROW)?;
        for (word, bytes) in segment.words().iter().zip(magic.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        Some(segment)
    }

    fn map(bytes: usize, used: usize) -> Option<Self> {
        let memory = shared_memory::map(NAME, bytes).ok()?;
        let mut segment = Self { memory, used: 0, copy: None };
        if segment.grow_to(used).is_none() {
            // SAFETY: it was mapped above, and nothing else leads to it.
            let _ = unsafe { Linux.unmap(memory) };
            return None;
        }
        Some(segment)
    }

    fn grow_to(&mut self, used: usize) -> Option<()> {
        (used <= self.memory.len).then_some(())?;
        let (start, page) = (self.memory.start, Linux.page_size());
        let pages =
            Extent::between(start + self.used / page * page, start + used.next_multiple_of(page));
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
    for state in SEGMENTS.lock().iter_mut() {
        if let State::Shared(segment) = state
            && let Ok(memory) = Linux.map(segment.memory.len, Access::ReadWrite)
        {
            segment.copy_to(&Segment { memory, used: segment.used, copy: None });
            segment.copy = Some(memory);
        }
    }
}

pub(crate) fn after_fork() {
    for state in SEGMENTS.lock().iter_mut() {
        if let State::Shared(segment) = state
            && let Some(copy) = segment.copy.take()
        {
            // SAFETY: `before_fork` mapped it, and nothing else leads to it.
            let _ = unsafe { Linux.unmap(copy) };
        }
    }
}

/// Gives a forked child segments of its own at the same addresses, or else private figures. Returns
/// whether it has left all of its parent's.
///
/// # Safety
///
/// The caller must be the process's only thread.
pub(crate) unsafe fn in_child() -> bool {
    let mut has_left_all = true;
    for state in SEGMENTS.lock().iter_mut() {
        *state = match *state {
            // SAFETY: the caller's promise is passed on.
            State::Shared(Segment { memory, used, copy: Some(copy) }) => unsafe {
                replace(memory, used, copy)
            },
            // Without a copy, for lack of memory, the child counts on the parent's segment.
            State::Shared(_) => {
                has_left_all = false;
                State::Absent
            }
            _ => continue,
        };
    }
    has_left_all
}

/// # Safety
///
/// As for [`in_child`], and `copy` must be that of the segment at `memory`.
unsafe fn replace(memory: Extent, used: usize, copy: Extent) -> State {
    let take_place = |new: Extent| {
        let (flags, bytes) = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, memory.len);
        // SAFETY: the new mapping holds the same rows, so references to them stay valid.
        unsafe { syscall!(libc::SYS_mremap, new.start, bytes, bytes, flags, memory.start) }.is_ok()
    };
    let own = Segment::map(memory.len, used);
    own.iter().for_each(|own| Segment { memory: copy, used, copy: None }.copy_to(own));
    let (state, spare) = if own.as_ref().is_some_and(|own| take_place(own.memory)) {
        (State::Shared(Segment { memory, used, copy: None }), Some(copy))
    } else {
        take_place(copy);
        (State::Absent, own.map(|own| own.memory))
    };
    if let Some(spare) = spare {
        // SAFETY: this mapping was not moved, and nothing else leads to it.
        let _ = unsafe { Linux.unmap(spare) };
    }
    state
}
