//! Wakes futures at a given time, so that waiting needs no particular runtime. Its thread exists
//! only while some future waits.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{io, process, thread};

use crate::sub_allocator::call_user;

/// Outlasts the gap between one alarm of a waiting future and its next.
const LINGER: Duration = Duration::from_millis(100);

struct Timer {
    alarms: BTreeMap<(Instant, u64), Waker>,
    alarms_set: u64,
    /// The process in which the thread runs; a forked child needs its own.
    running_in: Option<u32>,
}

static TIMER: Mutex<Timer> =
    Mutex::new(Timer { alarms: BTreeMap::new(), alarms_set: 0, running_in: None });
/// Not parking_lot's, whose queues run through the sleepers' own storage: a forked child gives that
/// to new threads while it is still linked.
static CHANGED: Condvar = Condvar::new();

fn timer() -> MutexGuard<'static, Timer> {
    TIMER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Cancelled when dropped.
pub(super) struct Alarm((Instant, u64));

impl Alarm {
    pub(super) fn set(time: Instant, waker: &Waker) -> io::Result<Self> {
        let waker = waker.clone();
        let mut timer = timer();
        if timer.running_in != Some(process::id()) {
            thread::Builder::new().name("numapool-timer".into()).spawn(run)?;
            timer.running_in = Some(process::id());
        }
        timer.alarms_set += 1;
        let key = (time, timer.alarms_set);
        timer.alarms.insert(key, waker);
        CHANGED.notify_one();
        Ok(Self(key))
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // Dropped after the unlock, because a waker may own a future that has an alarm.
        let _waker = timer().alarms.remove(&self.0);
    }
}

fn run() {
    let sleep =
        |timer, length| CHANGED.wait_timeout(timer, length).unwrap_or_else(PoisonError::into_inner);
    let mut state = timer();
    loop {
        let Some(earliest) = state.alarms.first_entry() else {
            let (woken, outcome) = sleep(state, LINGER);
            state = woken;
            if outcome.timed_out() && state.alarms.is_empty() {
                state.running_in = None;
                return;
            }
            continue;
        };
        let left = earliest.key().0.saturating_duration_since(Instant::now());
        if left.is_zero() {
            let waker = earliest.remove();
            drop(state);
            call_user(|| waker.wake());
            state = timer();
        } else {
            state = sleep(state, left).0;
        }
    }
}
