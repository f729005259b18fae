//! Whether the node and the cgroups really have room, asked before any page is touched.
//!
//! The kernel answers a touch that does not fit with SIGKILL.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::bookings::{Booked, Bookings};
use crate::os::cgroup::CgroupMount;
use crate::os::nodes::{self, NodeMemory};
use crate::os::{Errno, Kernel, NodeMask, metadata, slab, system_failure};
use crate::types::{Cause, MIB, NodeId, Refusal};

/// Filling a small node to within 8 MiB got the process killed; 16 MiB did not.
const LEAST_NODE_RESERVE: usize = 16 * MIB;
/// Page tables and the pool's own records take up to this fraction more than the blocks.
const OVERHEAD_DIVISOR: usize = 64;

pub(crate) struct Headroom {
    kernel: &'static dyn Kernel,
    pub(super) bookings: &'static Bookings,
    /// One node, or for memory that the kernel places, all that it may use.
    pub(super) nodes: NodeMask,
    /// Whether it may use half of the safety margins.
    is_for_emergencies: bool,
    cgroups: Option<&'static CgroupMount>,
    /// Never taken from the node.
    reserve: usize,
    /// The size of the nodes' contiguous memory areas, of which no part is room.
    cma: usize,
    /// The most that the node could ever give.
    capacity: usize,
    /// What may be taken unchecked while no descriptor is free. Relaxed: it is an estimate.
    unchecked: AtomicUsize,
}

/// The mount holds 2 KiB of paths, so it is kept in metadata and not copied from stack to stack.
#[inline(never)]
fn find_cgroups(
    kernel: &dyn Kernel,
    node: NodeId,
) -> Result<Option<&'static CgroupMount>, Refusal> {
    match &CgroupMount::find(kernel) {
        Ok(Some(mount)) => metadata::place(kernel, node, || mount.clone()).map(Some),
        Ok(None) => Ok(None),
        Err(errno) => Err(system_failure(*errno)),
    }
}

impl Headroom {
    /// Out of line, so that the other policies need no stack for its buffers.
    #[inline(never)]
    pub(crate) fn new(
        kernel: &'static dyn Kernel,
        bookings: &'static Bookings,
        node: NodeId,
        keep_free: usize,
    ) -> Result<Self, Refusal> {
        Self::over(kernel, bookings, NodeMask::from_iter([node.get()]), keep_free)
    }

    /// The room of several nodes together. `keep_free` holds for each.
    #[inline(never)]
    pub(crate) fn over(
        kernel: &'static dyn Kernel,
        bookings: &'static Bookings,
        nodes: NodeMask,
        keep_free: usize,
    ) -> Result<Self, Refusal> {
        let (mut reserve, mut cma, mut total) = (0usize, 0usize, 0usize);
        for node in nodes.iter().map(NodeId::new) {
            let kernels_own = nodes::kernel_reserve(kernel, node).map_err(system_failure)?;
            let least = kernels_own.saturating_add(8 * MIB).max(LEAST_NODE_RESERVE);
            reserve = reserve.saturating_add(least).saturating_add(keep_free);
            cma = cma.saturating_add(nodes::cma(kernel, node).map_err(system_failure)?.total);
            total =
                total.saturating_add(nodes::memory(kernel, node).map_err(system_failure)?.total);
        }
        let cgroups = find_cgroups(kernel, NodeId::new(nodes.iter().next().unwrap_or(0)))?;
        let capacity = total.saturating_sub(reserve);
        let unchecked = AtomicUsize::new(0);
        Ok(Self {
            kernel,
            bookings,
            nodes,
            is_for_emergencies: false,
            cgroups,
            reserve,
            cma,
            capacity,
            unchecked,
        })
    }

    /// For the little that pressure callbacks allocate once everything else has been refused.
    pub(crate) fn for_emergencies(self) -> Self {
        Self { reserve: self.reserve.saturating_sub(4 * MIB), is_for_emergencies: true, ..self }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn cgroup_limit(&self) -> Option<usize> {
        Some(self.cgroups?.memory(self.kernel, 0).ok()??.limit)
    }

    /// A server that has run out of descriptors must be able to go on, so it may then take a quarter of
    /// the room that was last seen.
    pub(super) fn check(&self, others: Booked, bytes: usize, held: usize) -> Result<(), Refusal> {
        match self.room_left(others, bytes, held) {
            Ok(room) => {
                room.map(|room| self.unchecked.store(room / 4, Relaxed)).map_err(Into::into)
            }
            Err(Errno::EMFILE | Errno::ENFILE)
                if self
                    .unchecked
                    .try_update(Relaxed, Relaxed, |it| it.checked_sub(bytes))
                    .is_ok() =>
            {
                Ok(())
            }
            Err(errno) => Err(system_failure(errno)),
        }
    }

    /// The least that would be left after growth by `bytes`, or what is short.
    fn room_left(
        &self,
        others: Booked,
        bytes: usize,
        held: usize,
    ) -> Result<Result<usize, Cause>, Errno> {
        let (needed, mut left) = (bytes + held / OVERHEAD_DIVISOR, usize::MAX);
        let wanted = needed + others.total;
        if let Some(cgroups) = self.cgroups
            && let Some(cgroup) =
                cgroups.memory_for_growth(self.kernel, bytes, wanted + LEAST_NODE_RESERVE)?
        {
            let margin = (cgroup.limit / 16).clamp(2 * MIB, LEAST_NODE_RESERVE);
            let margin = if self.is_for_emergencies { margin / 2 } else { margin };
            if bytes + margin > cgroup.limit {
                return Ok(Err(Cause::TooLarge));
            }
            if wanted + margin > cgroup.available {
                return Ok(Err(Cause::Cgroup));
            }
            left = cgroup.available - wanted - margin;
        }
        let wanted = (needed + others.on_nodes).saturating_add(self.reserve);
        Ok(self.left_on_nodes(wanted, bytes)?.map(|it| it.min(left)).ok_or(Cause::NodeFull))
    }

    /// What is left if `wanted` bytes are free or can be reclaimed, once the process has grown by `growth`.
    /// Each kind of room costs more to count than the one before, so it stops at the first that does.
    fn left_on_nodes(&self, wanted: usize, growth: usize) -> Result<Option<usize>, Errno> {
        let mut memory = self.sum_over_nodes(nodes::memory)?;
        if let Some(left) = memory.free.checked_sub(wanted.saturating_add(self.cma)) {
            return Ok(Some(left));
        }
        if self.cma > 0 {
            memory = self.sum_over_nodes(nodes::memory_outside_cma)?;
        }
        let NodeMemory { free, available, slab, .. } = memory;
        if wanted <= free || wanted > available.saturating_add(slab) {
            return Ok(free.checked_sub(wanted));
        }
        let protected =
            |cgroups: &CgroupMount| cgroups.protected_on(self.kernel, &self.nodes, growth);
        let wanted = wanted.saturating_add(self.cgroups.map_or(Ok(0), protected)?);
        let in_slab =
            || (wanted - available <= slab::freeable_on_node(self.kernel, slab)).then_some(0);
        Ok(available.checked_sub(wanted).or_else(in_slab))
    }

    fn sum_over_nodes(
        &self,
        read: fn(&dyn Kernel, NodeId) -> Result<NodeMemory, Errno>,
    ) -> Result<NodeMemory, Errno> {
        self.nodes.iter().try_fold(NodeMemory::default(), |sum, node| {
            Ok(sum.saturating_add(read(self.kernel, NodeId::new(node))?))
        })
    }
}
