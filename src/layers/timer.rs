//! Wakes futures at a given time, so that waiting needs no particular runtime. Its thread exists
//! only while some future waits.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{io, process, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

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
static CHANGED: Condvar = Condvar::new();

/// Cancelled when dropped.
pub(super) struct Alarm((Instant, u64));

impl Alarm {
    pub(super) fn set(time: Instant, waker: &Waker) -> io::Result<Self> {
        let waker = waker.clone();
        let mut timer = TIMER.lock();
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
        let _waker = TIMER.lock().alarms.remove(&self.0);
    }
}

fn run() {
    let mut timer = TIMER.lock();
    loop {
        let Some(earliest) = timer.alarms.first_entry() else {
            if CHANGED.wait_for(&mut timer, LINGER).timed_out() && timer.alarms.is_empty() {
                timer.running_in = None;
                return;
            }
            continue;
        };
        let (time, _) = *earliest.key();
        if time <= Instant::now() {
            let waker = earliest.remove();
            MutexGuard::unlocked(&mut timer, || call_user(|| waker.wake()));
        } else {
            CHANGED.wait_until(&mut timer, time);
        }
    }
}
