//! Wakes futures at a given time, so that waiting needs no particular runtime. Its thread exists
//! only while some future waits. Times are monotonic nanoseconds.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;
use std::{io, thread};

use crate::os::{Bell, Mutex, process};
use crate::types::call_user;

/// Outlasts the gap between one alarm of a waiting future and its next.
const LINGER_NANOS: u64 = 100_000_000;

struct Timer {
    /// By time, and then by the order in which they were set.
    alarms: BTreeMap<(u64, u64), Waker>,
    alarms_set: u64,
    /// The process in which the thread runs; a forked child needs its own.
    running_in: Option<u32>,
}

static TIMER: Mutex<Timer> =
    Mutex::new(Timer { alarms: BTreeMap::new(), alarms_set: 0, running_in: None });
static CHANGED: Bell = Bell::new();

/// Cancelled when dropped.
pub(super) struct Alarm((u64, u64));

impl Alarm {
    pub(super) fn set(time: u64, waker: &Waker) -> io::Result<Self> {
        let mut waker = Some(waker.clone());
        let alarm = TIMER.with(|timer| {
            if timer.running_in != Some(process::id()) {
                thread::Builder::new().name("numapool-timer".into()).spawn(run)?;
                timer.running_in = Some(process::id());
            }
            timer.alarms_set += 1;
            let key = (time, timer.alarms_set);
            timer.alarms.extend(waker.take().map(|waker| (key, waker)));
            Ok(Self(key))
        });
        CHANGED.ring();
        alarm
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // Dropped after the unlock, because a waker may own a future that has an alarm.
        let _waker = TIMER.with(|timer| timer.alarms.remove(&self.0));
    }
}

enum Next {
    Wake(Waker),
    SleepUntil(u64),
    End,
}

fn run() {
    let mut last_busy = process::nanos();
    loop {
        let (rings, now) = (CHANGED.rings(), process::nanos());
        let next = TIMER.with(|timer| match timer.alarms.first_entry() {
            Some(earliest) => {
                last_busy = now;
                match earliest.key().0 {
                    time if time > now => Next::SleepUntil(time),
                    _ => Next::Wake(earliest.remove()),
                }
            }
            None if now < last_busy + LINGER_NANOS => Next::SleepUntil(last_busy + LINGER_NANOS),
            None => {
                timer.running_in = None;
                Next::End
            }
        });
        match next {
            Next::Wake(waker) => _ = call_user(|| waker.wake()),
            Next::SleepUntil(time) => CHANGED.sleep(rings, Duration::from_nanos(time - now)),
            Next::End => return,
        }
    }
}
