//! The thread that does decay for a process which has asked for it, so that memory goes back while
//! the program sleeps and no caller pays for it.
//!
//! It sleeps for good when nothing could decay, until a caller's slow path nudges it. It must never
//! be what keeps a process alive, so it sleeps like that only while its *sponsor*, the thread that
//! started it, is there to tell it of its own end. Once it has left, the next allocation that takes
//! the slow path starts another.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, fence};
use std::time::Duration;

use super::Thread;
use super::decay::{self, DECAY_MILLIS};
use crate::os::{self, Bell, c_runtime, lock, process, sys};

const OFF: u8 = 0;
const WANTED: u8 = 1;
const AWAKE: u8 = 2;
const ASLEEP: u8 = 3;

/// The thread stores `ASLEEP` and then looks for work; a caller makes work and then loads this. Both
/// are SeqCst, as is the count of stocked caches, so one of them sees the other. Free spans are
/// ordered by the heap's lock.
static STATE: AtomicU8 = AtomicU8::new(OFF);
static BELL: Bell = Bell::new();
/// Relaxed, both: a ring of `BELL` follows each change that the thread must see.
static HAS_SPONSOR: AtomicBool = AtomicBool::new(false);
static HAS_MAIN_ENDED: AtomicBool = AtomicBool::new(false);

/// The coarse clock lags, and a pass that is not yet due would be put off by a whole period.
const PERIOD: Duration = Duration::from_millis(DECAY_MILLIS + 10);
/// Between two slices, so that it never spins on a lock that a caller holds.
const PAUSE: Duration = Duration::from_micros(200);

/// Starts the thread at the next allocation that takes the slow path.
pub(crate) fn want() {
    let _ = STATE.compare_exchange(OFF, WANTED, SeqCst, SeqCst);
}

/// Starts the thread now. No lock may be held.
pub(crate) fn start() {
    want();
    let thread = Thread::current();
    thread.expect_to_stay();
    start_if_wanted(thread);
}

/// Not for a free, which libc makes while it holds a lock that starting a thread needs.
#[inline]
pub(crate) fn start_if_wanted(thread: &Thread) {
    if STATE.load(SeqCst) == WANTED {
        thread.outside_accounts(|| spawn(thread));
    }
}

#[cold]
fn spawn(sponsor: &Thread) {
    if !sponsor.is_running()
        || lock::holds_a_lock()
        || STATE.compare_exchange(WANTED, AWAKE, SeqCst, SeqCst).is_err()
    {
        return;
    }
    HAS_SPONSOR.store(true, Relaxed);
    let refusal = match sys::is_minimal() {
        true => Some("NUMAPOOL_SYSCALLS=minimal allows no thread"),
        false => c_runtime::spawn(run).err().map(|errno| errno.desc()),
    };
    sponsor.is_sponsor.set(refusal.is_none());
    if let Some(reason) = refusal {
        STATE.store(OFF, SeqCst);
        process::warn(format_args!(
            "no background thread ({reason}); idle memory goes back only as the program allocates"
        ));
    }
}

#[inline]
pub(super) fn is_running() -> bool {
    STATE.load(SeqCst) >= AWAKE
}

/// For when something may have been left to decay.
#[inline]
pub(super) fn nudge() {
    if STATE.load(SeqCst) == ASLEEP && STATE.compare_exchange(ASLEEP, AWAKE, SeqCst, SeqCst).is_ok()
    {
        BELL.ring();
    }
}

pub(super) fn note_end_of(thread: &Thread) {
    if STATE.load(SeqCst) == OFF {
        return;
    }
    let is_main = sys::gettid() == Ok(process::id());
    HAS_MAIN_ENDED.fetch_or(is_main, Relaxed);
    let was_sponsor = thread.is_sponsor.replace(false);
    HAS_SPONSOR.fetch_and(!was_sponsor, Relaxed);
    if is_main || was_sponsor {
        BELL.ring();
    }
}

/// A child starts its own only when it allocates, since most only `exec`.
pub(super) fn forget_in_child() {
    STATE.fetch_min(WANTED, SeqCst);
    HAS_MAIN_ENDED.store(false, Relaxed);
    Thread::current().is_sponsor.set(false);
}

fn run() {
    os::thread::set_name(c"numapool-decay");
    // While the main thread lives, so does the process, and the work at hand can be finished.
    let may_work = || HAS_SPONSOR.load(Relaxed) || !HAS_MAIN_ENDED.load(Relaxed);
    loop {
        let rings = BELL.rings();
        if !may_work() {
            break;
        }
        BELL.sleep(rings, PERIOD);
        while may_work() && decay::slice(Thread::current(), process::coarse_millis(), false) {
            BELL.sleep(BELL.rings(), PAUSE);
        }
        if decay::has_work() {
            continue;
        }
        let rings = BELL.rings();
        if !HAS_SPONSOR.load(Relaxed) {
            break;
        }
        STATE.store(ASLEEP, SeqCst);
        // `has_work` finds the pools by loads that are only Acquire, and could otherwise run early.
        fence(SeqCst);
        if !decay::has_work() {
            BELL.sleep(rings, Duration::MAX);
        }
        STATE.store(AWAKE, SeqCst);
    }
    STATE.store(WANTED, SeqCst);
}
