//! Pins threads to nodes.
//!
//! A pin never leaves the CPUs that the process was given (by `taskset`, say), which are taken to
//! be the main thread's when numapool is first used.

use std::marker::PhantomData;
use std::sync::{OnceLock, PoisonError, RwLock, mpsc};
use std::time::Instant;
use std::{fmt, io, iter, panic, thread};

use crate::os::{self, CpuMask};
use crate::pool::Thread;
use crate::topology::Topology;
use crate::types::{CpuSet, Error, ErrorKind, NodeId};

/// The machine, read once.
pub(crate) fn machine() -> Result<&'static Topology, Error> {
    static MACHINE: os::Once<Topology> = os::Once::new();
    if let Some(topology) = MACHINE.get() {
        return Ok(topology);
    }
    crate::pool::prepare_process();
    Ok(MACHINE.set(Topology::detect()?).0)
}

/// Restores the thread's earlier CPUs when dropped.
#[must_use = "the thread is unpinned when the guard is dropped; call `keep` to stay pinned"]
pub struct PinGuard {
    before: Option<Box<CpuMask>>,
    not_send: PhantomData<*const ()>,
}

impl PinGuard {
    /// Leaves the thread pinned for good.
    pub fn keep(mut self) {
        self.before = None;
    }
}

impl Drop for PinGuard {
    fn drop(&mut self) {
        if let Some(before) = &self.before {
            // Fails only if the cpuset has lost all of those CPUs meanwhile.
            let _ = move_to(before);
        }
    }
}

impl fmt::Debug for PinGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PinGuard").finish_non_exhaustive()
    }
}

fn move_to(cpus: &CpuMask) -> Result<(), os::Errno> {
    os::thread::set_affinity(cpus)?;
    // The kernel has moved the thread by now, so its next allocation knows the new node.
    Thread::current().note_new_affinity();
    Ok(())
}

/// Confines the calling thread to the CPUs of `node` that this process may use.
///
/// ```
/// use numapool::{Topology, workers};
///
/// for node in Topology::detect()?.worker_nodes().iter() {
///     let _pinned = workers::pin_current(node)?;
///     assert_eq!(workers::current_node(), node);
/// }
/// # Ok::<(), numapool::Error>(())
/// ```
pub fn pin_current(node: impl Into<NodeId>) -> Result<PinGuard, Error> {
    pin_current_to_cpus(machine()?.require_cpus(node.into())?.allowed_cpus())
}

/// Confines the calling thread to those of `cpus` that this process may use.
pub fn pin_current_to_cpus(cpus: &CpuSet) -> Result<PinGuard, Error> {
    let failure = |errno: os::Errno| match errno {
        os::Errno::EINVAL => Error::new(
            ErrorKind::NodeNotAllowed,
            format!(
                "cannot pin to CPUs [{cpus}]: none is online and allowed to this process; choose \
                 others, or widen its taskset or cpuset"
            ),
        ),
        errno => Error::new(
            ErrorKind::System,
            format!(
                "cannot pin to CPUs [{cpus}]: {}; a sandbox must allow sched_setaffinity",
                io::Error::from(errno)
            ),
        ),
    };
    let before = Box::new(os::thread::affinity().map_err(failure)?);
    let mut mask: CpuMask = cpus.iter().collect();
    mask.intersect(os::thread::inherited_cpus().map_err(failure)?);
    move_to(&mask).map_err(failure)?;
    Ok(PinGuard { before: Some(before), not_send: PhantomData })
}

/// The node of the CPU that runs the calling thread. Unless the thread is pinned, that can change
/// at any moment.
pub fn current_node() -> NodeId {
    os::thread::current_node().unwrap_or_else(|| Thread::current().home())
}

/// A thread from [`spawn_on`]. Dropping this detaches it.
#[derive(Debug)]
pub struct Worker<T>(thread::JoinHandle<Option<T>>);

impl<T> Worker<T> {
    /// Waits for the thread, as [`std::thread::JoinHandle::join`] does.
    pub fn join(self) -> thread::Result<T> {
        self.0.join().map(|outcome| outcome.expect("a worker exists only once it is pinned"))
    }

    /// The thread, for its name or to unpark it.
    pub fn thread(&self) -> &thread::Thread {
        self.0.thread()
    }
}

/// Where a new thread is pinned.
#[derive(Clone, Copy)]
pub(crate) enum Seat {
    Node(NodeId),
    Cpu(u32),
}

impl Seat {
    fn builder(self) -> thread::Builder {
        thread::Builder::new().name(match self {
            Self::Node(node) => format!("node-{node}"),
            Self::Cpu(cpu) => format!("cpu-{cpu}"),
        })
    }

    fn pin_for_good(self) -> Result<(), Error> {
        let pinned = match self {
            Self::Node(node) => pin_current(node),
            Self::Cpu(cpu) => pin_current_to_cpus(&CpuSet::from_iter([cpu])),
        };
        pinned.map(PinGuard::keep)
    }
}

fn spawn_failure(error: impl fmt::Display) -> Error {
    let remedy = "raise `ulimit -u` or the cgroup's pids.max";
    Error::new(ErrorKind::System, format!("cannot start a worker: {error}; {remedy}"))
}

/// Starts a thread that is pinned to `node` before it runs `work`. If it cannot be pinned, the
/// error comes back here and `work` never runs.
pub fn spawn_on<T: Send + 'static>(
    node: impl Into<NodeId>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Worker<T>, Error> {
    let seat = Seat::Node(node.into());
    let (report, pinned) = mpsc::sync_channel(1);
    let run = move || {
        let outcome = seat.pin_for_good();
        let is_pinned = outcome.is_ok();
        let _ = report.send(outcome);
        is_pinned.then(work)
    };
    let thread = seat.builder().spawn(run).map_err(spawn_failure)?;
    pinned.recv().map_err(spawn_failure)?.map(|()| Worker(thread))
}

/// Runs `work` at the same time on one pinned thread for each node whose CPUs this process may
/// use, and returns the results in order of node.
///
/// If any thread cannot be pinned, `work` runs on none. A panic in it is passed on.
pub fn on_every_node<T: Send>(
    work: impl Fn(NodeId) -> T + Sync,
) -> Result<Vec<(NodeId, T)>, Error> {
    on_nodes(machine()?.require_worker_nodes()?.iter(), work)
}

pub(crate) fn on_nodes<T: Send>(
    nodes: impl Iterator<Item = NodeId>,
    work: impl Fn(NodeId) -> T + Sync,
) -> Result<Vec<(NodeId, T)>, Error> {
    on_own_nodes(nodes.map(|node| (node, node)), |node| (node, work(node)))
}

/// As [`on_every_node`], with one thread for each job, pinned to the node beside it.
pub(crate) fn on_own_nodes<J: Send, T: Send>(
    jobs: impl Iterator<Item = (NodeId, J)>,
    work: impl Fn(J) -> T + Sync,
) -> Result<Vec<T>, Error> {
    let work = &work;
    together(jobs.map(|(node, job)| (Seat::Node(node), move |_| work(job))))
}

/// Runs all tasks at once, each on a thread of its own and given the moment at which they were let
/// go. If one thread cannot be started and pinned, none runs.
pub(crate) fn together<T: Send>(
    tasks: impl Iterator<Item = (Seat, impl FnOnce(Instant) -> T + Send)>,
) -> Result<Vec<T>, Error> {
    // Its release wakes all threads in one call, so that the first cannot take this thread's CPU
    // and hold up the rest. An early return leaves it `None`, which sends them home.
    let gate = &RwLock::new(None);
    thread::scope(|scope| {
        let mut start = gate.write().unwrap_or_else(PoisonError::into_inner);
        let mut waiting = Vec::new();
        for (seat, task) in tasks {
            let (report, pinned) = mpsc::sync_channel(1);
            let run = move || {
                let _ = report.send(seat.pin_for_good());
                gate.read().ok().and_then(|start| *start).map(task)
            };
            let thread = seat.builder().spawn_scoped(scope, run).map_err(spawn_failure)?;
            pinned.recv().map_err(spawn_failure)??;
            waiting.push(thread);
        }
        *start = Some(Instant::now());
        drop(start);
        let finish = |thread: thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        };
        Ok(waiting.into_iter().filter_map(finish).collect())
    })
}

/// Runs `work` here and on up to `helpers` threads, on `node` if they can be. For work that is
/// shared out as it goes, and so gets done however many of them start.
pub(crate) fn with_helpers(node: NodeId, helpers: usize, work: &(dyn Fn() + Sync)) {
    // A starting thread needs the mmap lock for writing, and threads that fault pages in would
    // keep it waiting for milliseconds. So none works until all have started.
    let (seat, all_started) = (Seat::Node(node), &OnceLock::new());
    let (starting, none_starting) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let help = move |starting| {
            let _ = seat.pin_for_good();
            drop(starting);
            all_started.wait();
            work();
        };
        let _ = iter::repeat_n(starting, helpers).try_for_each(|starting| {
            seat.builder().spawn_scoped(scope, move || help(starting)).map(drop)
        });
        let _ = none_starting.recv();
        all_started.get_or_init(|| ());
        work();
    });
}
