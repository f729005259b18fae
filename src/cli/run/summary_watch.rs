//! The kernel's figures for a program and its descendants, read now and then while they run. The
//! kernel keeps no peaks by node, so a burst between two readings is missed.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use nix::sys::signal::{SigSet, SigmaskHow};
use numapool::{NodeId, Observer, Room, Snapshot};

use crate::stat::notes;
use crate::{process, procfs};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The worst that was seen on one node.
#[derive(Clone, Copy, Default)]
pub(super) struct SeenOnNode {
    /// Without files, which are the page cache's.
    pub(super) resident: usize,
    pub(super) remote: usize,
    /// The kernel's limits only. The summary has exact figures for the pools'.
    pub(super) room: Option<Room>,
}

#[derive(Default)]
pub(super) struct Seen {
    pub(super) nodes: BTreeMap<NodeId, SeenOnNode>,
    /// The most bytes outside the heap that were worth a warning, and that warning.
    pub(super) outside: Option<(usize, String)>,
}

impl Seen {
    fn add(&mut self, snapshot: &Snapshot) {
        for usage in snapshot.nodes() {
            let seen = self.nodes.entry(usage.node()).or_default();
            seen.resident = seen.resident.max(usage.resident_bytes() - usage.file_bytes());
            seen.remote = seen.remote.max(usage.remote_bytes());
            let room = usage.room().filter(|room| room.name() != "pool");
            seen.room = seen.room.into_iter().chain(room).min_by_key(Room::left_bytes);
        }
        self.outside = self.outside.take().max(notes::outside_heap(snapshot));
    }
}

pub(super) struct Watch {
    /// Dropping it stops the thread.
    running: Sender<()>,
    thread: JoinHandle<Seen>,
}

impl Watch {
    /// Watches every process that this one starts.
    pub(super) fn start() -> io::Result<Self> {
        let (running, stop) = mpsc::channel();
        let pause = move |length| stop.recv_timeout(length) == Err(RecvTimeoutError::Timeout);
        // The thread must take none of the signals that are to be passed on to the program.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let thread = thread::Builder::new().spawn(move || watch(pause));
        mask.thread_set_mask()?;
        Ok(Self { running, thread: thread? })
    }

    pub(super) fn finish(self) -> Seen {
        drop(self.running);
        self.thread.join().unwrap_or_default()
    }
}

/// `pause` returns whether to go on.
fn watch(pause: impl Fn(Duration) -> bool) -> Seen {
    let (started, mut observer, mut seen) = (Instant::now(), Observer::new(), Seen::default());
    let (mut length, mut family) = (SHORTEST_PAUSE, Vec::new());
    while pause(length) {
        let before = Instant::now();
        let earlier = mem::replace(&mut family, process::tree(std::process::id()));
        // Between `vfork` and `exec` a child has its parent's very pages, which would count twice.
        let is_settled = |pid: &u32| procfs::forked_from(*pid).is_none() || earlier.contains(pid);
        let pids: Vec<_> = family.iter().copied().filter(is_settled).collect();
        observer.processes(&pids).iter().for_each(|snapshot| seen.add(snapshot));
        // Often at first, for short programs. The observer itself rests between counts of pages.
        length = (started.elapsed() / 20).max(before.elapsed() * 4);
        length = length.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }
    seen
}
