//! How much more a process could take before it meets a limit.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::Ordering::Relaxed;

use super::procfs;
use crate::os::cgroup::CgroupMount;
use crate::os::{Linux, nodes};
use crate::stats::{Counters, Stats};
use crate::types::NodeId;

/// A limit on memory, and how much is left under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    name: &'static str,
    limit: usize,
    left: usize,
}

impl Room {
    /// Whose limit it is: `pool` for one that was given to numapool, `node` for the node's memory,
    /// or `cgroup`. More may come.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The limit.
    pub fn limit_bytes(&self) -> usize {
        self.limit
    }

    /// What is left once everything under the limit is counted, other programs too. Page cache that
    /// the kernel can drop counts as left.
    pub fn left_bytes(&self) -> usize {
        self.left
    }

    pub(super) fn tighter(self, other: Self) -> Self {
        std::cmp::min_by_key(self, other, |room| room.left)
    }

    pub(super) fn of_pool(counters: &Counters, stats: &Stats) -> Option<Self> {
        let limit = stats.limit_bytes().filter(|_| !counters.is_closed())?;
        let charged = stats.held_bytes().saturating_add(counters.unplaced_held.load(Relaxed));
        Some(Self { name: "pool", limit, left: limit.saturating_sub(charged) })
    }
}

/// The kernel's limits at one moment. Each is read once, however many processes are under it.
pub(super) struct KernelRooms {
    mount: Option<CgroupMount>,
    /// By the contents of a process's `cgroup` file.
    cgroups: BTreeMap<Vec<u8>, Option<Room>>,
    nodes: BTreeMap<NodeId, Option<Room>>,
}

impl KernelRooms {
    pub(super) fn new() -> Self {
        let mount = CgroupMount::find(&Linux).ok().flatten();
        Self { mount, cgroups: BTreeMap::new(), nodes: BTreeMap::new() }
    }

    pub(super) fn of_node(&mut self, node: NodeId) -> Option<Room> {
        *self.nodes.entry(node).or_insert_with(|| {
            let memory = nodes::memory_outside_cma(&Linux, node).ok().filter(|it| it.total > 0)?;
            let left = memory.available.saturating_sub(nodes::kernel_reserve(&Linux, node).ok()?);
            Some(Room { name: "node", limit: memory.total, left })
        })
    }

    pub(super) fn of_cgroup(&mut self, pid: u32) -> Option<Room> {
        let (mount, file) =
            (self.mount.as_ref()?, procfs::live_threads(pid).next()?.join("cgroup"));
        *self.cgroups.entry(fs::read(&file).ok()?).or_insert_with(|| {
            let file = CString::new(file.into_os_string().into_vec()).ok()?;
            let memory = mount.fullest_around(&Linux, &file).ok()??;
            Some(Room { name: "cgroup", limit: memory.limit, left: memory.available })
        })
    }
}
