//! Runs jobs at the same time, each on its own CPU, and samples the rate of their work.
//!
//! All threads share one series of windows on the clock and never stop between them. So a sample
//! is work that really overlapped, and a slow machine does less work instead of taking longer.

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::types::Error;
use crate::workers::{self, Seat};

/// One window of warm-up, then a window for each sample.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) samples: usize,
    pub(super) length: Duration,
}

impl Schedule {
    pub(super) fn end(self) -> Duration {
        self.length * (self.samples as u32 + 1)
    }

    /// Adds `work`, spread evenly over the time that it took, to the rate of each window.
    fn credit(self, rates: &mut [f64], work: usize, from: Duration, to: Duration) {
        let [length, from, to] = [self.length, from, to].map(|time| time.as_secs_f64());
        for (window, rate) in (1..).map(f64::from).zip(rates) {
            let overlap = to.min((window + 1.0) * length) - from.max(window * length);
            if overlap > 0.0 {
                *rate += work as f64 * overlap / (to - from) / length;
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Samples {
    /// Work per second in each window. Never zero.
    pub(super) rates: Vec<f64>,
    /// The share of the time, from 0 to 1, for which the threads had their CPUs.
    pub(super) cpu_share: f64,
    /// One call took half of the windows or more, so that they agree proves nothing.
    pub(super) stalled: bool,
}

impl Samples {
    /// The work of several threads together.
    pub(super) fn total(each: &[Self]) -> Self {
        let total = |window: usize| each.iter().map(|it| it.rates[window]).sum();
        Self {
            rates: (0..each[0].rates.len()).map(total).collect(),
            cpu_share: each.iter().map(|it| it.cpu_share).sum::<f64>() / each.len() as f64,
            stalled: each.iter().any(|it| it.stalled),
        }
    }
}

/// Calls each job over and over on its CPU, and returns the samples of each. A call returns how
/// much work it did, which is never none.
pub(super) fn sample(
    jobs: impl IntoIterator<Item = (u32, impl FnMut() -> usize + Send)>,
    schedule: Schedule,
) -> Result<Vec<Samples>, Error> {
    on_cpus(jobs.into_iter().map(|(cpu, job)| (cpu, move |start| repeat(job, start, schedule))))
}

/// Runs `work` on a thread of its own that is pinned to `cpu`.
pub(super) fn on_cpu<T: Send>(cpu: u32, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
    Ok(on_cpus([(cpu, |_| work())])?.remove(0))
}

/// A task for [`on_cpus`] that may differ in type from the others.
pub(super) type Task<'a, T> = Box<dyn FnOnce(Instant) -> T + Send + 'a>;

/// As [`workers::together`], with each task on its CPU.
pub(super) fn on_cpus<T: Send>(
    tasks: impl IntoIterator<Item = (u32, impl FnOnce(Instant) -> T + Send)>,
) -> Result<Vec<T>, Error> {
    workers::together(tasks.into_iter().map(|(cpu, task)| (Seat::Cpu(cpu), task)))
}

pub(super) fn repeat(
    mut job: impl FnMut() -> usize,
    start: Instant,
    schedule: Schedule,
) -> Samples {
    let mut rates = vec![0.0; schedule.samples];
    let (mut from, mut longest, mut warm) = (Duration::ZERO, Duration::ZERO, None);
    while from < schedule.end() {
        let work = job();
        let to = start.elapsed();
        schedule.credit(&mut rates, work, from, to);
        longest = longest.max(to.saturating_sub(from.max(schedule.length)));
        if warm.is_none() && to >= schedule.length {
            warm = Some(cpu_time());
        }
        from = to;
    }
    let used = warm.flatten().zip(cpu_time()).map(|(before, after)| after.saturating_sub(before));
    let cpu_share = used.map_or(1.0, |used| used.div_duration_f64(from - schedule.length));
    Samples { rates, cpu_share, stalled: 2 * longest >= schedule.end() - schedule.length }
}

fn cpu_time() -> Option<Duration> {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).ok().map(Duration::from)
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::os;
    use crate::traffic::Figure;
    use crate::types::ErrorKind;

    const BRIEF: Schedule = Schedule { samples: 3, length: Duration::from_millis(2) };

    fn allowed_cpus() -> Vec<u32> {
        os::thread::inherited_cpus().unwrap().iter().take(4).collect()
    }

    #[test]
    fn work_is_shared_among_the_windows_it_spans_and_the_warm_up_is_dropped() {
        let (schedule, at) =
            (Schedule { samples: 3, length: Duration::from_secs(2) }, Duration::from_secs);
        let mut rates = [0.0; 3];
        schedule.credit(&mut rates, 1000, at(0), at(1));
        schedule.credit(&mut rates, 40, at(1), at(5));
        schedule.credit(&mut rates, 0, at(5), at(5));
        schedule.credit(&mut rates, 100, at(5), at(10));
        assert_eq!(rates, [10.0, 15.0, 20.0]);
    }

    #[test]
    fn each_job_runs_on_its_own_cpu_alone() {
        let job = |cpu| {
            move || {
                assert!(os::thread::affinity().unwrap().iter().eq([cpu]));
                1
            }
        };
        let samples = sample(allowed_cpus().into_iter().map(|it| (it, job(it))), BRIEF).unwrap();
        assert_eq!(
            Samples::total(&samples).rates.iter().filter(|&&rate| rate > 0.0).count(),
            BRIEF.samples
        );
    }

    #[test]
    fn a_job_that_outlasts_every_window_still_has_a_rate_and_is_idle_and_noisy() {
        let job = || {
            thread::sleep(BRIEF.end() * 5);
            1
        };
        let samples = &sample([(allowed_cpus()[0], job)], BRIEF).unwrap()[0];
        assert!(samples.rates.iter().all(|&rate| rate > 0.0) && samples.cpu_share < 0.5);
        assert!(Figure::nanoseconds(samples).is_noisy(), "{samples:?}");
    }

    #[test]
    fn if_one_thread_cannot_be_pinned_no_job_runs() {
        let jobs = [allowed_cpus()[0], u32::MAX].map(|cpu| (cpu, || panic!("a job ran")));
        assert_eq!(sample(jobs, BRIEF).unwrap_err().kind(), ErrorKind::NodeNotAllowed);
    }
}
