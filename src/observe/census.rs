//! The kernel's word on one process: where its pages are, whose they are, and where its threads run.
//!
//! The kernel walks the process's page tables to answer, so the `Observer` keeps the result.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};

use super::node_usage::Resident;
use super::numa_maps::{Kind, Line};
use super::{procfs, smaps};
use crate::os::{Linux, nodes};
use crate::types::{CpuSet, NodeId};

/// The most that a process's pools can account for.
#[derive(Clone, Copy)]
pub(super) struct Held {
    /// The peak over all pools, since they may have shrunk since the pages were counted.
    pub(super) ever: usize,
    pub(super) unplaced: usize,
}

#[derive(Debug, Default)]
pub(super) struct Census {
    /// In these two, `heap` and `unplaced` are only what looks like ours, with and without a binding.
    whole: BTreeMap<NodeId, Resident>,
    /// Each page divided among the processes that have it.
    divided: BTreeMap<NodeId, Resident>,
    cpus: CpuSet,
}

fn scale(bytes: usize, part: usize, whole: usize) -> usize {
    if part >= whole { bytes } else { (bytes as u128 * part as u128 / whole as u128) as usize }
}

impl Census {
    pub(super) fn take(pid: u32) -> io::Result<Self> {
        let read = |name| {
            procfs::read_about_memory(pid, name).map(|it| String::from_utf8_lossy(&it).into_owned())
        };
        let mappings = smaps::parse(&read("smaps")?);
        let lines = match read("numa_maps") {
            Err(error) if error.kind() == ErrorKind::Other && has_no_numa() => on_node_0(&mappings),
            lines => lines?,
        };
        Ok(Self { cpus: cpus_of(pid), ..Self::of(&lines, &mappings) })
    }

    fn of(numa_maps: &str, mappings: &BTreeMap<usize, smaps::Mapping>) -> Self {
        // Strict overcommit, or a kernel without huge pages, leaves our mappings without a mark.
        let has_marks = mappings.values().any(|mapping| mapping.is_marked);
        let mut census = Self::default();
        for line in numa_maps.lines().map(Line) {
            let mut words = line.words();
            let start = words.next().and_then(|it| usize::from_str_radix(it, 16).ok());
            // The mapping may have been split between the two readings.
            let mapping = start.and_then(|start| mappings.range(..=start).next_back());
            let mapping = mapping.map_or_else(Default::default, |(_, mapping)| *mapping);
            let is_bound =
                words.next().is_some_and(|it| it.starts_with("prefer:") || it.contains("=static"));
            let is_ours = match line.kind() {
                Kind::Anonymous => mapping.is_marked || !has_marks,
                Kind::Hugetlb => is_bound,
                _ => false,
            };
            // `smaps` leaves hugetlb pages out of its figures.
            let sharers = line.field("mapmax=").and_then(|it| it.parse().ok()).unwrap_or(1);
            let (part, whole) = match line.kind() {
                Kind::Hugetlb => (1, sharers),
                _ => (mapping.proportional, mapping.resident),
            };
            // A private mapping of a file has pages of its own where it has been written.
            let own = line.field("anon=").and_then(|pages| line.bytes(pages)).unwrap_or(0);
            let all = line.nodes().map(|(_, bytes)| bytes).sum();
            for (node, bytes) in line.nodes() {
                let (outside, none) = (scale(bytes, own, all), Resident::default());
                let found = match line.kind() {
                    _ if is_ours && is_bound => Resident { heap: bytes, ..none },
                    _ if is_ours => Resident { unplaced: bytes, ..none },
                    Kind::File => Resident { outside, file: bytes - outside, ..none },
                    _ => Resident { outside, shared: bytes - outside, ..none },
                };
                *census.whole.entry(node.into()).or_default() += found;
                *census.divided.entry(node.into()).or_default() +=
                    found.map(|bytes| scale(bytes, part, whole));
            }
        }
        census
    }

    /// The pages on each node. What looks like ours but is more than the pools can account for
    /// belongs to another allocator that marks its mappings as we do.
    pub(super) fn resident(
        &self,
        held: Held,
        is_divided: bool,
    ) -> impl Iterator<Item = (NodeId, Resident)> {
        let mut all = Resident::default();
        self.whole.values().for_each(|&it| all += it);
        let held_unplaced = held.unplaced.min(all.unplaced);
        let most_placed = held.ever.saturating_sub(held_unplaced);
        let seen_placed = all.heap + all.unplaced - held_unplaced;
        let nodes = if is_divided { &self.divided } else { &self.whole };
        nodes.iter().map(move |(&node, &seen)| {
            let unplaced = scale(seen.unplaced, held_unplaced, all.unplaced);
            let rest = seen.heap + seen.unplaced - unplaced;
            let heap = scale(rest, most_placed, seen_placed);
            (node, Resident { heap, unplaced, outside: seen.outside + rest - heap, ..seen })
        })
    }

    /// Whether none of the process's threads runs on `node`. False if that cannot be told.
    pub(super) fn is_remote(&self, node: NodeId) -> bool {
        let cpus = nodes::cpus(&Linux, node).ok().filter(|_| !self.cpus.is_empty());
        cpus.is_some_and(|cpus| !self.cpus.iter().any(|cpu| cpus.contains(cpu)))
    }
}

fn has_no_numa() -> bool {
    fs::exists("/proc/self/numa_maps").is_ok_and(|exists| !exists)
}

/// What `numa_maps` would say. A kernel without NUMA reads as one node, number 0.
fn on_node_0(mappings: &BTreeMap<usize, smaps::Mapping>) -> String {
    let line = |(start, mapping): (&usize, &smaps::Mapping)| {
        let [own, all] = [mapping.anonymous, mapping.resident].map(|bytes| bytes / 1024);
        let file = if own < all { "file=" } else { "" };
        format!("{start:x} default {file} anon={own} N0={all} kernelpagesize_kB=1\n")
    };
    mappings.iter().map(line).collect()
}

/// The CPU that each thread last ran on. One that has been pinned elsewhere in its sleep counts for
/// the CPUs on which it may wake.
fn cpus_of(pid: u32) -> CpuSet {
    let mut cpus = CpuSet::new();
    for thread in procfs::live_threads(pid) {
        let Some(last) = procfs::stat_field(&thread, 39).map(|cpu| cpu as u32) else { continue };
        let allowed = procfs::status_field::<CpuSet>(&thread, "Cpus_allowed_list:");
        cpus.extend(allowed.filter(|it| !it.contains(last)).unwrap_or(CpuSet::from_iter([last])));
    }
    cpus
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::KIB;

    /// A bound heap that two processes share, an array that two nodes have touched, another
    /// allocator's arena, a library's data, and a shared ring.
    const NUMA_MAPS: &str = "\
        1000 prefer:0 anon=100 mapmax=2 N0=100 kernelpagesize_kB=4\n\
        2000 default anon=50 N0=10 N1=40 kernelpagesize_kB=4\n\
        3000 default anon=30 N1=30 kernelpagesize_kB=4\n\
        4000 default file=/lib/a.so anon=1 mapped=4 N0=4 kernelpagesize_kB=4\n\
        5000 default file=/dev/shm/ring N1=2 kernelpagesize_kB=4\n";
    const SMAPS: &str = "\
        1000-2000 rw-p\nRss: 400 kB\nPss: 200 kB\nAnonymous: 400 kB\nVmFlags: rd nr hg \n\
        2000-3000 rw-p\nRss: 200 kB\nPss: 200 kB\nAnonymous: 200 kB\nVmFlags: rd nr nh \n\
        3000-4000 rw-p\nRss: 120 kB\nPss: 120 kB\nAnonymous: 120 kB\nVmFlags: rd nr \n\
        4000-5000 rw-p 0 /lib/a.so\nRss: 16 kB\nPss: 16 kB\nAnonymous: 4 kB\nVmFlags: rd \n\
        5000-6000 rw-s 0 /dev/shm/ring\nRss: 8 kB\nPss: 8 kB\nVmFlags: rd sh \n";

    fn kib(census: &Census, [ever, unplaced]: [usize; 2], is_divided: bool) -> Vec<[usize; 5]> {
        let held = Held { ever: ever * KIB, unplaced: unplaced * KIB };
        census.resident(held, is_divided).map(|(_, it)| it.map(|n| n / KIB).to_array()).collect()
    }

    #[test]
    fn pages_are_sorted_by_owner_however_much_is_held_untouched() {
        let census = Census::of(NUMA_MAPS, &smaps::parse(SMAPS));
        let expected = [[400, 40, 4, 0, 12], [0, 160, 120, 8, 0]];
        assert_eq!(kib(&census, [600, 200], false), expected);
        assert_eq!(kib(&census, [9000, 4000], false), expected);
        assert_eq!(kib(&census, [600, 200], true), [[200, 40, 4, 0, 12], expected[1]]);
    }

    #[test]
    fn no_more_is_ours_than_the_pools_have_held() {
        let census = Census::of(NUMA_MAPS, &smaps::parse(SMAPS));
        assert_eq!(kib(&census, [0, 0], false), [[0, 0, 444, 0, 12], [0, 0, 280, 8, 0]]);
        let unmarked = Census::of(NUMA_MAPS, &smaps::parse(&SMAPS.replace("nr", "ac")));
        assert_eq!(kib(&unmarked, [360, 0], false), [[220, 0, 224, 0, 12], [140, 0, 140, 8, 0]]);
    }

    #[test]
    fn a_kernel_without_numa_has_everything_on_node_0() {
        let mappings = smaps::parse(SMAPS);
        let census = Census::of(&on_node_0(&mappings), &mappings);
        assert_eq!(kib(&census, [600, 0], false), [[600, 0, 124, 0, 20]]);
    }
}
