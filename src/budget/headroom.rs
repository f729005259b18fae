//! Whether the node and the cgroups really have room, asked before any page is touched.
//!
//! The kernel answers a touch that does not fit with SIGKILL. Threads that check at the same time
//! would all see the same room, so each books what it was promised until it has touched it.

use crate::os::cgroup::CgroupMount;
use crate::os::{
    Errno, Kernel, Lock, MAX_NODES, NodeMask, Rank, Word, metadata, nodes, slab, system_failure,
};
use crate::types::{Cause, MIB, NodeId, Refusal};

/// Filling a small node to within 8 MiB got the process killed; 16 MiB did not.
const LEAST_NODE_RESERVE: usize = 16 * MIB;
/// Page tables and the pool's own records take up to this fraction more than the blocks.
const OVERHEAD_DIVISOR: usize = 64;

struct Booked {
    by_node: [usize; MAX_NODES],
    /// All nodes draw on the same cgroups.
    total: usize,
}

/// Bytes that have passed the check and are not yet touched.
pub(crate) struct Bookings(Lock<Booked>);

pub(crate) static PROCESS_BOOKINGS: Bookings = Bookings::new();

impl Bookings {
    pub(crate) const fn new() -> Self {
        Self(Lock::new(Rank::Bookings, Booked { by_node: [0; MAX_NODES], total: 0 }))
    }

    pub(crate) fn fork_lock(&self) -> &Word {
        self.0.word()
    }

    /// In a forked child, the threads that booked are gone.
    pub(crate) fn forget_bookings(&self) {
        let mut booked = self.0.lock();
        if booked.total > 0 {
            booked.by_node.fill(0);
            booked.total = 0;
        }
    }
}

pub(crate) struct Headroom {
    kernel: &'static dyn Kernel,
    bookings: &'static Bookings,
    /// One node, or for memory that the kernel places, all that it may use.
    nodes: NodeMask,
    /// Whether it may use half of the safety margins.
    is_for_emergencies: bool,
    cgroups: Option<&'static CgroupMount>,
    /// Never taken from the node.
    reserve: usize,
    /// The most that the node could ever give.
    capacity: usize,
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
        let (mut reserve, mut total) = (0usize, 0usize);
        for node in nodes.iter().map(NodeId::new) {
            let kernels_own = nodes::kernel_reserve(kernel, node).map_err(system_failure)?;
            let least = kernels_own.saturating_add(8 * MIB).max(LEAST_NODE_RESERVE);
            reserve = reserve.saturating_add(least).saturating_add(keep_free);
            total =
                total.saturating_add(nodes::memory(kernel, node).map_err(system_failure)?.total);
        }
        let cgroups = find_cgroups(kernel, NodeId::new(nodes.iter().next().unwrap_or(0)))?;
        let capacity = total.saturating_sub(reserve);
        Ok(Self { kernel, bookings, nodes, is_for_emergencies: false, cgroups, reserve, capacity })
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

    pub(crate) fn booking(&self) -> Booking<'_> {
        Booking { headroom: self, bytes: 0 }
    }

    fn check(&self, booked: &Booked, bytes: usize, held: usize) -> Result<(), Refusal> {
        let needed = bytes + held / OVERHEAD_DIVISOR;
        if let Some(cgroups) = self.cgroups {
            let wanted = needed + booked.total;
            let reading =
                cgroups.memory_for_growth(self.kernel, bytes, wanted + LEAST_NODE_RESERVE);
            if let Some(cgroup) = reading.map_err(system_failure)? {
                let margin = (cgroup.limit / 16).clamp(2 * MIB, LEAST_NODE_RESERVE);
                let margin = if self.is_for_emergencies { margin / 2 } else { margin };
                if bytes + margin > cgroup.limit {
                    return Err(Cause::TooLarge.into());
                }
                if wanted + margin > cgroup.available {
                    return Err(Cause::Cgroup.into());
                }
            }
        }
        let on_nodes: usize = self.nodes.iter().map(|node| booked.by_node[node as usize]).sum();
        let wanted = (needed + on_nodes).saturating_add(self.reserve);
        match self.nodes_have(wanted, bytes).map_err(system_failure)? {
            true => Ok(()),
            false => Err(Cause::NodeFull.into()),
        }
    }

    /// Whether `wanted` bytes are free or can be reclaimed, once the process has grown by `growth`.
    /// Each kind of room costs more to count than the one before, so it stops at the first that does.
    fn nodes_have(&self, wanted: usize, growth: usize) -> Result<bool, Errno> {
        let (mut free, mut available, mut slab) = (0usize, 0usize, 0usize);
        for node in self.nodes.iter() {
            let memory = nodes::memory(self.kernel, NodeId::new(node))?;
            free = free.saturating_add(memory.free);
            available = available.saturating_add(memory.available);
            slab = slab.saturating_add(memory.slab);
        }
        if wanted <= free || wanted > available.saturating_add(slab) {
            return Ok(wanted <= free);
        }
        let protected =
            |cgroups: &CgroupMount| cgroups.protected_on(self.kernel, &self.nodes, growth);
        let wanted = wanted.saturating_add(self.cgroups.map_or(Ok(0), protected)?);
        Ok(wanted <= available || wanted - available <= slab::freeable_on_node(self.kernel, slab))
    }

    /// The node under which its bookings are counted: the first, if it has several.
    fn slot(&self) -> usize {
        self.nodes.iter().next().unwrap_or(0) as usize
    }
}

/// One commit's claim on the headroom, given up on drop.
pub(crate) struct Booking<'a> {
    headroom: &'a Headroom,
    bytes: usize,
}

impl Booking<'_> {
    /// Checks that `untouched` more bytes fit, and books them in place of the last booking.
    pub(crate) fn renew(&mut self, untouched: usize, held: usize) -> Result<(), Refusal> {
        let mut booked = self.headroom.bookings.0.lock();
        self.cancel(&mut booked);
        self.headroom.check(&booked, untouched, held)?;
        booked.by_node[self.headroom.slot()] += untouched;
        booked.total += untouched;
        self.bytes = untouched;
        Ok(())
    }

    fn cancel(&mut self, booked: &mut Booked) {
        booked.by_node[self.headroom.slot()] -= self.bytes;
        booked.total -= self.bytes;
        self.bytes = 0;
    }
}

impl Drop for Booking<'_> {
    fn drop(&mut self) {
        self.cancel(&mut self.headroom.bookings.0.lock());
    }
}
