//! Gets pages onto a node, by `mbind` or, where that is denied, by touching them from there.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::regions::POPULATE_PIECE;
use crate::os::{
    Access, Advice, Binding, CpuMask, Errno, Existing, Extent, Kernel, NodeMask, nodes,
    refusal_from, system_failure, thread,
};
use crate::types::{Cause, NodeId, Policy, Refusal};

pub(super) struct Placer {
    kernel: &'static dyn Kernel,
    node: NodeId,
    /// `None` leaves pages to the policy of whichever thread touches them.
    asked: Option<Policy>,
    require_binding: bool,
    is_only_node: bool,
    /// The nodes of `numactl --membind`, which a plain preference would let the kernel leave.
    inherited_bind: Option<NodeMask>,
    /// Relaxed: a thread that has not seen it set is denied too, and sets it itself.
    binding_denied: AtomicBool,
}

impl Placer {
    pub(super) fn new(
        kernel: &'static dyn Kernel,
        node: NodeId,
        asked: Option<Policy>,
        require_binding: bool,
    ) -> Result<Self, Refusal> {
        let is_only_node = nodes::with_memory(kernel).map_err(system_failure)?.iter().count() <= 1;
        let binding_denied = AtomicBool::new(false);
        let inherited_bind = match thread::memory_policy() {
            Ok(thread::MemoryPolicy::Bind(nodes)) if nodes.contains(node.get()) => Some(nodes),
            _ => None,
        };
        let placer = Self {
            kernel,
            node,
            asked,
            require_binding,
            is_only_node,
            inherited_bind,
            binding_denied,
        };
        // A real page, because an empty range succeeds before the kernel looks at the node.
        let probe = kernel.map(kernel.page_size(), Access::None).map_err(refusal_from)?;
        let outcome = placer.bind_reservation(probe);
        // SAFETY: the probe was mapped above, and nobody else has seen it.
        let _ = unsafe { kernel.unmap(probe) };
        outcome.map(|()| placer)
    }

    /// For memory that is strict whatever the pool's policy, as far as `mbind` is to be had now.
    /// Its policy never changes: a denial that comes later is an error.
    pub(super) fn strict(&self) -> Result<Self, Refusal> {
        let asked = self.asked.filter(|&it| it == Policy::FirstTouch).unwrap_or(Policy::Strict);
        let placer = Self::new(self.kernel, self.node, Some(asked), self.require_binding)?;
        Ok(Self { require_binding: true, ..placer })
    }

    /// The policy in force, which is first touch once `mbind` has been denied.
    pub(super) fn policy(&self) -> Option<Policy> {
        let denied = self.binding_denied.load(Relaxed);
        self.asked.map(|asked| if denied { Policy::FirstTouch } else { asked })
    }

    /// Whether pages must be touched at commit. A lazy policy that fell back to first touch needs
    /// it only where there is another node to land on.
    pub(super) fn touches_pages(&self) -> bool {
        matches!(self.asked, Some(Policy::Strict | Policy::FirstTouch))
            || (self.policy() == Some(Policy::FirstTouch) && !self.is_only_node)
    }

    /// Whether committed memory is still as the kernel zeroed it.
    pub(super) fn leaves_zeros(&self) -> bool {
        self.asked != Some(Policy::Strict)
    }

    /// Strict ranges stay at "preferred": under "bind", copy-on-write after a fork can kill.
    pub(super) fn bind_reservation(&self, reservation: Extent) -> Result<(), Refusal> {
        let binding = match (self.policy(), &self.inherited_bind) {
            (None | Some(Policy::FirstTouch), _) => return Ok(()),
            (Some(Policy::Bind), _) => Binding::Bind(self.node),
            (Some(Policy::Preferred), Some(nodes)) => Binding::PreferWithin(self.node, nodes),
            _ => Binding::Prefer(self.node),
        };
        self.kernel.bind(reservation, binding, Existing::Ignore).or_else(|e| self.on_bind_error(e))
    }

    fn on_bind_error(&self, errno: Errno) -> Result<(), Refusal> {
        match errno {
            Errno::EPERM | Errno::ENOSYS if !self.require_binding => {
                self.binding_denied.store(true, Relaxed);
                Ok(())
            }
            Errno::EPERM | Errno::ENOSYS | Errno::EINVAL => {
                Err(Refusal { cause: Cause::Placement, source: Some(errno.into()) })
            }
            Errno::EIO => Err(Cause::NodeFull.into()),
            errno => Err(refusal_from(errno)),
        }
    }

    /// For first touch, moves this thread to the node until the result is dropped.
    pub(super) fn visit_node(&self) -> Result<Option<NodeVisit>, Refusal> {
        if self.policy() != Some(Policy::FirstTouch) || self.is_only_node {
            return Ok(None);
        }
        match NodeVisit::begin(self.kernel, self.node) {
            Ok(visit) => Ok(Some(visit)),
            // "Preferred" promises only to try.
            Err(_) if self.asked == Some(Policy::Preferred) => Ok(None),
            Err(_) => Err(Cause::Placement.into()),
        }
    }

    /// Gives every page of `piece` memory, and under the strict policy proves it is on the node.
    ///
    /// # Safety
    ///
    /// `piece` must be whole, writable pages that nothing else uses.
    pub(super) unsafe fn populate(&self, piece: Extent) -> Result<(), Refusal> {
        // SAFETY: populating changes no contents.
        let populated = unsafe { self.kernel.advise(piece, Advice::Populate) };
        match populated {
            Err(Errno::ENOMEM | Errno::EFAULT) => return Err(Cause::NodeFull.into()),
            Ok(()) if self.leaves_zeros() => return Ok(()),
            // Before Linux 5.14, or when interrupted, the writes below do the work.
            _ => {}
        }
        // When the kernel splits a huge page it drops the parts that are all zero, and the next
        // write to one of those is a new, unchecked fault.
        // SAFETY: the caller's promise is passed on.
        unsafe { self.mark(piece, u8::from(!self.leaves_zeros())) };
        if self.policy() != Some(Policy::Strict) {
            return Ok(());
        }
        self.verify(piece).or_else(|errno| self.on_bind_error(errno))
    }

    /// # Safety
    ///
    /// As for [`populate`](Self::populate).
    unsafe fn mark(&self, piece: Extent, mark: u8) {
        for offset in (0..piece.len).step_by(self.kernel.page_size()) {
            // SAFETY: inside the caller's piece.
            unsafe { piece.as_ptr().add(offset).write_volatile(mark) };
        }
    }

    /// Gives every page of `piece` memory, and neither marks nor verifies it.
    ///
    /// # Safety
    ///
    /// As for [`populate`](Self::populate).
    pub(super) unsafe fn populate_zeros(&self, piece: Extent) -> Result<(), Refusal> {
        // SAFETY: populating changes no contents.
        match unsafe { self.kernel.advise(piece, Advice::Populate) } {
            Ok(()) => {}
            Err(Errno::ENOMEM | Errno::EFAULT) => return Err(Cause::NodeFull.into()),
            // SAFETY: the caller's promise is passed on.
            Err(_) => unsafe { self.mark(piece, 0) },
        }
        Ok(())
    }

    /// Under the strict policy, proves that populated zeros are on the node, and leaves them zero.
    ///
    /// Only a move needs marks, since it may split huge pages. Afterwards the pages hold what a
    /// `memset` would have left, so they are as safe from the kernel as any zeroed memory.
    ///
    /// # Safety
    ///
    /// As for [`populate`](Self::populate).
    pub(super) unsafe fn verify_zeros(&self, extent: Extent) -> Result<(), Refusal> {
        if self.policy() != Some(Policy::Strict) {
            return Ok(());
        }
        let outcome = match self.check(extent) {
            Err(Errno::EIO) => extent.pieces(POPULATE_PIECE).try_for_each(|piece| {
                // SAFETY: part of the caller's extent.
                unsafe { self.mark(piece, 1) };
                self.verify(piece)?;
                // SAFETY: the same part.
                unsafe { self.mark(piece, 0) };
                Ok(())
            }),
            outcome => outcome,
        };
        outcome.or_else(|errno| self.on_bind_error(errno))
    }

    /// Proves that pages in use are on the node, or brings them there, under any policy that binds.
    pub(super) fn verify_in_use(&self, extent: Extent) -> Result<(), Refusal> {
        if matches!(self.policy(), None | Some(Policy::FirstTouch)) {
            return Ok(());
        }
        let verified = self.verify(extent).or_else(|errno| self.on_bind_error(errno));
        verified.and(self.bind_reservation(extent))
    }

    /// `EIO` if any page is on another node.
    pub(super) fn check(&self, extent: Extent) -> Result<(), Errno> {
        self.kernel.bind(extent, Binding::Prefer(self.node), Existing::Verify)
    }

    fn verify(&self, piece: Extent) -> Result<(), Errno> {
        let prefer = Binding::Prefer(self.node);
        match self.check(piece) {
            Err(Errno::EIO) => {}
            outcome => return outcome,
        }
        // Page cache can push pages off a node that has room. Moving them evicts it, and fails
        // instead of killing. It stalls every CPU, which is why it is not tried first.
        let moved = self.kernel.bind(piece, Binding::Bind(self.node), Existing::Move);
        let restored = self.kernel.bind(piece, prefer, Existing::Ignore);
        moved.and(restored)?;
        // A move reports success for pages that it had to skip.
        self.check(piece)
    }
}

/// The calling thread's stay on a node's CPUs.
pub(super) struct NodeVisit {
    restore: Option<CpuMask>,
}

impl NodeVisit {
    fn begin(kernel: &dyn Kernel, node: NodeId) -> Result<Self, Errno> {
        let before = thread::affinity()?;
        let mut cpus = nodes::cpus(kernel, node)?;
        if before.iter().all(|cpu| cpus.contains(cpu)) {
            return Ok(Self { restore: None });
        }
        cpus.intersect(thread::inherited_cpus()?);
        thread::set_affinity(&cpus)?;
        Ok(Self { restore: Some(before) })
    }
}

impl Drop for NodeVisit {
    fn drop(&mut self) {
        if let Some(before) = &self.restore {
            // Fails only if the cpuset has lost all of those CPUs meanwhile.
            let _ = thread::set_affinity(before);
        }
    }
}
