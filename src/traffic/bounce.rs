//! A cache line that two CPUs write in turn.

use std::sync::atomic::AtomicU64;
// The count is all that the threads share, so nothing needs ordering against it.
use std::sync::atomic::Ordering::Relaxed;

use super::sampler::{Samples, Schedule, Task, on_cpus, repeat};
use super::{Figure, buffer};
use crate::buffers::Buffer;
use crate::registry::NodePool;
use crate::types::Error;

const OVER: u64 = u64::MAX;
const TRIPS_PER_CALL: usize = 256;
/// Ends a call early where the other thread is seldom running.
const POLLS_PER_CALL: usize = 1 << 18;

/// Alone in a pair of lines, since some CPUs fetch them together. It is odd on the way out, and
/// even on the way back.
#[repr(align(128))]
struct Line(AtomicU64);

// Neither side pauses between polls: on some CPUs a pause takes longer than the transfer.
impl Line {
    /// Returns the number of transfers, two for each round trip.
    fn serve(&self) -> usize {
        let (mut count, mut trips, mut polls) = (self.0.load(Relaxed), 0, 0);
        while trips < TRIPS_PER_CALL && polls < POLLS_PER_CALL {
            self.0.store(count + 1, Relaxed);
            count += 2;
            while self.0.load(Relaxed) != count {
                polls += 1;
            }
            trips += 1;
        }
        2 * trips
    }

    fn answer_until_over(&self) {
        loop {
            match self.0.load(Relaxed) {
                OVER => return,
                count if count % 2 == 1 => self.0.store(count + 1, Relaxed),
                _ => {}
            }
        }
    }
}

/// Sends the partner home even if the server panics.
struct OverOnDrop<'a>(&'a Line);

impl Drop for OverOnDrop<'_> {
    fn drop(&mut self) {
        // Every serve has been answered, so the partner has no store left to make.
        self.0.0.store(OVER, Relaxed);
    }
}

/// The time of one transfer, and the share of the line's page that is on the pool's node.
pub(super) fn measure(
    pool: NodePool,
    [server, partner]: [u32; 2],
    schedule: Schedule,
) -> Result<(Figure, Option<f64>), Error> {
    let lines = Buffer::from_fn(pool, 1, |_| Line(AtomicU64::new(0)))?;
    let line = &lines[0];
    let serve: Task<'_, Option<Samples>> = Box::new(|start| {
        let _over = OverOnDrop(line);
        Some(repeat(|| line.serve(), start, schedule))
    });
    let answer: Task<'_, _> = Box::new(|_| {
        line.answer_until_over();
        None
    });
    let samples = on_cpus([(server, serve), (partner, answer)])?.into_iter().flatten();
    let figure = Figure::nanoseconds(&Samples::total(&samples.collect::<Vec<_>>()));
    Ok((figure, buffer::percent_on(pool.node(), &lines)?))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, RecvTimeoutError};
    use std::thread;
    use std::time::Duration;

    use super::*;
    use crate::os;
    use crate::registry::ProcessState;

    #[test]
    fn each_reported_transfer_is_one_store_to_the_line() {
        let line = Line(AtomicU64::new(0));
        let (transfers, stores) = thread::scope(|scope| {
            scope.spawn(|| line.answer_until_over());
            (line.serve() + line.serve(), line.0.swap(OVER, Relaxed))
        });
        assert!(transfers >= 4 && transfers as u64 == stores, "{transfers} and {stores}");
    }

    #[test]
    fn a_server_that_panics_releases_its_partner() {
        let (alive, ended) = mpsc::channel::<()>();
        let run = thread::spawn(move || {
            let (_alive, state) = (alive, ProcessState::new().unwrap());
            let cpu = os::thread::inherited_cpus().unwrap().iter().next().unwrap();
            let overflowing = Schedule { samples: 1, length: Duration::MAX };
            measure(state.local_pool().unwrap(), [cpu; 2], overflowing).is_ok()
        });
        let outcome = ended.recv_timeout(Duration::from_secs(20));
        assert_eq!(outcome, Err(RecvTimeoutError::Disconnected), "the partner still spins");
        assert!(run.join().is_err());
    }
}
