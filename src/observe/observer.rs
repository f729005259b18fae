//! Reads processes again and again, and puts the kernel's figures beside their own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::census::{Census, Held};
use super::counts::Counts;
use super::node_usage::NodeUsage;
use super::outside::{self, Shared};
use super::procfs;
use super::room::KernelRooms;
use super::snapshot::Snapshot;
use crate::types::{Error, ErrorKind, NodeId};

/// When the pages were last counted, and what that cost.
#[derive(Clone, Copy, Debug)]
struct Count {
    ended: Instant,
    cpu_time: Duration,
    /// The kernel's running total of resident pages, which costs nothing to read.
    resident_pages: u64,
}

impl Count {
    fn will_do(self, resident_pages: u64, now: Instant) -> bool {
        let has_changed = resident_pages.abs_diff(self.resident_pages) > self.resident_pages / 8;
        now < self.ended + self.cpu_time * if has_changed { 3 } else { 20 }
    }
}

/// A process's id and the time of its start, which tells it from a later one with that id.
type Process = (u32, u64);

/// Takes [`Snapshot`]s that also have the kernel's figures, in [`Snapshot::nodes`]: what is
/// resident, what is remote, and how much room is left.
///
/// The kernel walks a process's page tables to count its pages, which takes time in proportion to
/// them and meanwhile can hold up the process's `mmap` calls. So keep one observer for all readings.
/// It repeats the last count of pages for 20 times as long as that took, or 3 times if their number
/// has changed by an eighth. The rest is always fresh.
///
/// ```
/// let mut observer = numapool::Observer::new();
/// for node in observer.current()?.nodes() {
///     println!("node {}: {} bytes resident, {:?}", node.node(), node.resident_bytes(), node.room());
/// }
/// # Ok::<(), numapool::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Observer {
    censuses: BTreeMap<Process, Census>,
    last_count: Option<Count>,
    /// A node stays in the figures once it has been there, so that no gauge is left at an old value.
    nodes: BTreeSet<NodeId>,
    last_counts: BTreeMap<Process, Counts>,
    summed_counts: Counts,
}

impl Observer {
    /// An observer that has read nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`Snapshot::current`], with the kernel's figures. Fails where `/proc` is not mounted.
    pub fn current(&mut self) -> Result<Snapshot, Error> {
        let pid = std::process::id();
        let hidden = || Error::new(ErrorKind::System, "/proc does not show this process; mount it");
        let process = (pid, procfs::birth(pid).ok_or_else(hidden)?);
        self.count_pages(&[process]);
        let mut snapshot = Snapshot::current();
        snapshot.nodes = self.nodes_of(process, &snapshot, false, &mut KernelRooms::new());
        Ok(snapshot)
    }

    /// As [`Snapshot::of_process`], with the kernel's figures, and summed over `pids`.
    ///
    /// Among several processes, a resident page is divided by the number that have it, so what
    /// forked workers share counts once. Live and held bytes count it in each. Counters keep what
    /// ended processes added to them, so they never fall.
    ///
    /// A process without numapool has all its memory outside the heap. One that has ended or may not
    /// be read is left out of [`Snapshot::processes`]. If none has pools, the error is the first's.
    pub fn processes(&mut self, pids: &[u32]) -> Result<Snapshot, Error> {
        let with_birth = |&pid: &u32| Some((pid, procfs::birth(pid)?));
        let processes = Vec::from_iter(pids.iter().filter_map(with_birth).collect::<BTreeSet<_>>());
        self.count_pages(&processes);
        let (mut rooms, mut errors) = (KernelRooms::new(), BTreeMap::new());
        let (mut parts, mut all, mut counts) = (Vec::new(), Shared::default(), BTreeMap::new());
        for &process @ (pid, birth) in &processes {
            let shared = match outside::read(pid) {
                Ok(shared) => shared,
                Err(error) => {
                    let lacks_pools = error.kind() == ErrorKind::InvalidInput;
                    errors.insert(pid, error);
                    if !lacks_pools || procfs::birth(pid) != Some(birth) {
                        continue;
                    }
                    Shared::default()
                }
            };
            let mut part = Snapshot::of_copy(&shared);
            part.nodes = self.nodes_of(process, &part, processes.len() > 1, &mut rooms);
            parts.push((pid, part));
            counts.insert(process, Counts::take_from(&shared.rows));
            all.rows.extend(shared.rows);
            all.accounts.add_all(&shared.accounts);
        }
        if let Some(&first) = pids.first().filter(|_| errors.len() == processes.len()) {
            // One that has ended was not read above, and a reading now says so.
            errors.remove(&first).map_or_else(|| outside::read(first).map(drop), Err)?;
        }
        self.sum_counts(counts, &processes);
        all.rows.extend(self.summed_counts.rows());
        let mut nodes = BTreeMap::new();
        for usage in parts.iter().flat_map(|(_, part)| part.nodes()) {
            nodes.entry(usage.node).or_insert_with(|| NodeUsage::empty(usage.node)).add(usage);
        }
        let mut sum = Snapshot::of_copy(&all);
        (sum.nodes, sum.processes) = (nodes.into_values().collect(), parts);
        Ok(sum)
    }

    /// All are counted together, because each one's share of a page depends on the others.
    fn count_pages(&mut self, processes: &[Process]) {
        let has_some = processes.iter().any(|process| self.censuses.contains_key(process));
        let pages =
            |&(pid, _): &Process| procfs::stat_field(&procfs::live_threads(pid).next()?, 24);
        let resident_pages = processes.iter().filter_map(pages).sum();
        if has_some && self.last_count.is_some_and(|it| it.will_do(resident_pages, Instant::now()))
        {
            return;
        }
        let busy = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
        let before = busy();
        let take = |&process: &Process| Some((process, Census::take(process.0).ok()?));
        self.censuses = processes.iter().filter_map(take).collect();
        let cpu_time = busy().saturating_sub(before);
        self.last_count = Some(Count { ended: Instant::now(), cpu_time, resident_pages });
    }

    fn nodes_of(
        &mut self,
        process: Process,
        own: &Snapshot,
        is_divided: bool,
        rooms: &mut KernelRooms,
    ) -> Vec<NodeUsage> {
        let mut held = Held { ever: 0, unplaced: 0 };
        for pool in own.pools() {
            held.ever = held.ever.saturating_add(pool.stats().held_peak_bytes());
            match pool.node() {
                Some(node) => _ = self.nodes.insert(node),
                None => held.unplaced = pool.stats().held_bytes(),
            }
        }
        let census = self.censuses.get(&process);
        let resident: BTreeMap<_, _> =
            census.into_iter().flat_map(|census| census.resident(held, is_divided)).collect();
        self.nodes.extend(resident.keys());
        let cgroup = rooms.of_cgroup(process.0);
        let usage = |&node: &NodeId| {
            let mut usage = NodeUsage::empty(node);
            usage.resident = resident.get(&node).copied().unwrap_or_default();
            if census.is_some_and(|census| census.is_remote(node)) {
                usage.remote = usage.resident.total() - usage.resident.file;
            }
            let limits = [own.pool_rooms.get(&node).copied(), rooms.of_node(node), cgroup];
            limits.into_iter().flatten().for_each(|room| usage.add_room(room));
            usage
        };
        self.nodes.iter().map(usage).collect()
    }

    fn sum_counts(&mut self, now: BTreeMap<Process, Counts>, alive: &[Process]) {
        for (process, counts) in &now {
            // A new worker began with its parent's counts, which are at least those last seen.
            let inherited = || {
                let parent = procfs::forked_from(process.0)?;
                self.last_counts.get(&(parent, procfs::birth(parent)?))
            };
            let before = self.last_counts.get(process).or_else(inherited);
            self.summed_counts.add_increase(before.unwrap_or(&Counts::default()), counts);
        }
        self.last_counts.retain(|process, _| alive.binary_search(process).is_ok());
        self.last_counts.extend(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_counted_again_sooner_when_their_number_has_changed() {
        let (ended, second) = (Instant::now(), Duration::from_secs(1));
        let count = Count { ended, cpu_time: second, resident_pages: 800 };
        for (pages, rest) in [(800, 20), (900, 20), (901, 3), (600, 3)] {
            assert!(count.will_do(pages, ended + second * (rest - 1)), "{pages}");
            assert!(!count.will_do(pages, ended + second * rest), "{pages}");
        }
    }
}
