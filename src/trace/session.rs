//! Starts and ends the process's one log, and leads records to it.
//!
//! All state is atomic, so that a forked child can reset it whatever other threads were doing.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU64, fence};
use std::time::Duration;

use super::event::Unstamped;
use super::file::LogFile;
use super::ring::Ring;
use super::{event, system, writer};
use crate::os::{Descriptor, Errno, LeafLock, Linux, StaticRef, metadata, process};
use crate::pool;
use crate::stats::{RegionWatcher, watch_regions};

/// 8 MiB.
pub(super) type Events = Ring<{ 1 << 20 }>;

/// How long anyone waits for a writer that makes no progress.
const PATIENCE_MILLIS: u64 = 2000;
const NAP: Duration = Duration::from_micros(200);
/// After a longer nap, the whole process has probably been stopped, and the writer with it.
const LONGEST_NAP_MILLIS: u64 = 50;

// The phases of a log, in order.
const STARTING: u8 = 0;
const RECORDING: u8 = 1;
const ENDING: u8 = 2;
const ENDED: u8 = 3;

/// One log, from its start until its writer has finished. Relaxed where nothing is said.
pub(super) struct Session {
    pub(super) ring: &'static Events,
    /// Locked once, by the writer.
    pub(super) file: LeafLock<Option<LogFile>>,
    descriptor: ManuallyDrop<Descriptor>,
    /// Whether the program's table no longer has `descriptor`, whose number is then the program's.
    is_given_up: AtomicBool,
    /// Whether the writer has its own copy of the descriptor. Set under the lock on `file`.
    pub(super) has_own_table: AtomicBool,
    /// Counts the process's logs, and marks this one's records.
    tag: u8,
    /// In nanoseconds on the monotonic clock.
    pub(super) started: u64,
    pub(super) dropped: AtomicU64,
    /// The first error in writing, or zero.
    pub(super) errno: AtomicI32,
    /// The writer ends at this position of the ring.
    pub(super) end: AtomicU64,
    /// The writer's Release pairs with the Acquire of whoever reads its results or takes its ring.
    pub(super) is_written: AtomicBool,
    /// Where the writer stood when a thread last lost patience with it.
    stalled_at: AtomicU64,
    /// Only the thread that moves it on from `RECORDING` switches the log off, so a late call for
    /// one log cannot end the next. Each Release pairs with the Acquire of whoever acts on that
    /// phase, who then sees the log switched on, or the writer's results.
    phase: AtomicU8,
    process: u32,
}

/// The Release in `start` pairs with the Acquire in `finish`, which then sees all that `start` did.
/// Producers read it Relaxed, and get the same from the fence in `submit`.
static IS_ON: AtomicBool = AtomicBool::new(false);
/// Held from the start of a log to its end. Release and Acquire order one log before the next.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static LATEST: StaticRef<Session> = StaticRef::empty();

#[inline(always)]
pub(super) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

#[inline]
pub(super) fn submit(head: Unstamped, tail: &[u64]) {
    // Pairs with the Release of `IS_ON`, so that a thread which logs a block finds its cache diverted.
    fence(Acquire);
    if let Some(session) = LATEST.get() {
        session.submit(head, tail);
    }
}

impl Session {
    #[inline]
    fn submit(&self, head: Unstamped, tail: &[u64]) {
        let head = &event::stamped(head, system::nanos(), self.tag);
        if !self.ring.push(head, tail)
            && (self.is_stalled() || !self.await_writer(|| self.ring.push(head, tail)))
        {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    /// A reused ring may hold stragglers from the logs before.
    pub(super) fn owns(&self, record: &[u64]) -> bool {
        event::tag_of(record) == self.tag
    }

    fn is_stalled(&self) -> bool {
        self.stalled_at.load(Relaxed) == self.ring.released()
    }

    /// Waits for `is_done` as long as the writer keeps moving.
    #[cold]
    fn await_writer(&self, is_done: impl Fn() -> bool) -> bool {
        let (mut position, mut waited) = (self.ring.released(), 0);
        // The child of a raw `clone` runs no fork handler, and has no writer.
        let has_writer = self.process == std::process::id();
        while has_writer && !self.is_written.load(Acquire) {
            if is_done() {
                return true;
            }
            if self.ring.released() != position {
                (position, waited) = (self.ring.released(), 0);
            }
            if waited > PATIENCE_MILLIS {
                self.stalled_at.store(position, Relaxed);
                break;
            }
            let before = process::coarse_millis();
            process::nap(NAP);
            waited += process::coarse_millis().saturating_sub(before).min(LONGEST_NAP_MILLIS);
        }
        false
    }

    fn leave_starting(&self) {
        let _ = self.phase.compare_exchange(STARTING, RECORDING, Release, Relaxed);
    }

    fn finish(&self) -> (u64, Option<Errno>) {
        // Events are accepted a moment before `start` moves the phase, and an exit cannot wait.
        if IS_ON.load(Acquire) {
            self.leave_starting();
        }
        match self.phase.compare_exchange(RECORDING, ENDING, Acquire, Relaxed) {
            Ok(_) => {
                IS_ON.store(false, Relaxed);
                pool::divert_fast_paths(false);
                self.end.store(self.ring.claimed(), Relaxed);
                // Even a writer that was stuck gets one more chance.
                self.await_writer(|| false);
                self.phase.store(ENDED, Release);
                IS_TAKEN.store(false, Release);
            }
            // The caller may be about to end the process.
            Err(ENDING) => _ = self.await_writer(|| self.phase.load(Acquire) == ENDED),
            Err(_) => return (0, None),
        }
        let errno = match (self.is_written.load(Acquire), self.errno.load(Relaxed)) {
            (true, 0) => None,
            (false, 0) => Some(Errno::ETIMEDOUT),
            (_, errno) => Some(Errno::from_raw(errno)),
        };
        (self.dropped.load(Relaxed), errno)
    }
}

/// Returns a number that tells this log from the process's others.
// Not inlined, so that callers on small stacks pay for its paths only if there is a log.
#[inline(never)]
pub(super) fn start(open: impl FnOnce() -> Result<LogFile, Errno>) -> Result<u64, Errno> {
    // Relaxed: it only picks the one thread that registers.
    static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
    if !HAS_HANDLERS.swap(true, Relaxed) {
        pool::prepare_process();
        system::install_handlers(at_exit, in_child);
    }
    if IS_TAKEN.swap(true, Acquire) {
        return Err(Errno::EALREADY);
    }
    let session = open().and_then(launch).inspect_err(|_| IS_TAKEN.store(false, Release))?;
    static WATCHER: RegionWatcher = event::region;
    watch_regions(&WATCHER);
    // In this order, or a block could be recorded and then freed unseen.
    pool::divert_fast_paths(true);
    IS_ON.store(true, Release);
    session.leave_starting();
    Ok(session.started)
}

fn launch(file: LogFile) -> Result<&'static Session, Errno> {
    // A writer that is stuck on its file keeps its ring.
    let spare = LATEST.get().filter(|last| last.is_written.load(Acquire)).map(|last| last.ring);
    let ring = spare.map_or_else(system::new_ring, Ok)?;
    let session = metadata::place(&Linux, pool::Thread::current().home(), || Session {
        ring,
        descriptor: file.descriptor().alias(),
        file: LeafLock::new(Some(file)),
        is_given_up: AtomicBool::new(false),
        has_own_table: AtomicBool::new(false),
        tag: LATEST.get().map_or(0, |last| last.tag.wrapping_add(1)),
        started: system::nanos(),
        dropped: AtomicU64::new(0),
        errno: AtomicI32::new(0),
        end: AtomicU64::new(u64::MAX),
        is_written: AtomicBool::new(false),
        stalled_at: AtomicU64::new(u64::MAX),
        phase: AtomicU8::new(STARTING),
        process: std::process::id(),
    })
    .or(Err(Errno::ENOMEM))?;
    LATEST.set(Some(session));
    if let Err(errno) = system::spawn(|| LATEST.get().into_iter().for_each(writer::run)) {
        session.file.lock().take();
        session.end.store(0, Relaxed);
        session.is_written.store(true, Release);
        session.phase.store(ENDED, Release);
        return Err(errno);
    }
    // Until the writer has its file, it has not read `LATEST`, which the next log would change.
    while session.file.lock().is_some() {
        process::nap(NAP);
    }
    if session.has_own_table.load(Relaxed) {
        session.descriptor.close_if_intact();
        session.is_given_up.store(true, Relaxed);
    }
    Ok(session)
}

/// Ends the log that `start` numbered so, or whichever is running. Returns how many events were
/// dropped, and the first error.
pub(super) fn finish(serial: Option<u64>) -> (u64, Option<Errno>) {
    let is_meant = |session: &&Session| {
        session.process == std::process::id() && serial.is_none_or(|it| it == session.started)
    };
    LATEST.get().filter(is_meant).map_or((0, None), Session::finish)
}

extern "C" fn at_exit() {
    if let (dropped, Some(errno)) = finish(None) {
        let reason = errno.desc();
        process::warn(format_args!("the memory log lacks {dropped} events or more: {reason}"));
    }
}

/// The log is the parent's. The child leaves it alone, and may start its own.
fn in_child() {
    if let Some(session) = LATEST.get()
        && !session.is_written.load(Acquire)
        && !session.is_given_up.load(Relaxed)
    {
        session.descriptor.close_if_intact();
    }
    LATEST.set(None);
    IS_ON.store(false, Relaxed);
    if IS_TAKEN.swap(false, Relaxed) {
        pool::divert_fast_paths(false);
    }
}

/// Starts the log that `NUMAPOOL_LOG` asks for, on the first call. No lock may be held.
pub(crate) fn start_from_environment() {
    // Relaxed: it only picks the one thread that looks.
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    if HAS_LOOKED.swap(true, Relaxed) {
        return;
    }
    crate::config::with_log_path(&mut |path| {
        if let Err(errno) = start(|| LogFile::beside_others(path))
            && errno != Errno::EALREADY
        {
            let (path, reason) = (path[..path.len().min(200)].escape_ascii(), errno.desc());
            process::warn(format_args!("NUMAPOOL_LOG={path} is ignored: {reason}"));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    // A log would take the fast paths from the other tests.
    use crate::testing::child::alone;

    /// A log locks its file, so even `/dev/null` cannot be shared with another test.
    fn start() -> Result<u64, Errno> {
        let file = tempfile::NamedTempFile::new().unwrap();
        super::start(|| LogFile::replace(file.path().as_os_str().as_encoded_bytes()))
    }

    #[test]
    fn a_late_finish_of_one_log_leaves_the_next_running() {
        alone(|| {
            start().unwrap();
            let first = LATEST.get().unwrap();
            assert_eq!(first.finish(), (0, None));
            start().unwrap();
            assert_eq!(first.finish(), (0, None));
            assert_eq!((is_on(), start()), (true, Err(Errno::EALREADY)));
        });
    }

    #[test]
    fn a_straggler_from_one_log_stays_out_of_the_next() {
        alone(|| {
            start().unwrap();
            let first = LATEST.get().unwrap();
            first.finish();
            let file = tempfile::NamedTempFile::new().unwrap();
            super::start(|| LogFile::replace(file.path().as_os_str().as_encoded_bytes())).unwrap();
            let second = LATEST.get().unwrap();
            assert!(std::ptr::eq(first.ring, second.ring));
            for (session, id) in [(first, 11), (second, 22)] {
                session.submit([(event::Kind::TensorFree as u64) << 48, 0, id, 0, 0], &[]);
            }
            assert_eq!(second.finish(), (0, None));
            let log = std::fs::read_to_string(file.path()).unwrap();
            assert!(log.contains("\"id\":22") && !log.contains("\"id\":11"), "{log}");
        });
    }

    #[test]
    fn exit_ends_a_log_that_is_on_before_its_start_has_returned() {
        alone(|| {
            start().unwrap();
            let session = LATEST.get().unwrap();
            // As if `start` had lost its CPU just after it switched the log on.
            session.phase.store(STARTING, Relaxed);
            at_exit();
            assert!(session.is_written.load(Acquire) && !is_on());
        });
    }
}
