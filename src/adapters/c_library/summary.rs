//! Raises the peaks in the summary file as they happen. A report at exit would be lost to `_exit`,
//! `exec`, a fatal signal or a closed stderr.

use std::ffi::OsStr;
use std::fs::OpenOptions;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::malloc::keeping_errno;
use super::summary_file::{BYTES, MAGIC, ROWS, VARIABLE};
use crate::adapters::global::pools;
use crate::os::{StaticRef, process};
use crate::pool::{self, Pool};
use crate::stats::raise;

type Rows = [[AtomicUsize; 2]; ROWS];

static SHARED: StaticRef<Rows> = StaticRef::empty();

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = attach;

extern "C" fn attach() {
    keeping_errno(|| {
        process::for_each_variable(&mut |entry| {
            if let Some([b'=', path @ ..]) = entry.strip_prefix(VARIABLE.as_bytes()) {
                SHARED.set(map(OsStr::from_bytes(path)));
            }
        });
    });
    if let Some(rows) = SHARED.get() {
        // Other libraries' constructors may have allocated already.
        pools::placed().chain(pools::existing_unplaced()).for_each(|pool| report(rows, pool));
    }
}

/// A daemon can outlive the file and pass its path on, so nothing is taken on trust.
fn map(path: &OsStr) -> Option<&'static Rows> {
    let is_plausible = |file: std::fs::Metadata| file.is_file() && file.len() == BYTES as u64;
    std::fs::metadata(path).is_ok_and(is_plausible).then_some(())?;
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = OpenOptions::new().read(true).write(true).custom_flags(flags).open(path).ok()?;
    let mut magic = [0; MAGIC.len()];
    file.read_exact_at(&mut magic, 0).ok().filter(|()| magic == MAGIC)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping, never unmapped, whose aligned rows every process treats as atomics.
    unsafe {
        let start =
            libc::mmap(ptr::null_mut(), BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
        (start != libc::MAP_FAILED).then(|| &*start.byte_add(MAGIC.len()).cast())
    }
}

/// For a block that came by a slow path, which is where peaks rise.
#[inline(always)]
pub(super) fn note(block: *mut u8) {
    if let Some(rows) = SHARED.get()
        && let Some(pool) = pool::owner(block.addr())
    {
        report(rows, pool);
    }
}

#[inline(never)]
fn report(rows: &Rows, pool: &Pool) {
    let row = pools::node_of(pool).map_or(0, |node| node.get() as usize + 1);
    if let Some([peak, held_peak]) = rows.get(row) {
        raise(peak, pool.counters().peak.load(Relaxed));
        raise(held_peak, pool.counters().held_peak.load(Relaxed));
    }
}
