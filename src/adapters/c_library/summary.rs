//! Raises the figures in the summary file as they happen. A report at exit would be lost to `_exit`,
//! `exec`, a fatal signal or a closed stderr.

use std::ffi::OsStr;
use std::fs::OpenOptions;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::errors::{describe, keeping_errno};
use super::summary_file::{BYTES, COLUMNS, MAGIC, ROWS, VARIABLE, WORDS};
use crate::os::{StaticRef, process};
use crate::pool::{self, Block};
use crate::registry::global;
use crate::stats::{Counters, PoolKind, raise};

type Words = [AtomicUsize; WORDS];

static SHARED: StaticRef<Words> = StaticRef::empty();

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
    // Other libraries' constructors may have allocated already.
    SHARED.get().into_iter().for_each(report_all);
}

/// A daemon can outlive the file and pass its path on, so nothing is taken on trust.
fn map(path: &OsStr) -> Option<&'static Words> {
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

/// For the outcome of a slow path, which is where the figures change.
#[inline(always)]
pub(super) fn note(block: Option<&Block>) {
    if let Some(words) = SHARED.get() {
        report(words, block);
    }
}

#[inline(never)]
fn report(words: &Words, block: Option<&Block>) {
    match block.and_then(|block| pool::owner(block.as_ptr().addr())) {
        Some(pool) => {
            report_row(words, pool.counters());
            report_row(words, pool.budget().root().counters());
        }
        None => report_all(words),
    }
}

fn report_row(words: &Words, counters: &Counters) {
    let Some((kind, node)) = counters.identity() else { return };
    let row = if kind == PoolKind::Unplaced { 0 } else { node.get() as usize + 1 };
    let counts = [&counters.failures, &counters.waits, &counters.spills_in];
    let [failures, waits, spills] = counts.map(|count| count.load(Relaxed) as usize);
    let limit = counters.limit().map_or(0, |limit| limit + 1);
    let (peak, held_peak) = (counters.peak.load(Relaxed), counters.held_peak.load(Relaxed));
    let figures: [_; COLUMNS] = [peak, held_peak, limit, failures, waits, spills];
    words.iter().skip(row * COLUMNS).zip(figures).for_each(|(word, figure)| raise(word, figure));
}

#[cold]
fn report_all(words: &Words) {
    global::meters().for_each(|meter| report_row(words, meter.counters()));
    // Acquire pairs with the last writer's Release. Whoever finds it taken leaves that one's text.
    if let (Some(error), [is_taken, text @ ..]) =
        (global::last_refusal(None), &words[ROWS * COLUMNS..])
        && is_taken.swap(1, Acquire) == 0
    {
        let message = describe(&error);
        let byte = |index| message.as_bytes().get(index).copied().unwrap_or(0);
        for (at, word) in text.iter().enumerate() {
            word.store(usize::from_ne_bytes(std::array::from_fn(|n| byte(8 * at + n))), Relaxed);
        }
        is_taken.store(0, Release);
    }
}
