//! Bytes that threads have been promised and have not yet touched.
//!
//! Threads that check for room at the same time would all see the same. So each books its bytes first,
//! and only then reads the kernel's files, with the lock released. Of any two, the later one sees the
//! earlier one's booking, or else the pages that it has touched.

use std::time::Duration;

use super::headroom::Headroom;
use crate::os::{Lock, MAX_NODES, Rank, Word, at_fork, process};
use crate::types::Refusal;

/// How often a request tries again that fails only because of others which may fail too.
const MOST_CLASHES: u32 = 1000;

/// What others have booked.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Booked {
    pub(super) on_nodes: usize,
    /// All nodes draw on the same cgroups.
    pub(super) total: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Checking,
    Granted,
}

/// In each stage.
struct Ledger {
    by_node: [[usize; 2]; MAX_NODES],
    total: [usize; 2],
}

pub(crate) struct Bookings(Lock<Ledger>);

pub(crate) static PROCESS_BOOKINGS: Bookings = Bookings::new();

impl Bookings {
    pub(crate) const fn new() -> Self {
        Self(Lock::new(Rank::Bookings, Ledger { by_node: [[0; 2]; MAX_NODES], total: [0; 2] }))
    }

    pub(crate) fn fork_lock(&self) -> &Word {
        self.0.word()
    }

    /// In a forked child, the threads that booked are gone.
    pub(crate) fn forget_bookings(&self) {
        let mut ledger = self.0.lock();
        if ledger.total != [0; 2] {
            ledger.by_node.fill([0; 2]);
            ledger.total = [0; 2];
        }
    }
}

/// One commit's claim on the headroom, given up on drop.
pub(crate) struct Booking<'a> {
    headroom: &'a Headroom,
    bytes: usize,
    stage: Stage,
    /// A forked child starts with no bookings, even if it returns into a call that had one.
    generation: u32,
}

impl Headroom {
    pub(crate) fn booking(&self) -> Booking<'_> {
        Booking {
            headroom: self,
            bytes: 0,
            stage: Stage::Checking,
            generation: at_fork::generation_so_far(),
        }
    }
}

impl Booking<'_> {
    /// Checks that `untouched` more bytes fit, and books them in place of the last booking.
    pub(crate) fn renew(&mut self, untouched: usize, held: usize) -> Result<(), Refusal> {
        let check = |booking: &Self, others| booking.headroom.check(others, untouched, held);
        // Those who are checking now have counted what was granted already, and so give way to it.
        let mut is_granted = self.stage == Stage::Granted && untouched <= self.bytes;
        let mut clashes = 0;
        loop {
            let stage = if is_granted { Stage::Granted } else { Stage::Checking };
            let [granted, all] = self.replace(untouched, stage);
            let others = if is_granted { granted } else { all };
            let Err(refusal) = check(self, others) else {
                self.replace(untouched, Stage::Granted);
                return Ok(());
            };
            let [still_granted, _] = self.replace(0, Stage::Checking);
            // From here on, others may have missed this booking.
            is_granted = false;
            // What was touched meanwhile has counted twice: as booked, and in the kernel's files.
            let was_outdated = still_granted.total < granted.total;
            clashes += 1;
            if (others == granted && !was_outdated)
                || clashes == MOST_CLASHES
                || !refusal.cause.is_shortage()
            {
                return Err(refusal);
            }
            if !was_outdated {
                check(self, still_granted)?;
                process::nap(Duration::from_micros(50));
            }
        }
    }

    /// Returns what others have been granted, and all that they have booked.
    fn replace(&mut self, bytes: usize, stage: Stage) -> [Booked; 2] {
        if std::mem::replace(&mut self.generation, at_fork::generation_so_far()) != self.generation
        {
            self.bytes = 0;
        }
        let nodes = &self.headroom.nodes;
        // One for several nodes is counted on the first.
        let slot = nodes.iter().next().unwrap_or(0) as usize;
        let ledger = &mut *self.headroom.bookings.0.lock();
        ledger.by_node[slot][self.stage as usize] -= self.bytes;
        ledger.total[self.stage as usize] -= self.bytes;
        let others = [Stage::Granted as usize..2, 0..2].map(|stages| {
            let sum = |booked: &[usize; 2]| booked[stages.clone()].iter().sum::<usize>();
            let on_nodes = nodes.iter().map(|node| sum(&ledger.by_node[node as usize])).sum();
            Booked { on_nodes, total: sum(&ledger.total) }
        });
        ledger.by_node[slot][stage as usize] += bytes;
        ledger.total[stage as usize] += bytes;
        (self.bytes, self.stage) = (bytes, stage);
        others
    }
}

impl Drop for Booking<'_> {
    fn drop(&mut self) {
        self.replace(0, Stage::Checking);
    }
}
