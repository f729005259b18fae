//! The times of events.
//!
//! Reading the monotonic clock drains the CPU's pipeline, which would be a third of an event's
//! cost. So threads stamp events with the CPU's counter, and the writer turns stamps into times.

use super::system;
use crate::os::Linux;
use crate::os::text::for_each_line;

/// One moment on both scales.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    stamp: u64,
    pub(super) nanos: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Clock {
    Counter,
    Monotonic,
}

impl Clock {
    /// The kernel keeps time by the counter only if it is steady and the same on all CPUs.
    pub(super) fn choose() -> Self {
        let path = c"/sys/devices/system/clocksource/clocksource0/current_clocksource";
        let mut is_trusted = false;
        let _ = for_each_line(&Linux, path, &mut |line| is_trusted = line == b"tsc");
        if is_trusted { Self::Counter } else { Self::Monotonic }
    }

    #[inline]
    pub(super) fn stamp(self) -> u64 {
        match self {
            Self::Counter => system::ticks(),
            Self::Monotonic => system::nanos(),
        }
    }

    /// The quickest of three tries, since a thread can be preempted between the two scales.
    pub(super) fn read(self) -> Reading {
        let mut tries = [(); 3].map(|()| {
            let (before, stamp, after) = (system::nanos(), self.stamp(), system::nanos());
            (after - before, Reading { stamp, nanos: before.midpoint(after) })
        });
        tries.sort_unstable_by_key(|&(took, _)| took);
        tries[0].1
    }
}

/// Turns stamps into nanoseconds since the log started, by interpolating between two readings.
pub(super) struct Timeline {
    started: u64,
    oldest: Reading,
    newest: Reading,
    nanos_per_tick: f64,
    latest: u64,
}

impl Timeline {
    pub(super) fn new(origin: Reading) -> Self {
        Self {
            started: origin.nanos,
            oldest: origin,
            newest: origin,
            nanos_per_tick: 0.0,
            latest: 0,
        }
    }

    pub(super) fn observe(&mut self, now: Reading) {
        // Some machines reset the counter when they wake from sleep.
        if now.stamp < self.newest.stamp {
            self.oldest = now;
        }
        self.newest = now;
        let ticks = (now.stamp - self.oldest.stamp).max(1);
        self.nanos_per_tick = (now.nanos - self.oldest.nanos) as f64 / ticks as f64;
    }

    #[inline]
    pub(super) fn place(&mut self, stamp: u64, read: impl FnOnce() -> Reading) -> u64 {
        if !(self.oldest.stamp..=self.newest.stamp).contains(&stamp) {
            self.observe(read());
        }
        let age = self.newest.stamp.saturating_sub(stamp) as f64 * self.nanos_per_tick;
        // A thread takes its stamp a moment before it takes its place in the ring.
        let nanos = (self.newest.nanos - self.started).saturating_sub(age as u64);
        self.latest = self.latest.max(nanos);
        self.latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(stamp: u64, nanos: u64) -> impl Fn() -> Reading {
        move || Reading { stamp, nanos }
    }

    fn unread() -> Reading {
        panic!("the stamp lies between the readings")
    }

    #[test]
    fn stamps_are_interpolated_and_times_never_fall() {
        let mut timeline = Timeline::new(at(4000, 100)());
        assert_eq!(timeline.place(4400, at(8000, 1100)), 100);
        assert_eq!(timeline.place(6000, unread), 500);
        assert_eq!(timeline.place(5996, unread), 500);
        assert_eq!(timeline.place(3999, at(8400, 1200)), 500);
        assert_eq!(timeline.place(u64::MAX, at(8800, 1300)), 1200);
    }

    #[test]
    fn times_go_on_when_the_counter_is_reset() {
        let mut timeline = Timeline::new(at(4000, 100)());
        assert_eq!(timeline.place(6000, at(8000, 1100)), 500);
        assert_eq!(timeline.place(20, at(40, 1200)), 1100);
        assert_eq!(timeline.place(440, at(840, 1400)), 1200);
        timeline.observe(at(100, 2000)());
        assert_eq!(timeline.place(500, at(900, 2200)), 2000);
    }

    #[test]
    fn either_clock_places_a_stamp_where_the_monotonic_clock_was() {
        const SLACK_NANOS: u64 = 500_000;
        let pause = || std::thread::sleep(std::time::Duration::from_millis(20));
        for clock in [Clock::choose(), Clock::Monotonic] {
            let origin = clock.read();
            pause();
            let (before, stamp, after) = (system::nanos(), clock.stamp(), system::nanos());
            pause();
            let placed = Timeline::new(origin).place(stamp, || clock.read());
            let expected = before - SLACK_NANOS..after + SLACK_NANOS;
            assert!(expected.contains(&(origin.nanos + placed)), "{placed} ns");
        }
    }
}
