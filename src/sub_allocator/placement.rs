//! Gets pages onto a node, by `mbind` or, where that is denied, by touching them from there.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::source::{POPULATE_PIECE, SourceSettings};
use crate::os::thread::MemoryPolicy;
use crate::os::{
    self, Access, Advice, Binding, Errno, Existing, Extent, Kernel, Mapping, NodeMask, Pages,
    nodes, refusal_from, thread,
};
use crate::types::{Cause, NodeId, Policy, Refusal};

/// Where a source's pages may be.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Node,
    /// On the node, and never outside the nodes of `numactl --membind`, which a plain preference
    /// would let the kernel leave.
    NodeWithin(NodeMask),
    /// Wherever among these nodes the policy of the thread that first touches a page puts it.
    Anywhere(NodeMask),
}

pub(super) struct Placer {
    kernel: &'static dyn Kernel,
    node: NodeId,
    target: Target,
    asked: Policy,
    require_binding: bool,
    /// False on a machine with one node, where pages cannot land anywhere else.
    visits_node: bool,
    /// Relaxed: a thread that has not seen it set is denied too, and sets it itself.
    binding_denied: AtomicBool,
}

impl Placer {
    pub(super) fn new(settings: &SourceSettings) -> Result<Self, Refusal> {
        Self::with_policy(settings, settings.config.policy)
    }

    /// For memory that is strict whatever the pool's policy, as far as `mbind` is to be had now.
    /// Its policy never changes: a denial that comes later is an error.
    pub(super) fn strict(settings: &SourceSettings) -> Result<Self, Refusal> {
        let is_unbound = settings.config.policy == Policy::FirstTouch;
        let asked = if is_unbound { Policy::FirstTouch } else { Policy::Strict };
        Ok(Self { require_binding: true, ..Self::with_policy(settings, asked)? })
    }

    fn with_policy(settings: &SourceSettings, asked: Policy) -> Result<Self, Refusal> {
        let kernel = settings.kernel;
        let placer = Self {
            kernel,
            node: settings.node,
            target: settings.target.clone(),
            asked,
            require_binding: settings.config.require_binding,
            visits_node: settings.visits_node && settings.has_other_nodes,
            binding_denied: AtomicBool::new(false),
        };
        // A real page, because an empty range succeeds before the kernel looks at the node.
        let probe = Mapping::new(kernel, kernel.page_size(), Access::None).map_err(refusal_from)?;
        placer.bind(probe.extent()).map(|()| placer)
    }

    #[inline]
    pub(super) fn is_binding_denied(&self) -> bool {
        self.binding_denied.load(Relaxed)
    }

    /// The policy in force, which is first touch once `mbind` has been denied.
    #[inline]
    pub(super) fn policy(&self) -> Option<Policy> {
        let policy = if self.is_binding_denied() { Policy::FirstTouch } else { self.asked };
        (!matches!(self.target, Target::Anywhere(_))).then_some(policy)
    }

    /// Whether pages get onto the node only by being touched from one of its CPUs.
    pub(super) fn must_touch_from_node(&self) -> bool {
        self.visits_node && self.policy() == Some(Policy::FirstTouch)
    }

    /// Whether committed memory is still as the kernel zeroed it.
    pub(super) fn leaves_zeros(&self) -> bool {
        self.asked != Policy::Strict
    }

    /// Strict ranges stay at "preferred": under "bind", copy-on-write after a fork can kill.
    fn binding(&self) -> Binding<'_> {
        match (self.policy(), &self.target) {
            (None | Some(Policy::FirstTouch), _) => Binding::Unbound,
            (Some(Policy::Bind), _) => Binding::Bind(self.node),
            (Some(Policy::Preferred), Target::NodeWithin(nodes)) => {
                Binding::PreferWithin(self.node, nodes)
            }
            _ => Binding::Prefer(self.node),
        }
    }

    pub(super) fn bind(&self, extent: Extent) -> Result<(), Refusal> {
        match self.binding() {
            Binding::Unbound => Ok(()),
            binding => self.kernel.bind(extent, binding, Existing::Ignore),
        }
        .or_else(|errno| self.on_bind_error(errno))
    }

    /// If someone has given the extent another policy, brings its pages home and sets ours again.
    /// It looks at the first page and the middle one.
    #[inline(never)]
    pub(super) fn restore(&self, extent: Extent) {
        let is_ours = |address| match (thread::policy_at(address), self.binding()) {
            (Err(_), _) | (Ok(MemoryPolicy::Local), Binding::Unbound) => true,
            (Ok(MemoryPolicy::Prefer(nodes)), Binding::Prefer(node))
            | (Ok(MemoryPolicy::Bind(nodes)), Binding::Bind(node)) => nodes.iter().eq([node.get()]),
            (Ok(MemoryPolicy::Bind(nodes)), Binding::PreferWithin(_, ours)) => nodes == *ours,
            _ => false,
        };
        if !self.is_binding_denied()
            && ![extent.start, extent.start + extent.len / 2].into_iter().all(is_ours)
        {
            let _ = self.verify_in_use(extent);
            let _ = self.kernel.bind(extent, self.binding(), Existing::Ignore);
        }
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

    /// Runs `touch` where the pages that it faults in will land on the node. If that takes another
    /// CPU, a short-lived thread does it, because the caller's affinity is the program's own.
    pub(super) fn on_node(
        &self,
        touch: impl FnOnce() -> Result<(), Refusal> + Send,
    ) -> Result<(), Refusal> {
        if !self.must_touch_from_node() {
            return touch();
        }
        let (mut touch, mut outcome) = (Some(touch), Err(Cause::Placement.into()));
        let mut run = || touch.take().into_iter().for_each(|touch| outcome = touch());
        let visited = self.visit_node(&mut run);
        // "Preferred" promises only to try.
        if visited.is_err() && self.asked == Policy::Preferred {
            run();
        }
        outcome
    }

    #[inline(never)]
    fn visit_node(&self, work: &mut (dyn FnMut() + Send)) -> Result<(), Errno> {
        let mut cpus = nodes::cpus(self.kernel, self.node)?;
        // During a fork this thread holds every lock, so another could not finish.
        if thread::affinity()?.iter().all(|cpu| cpus.contains(cpu)) || os::is_forking() {
            work();
            return Ok(());
        }
        cpus.intersect(thread::inherited_cpus()?);
        let mut pinned = Ok(());
        os::c_runtime::on_helper_thread(&mut || {
            pinned = thread::set_affinity(&cpus).map(|()| work())
        })?;
        pinned
    }

    /// Gives every page memory, and under the strict policy proves that it is on the node.
    pub(super) fn populate(&self, pages: Pages<'_>) -> Result<(), Refusal> {
        self.populate_zeros(pages)?;
        if !self.leaves_zeros() {
            // When the kernel splits a huge page it drops the parts that are all zero, and the
            // next write to one of those would be a new, unchecked fault.
            pages.mark(1);
        }
        if self.policy() != Some(Policy::Strict) {
            return Ok(());
        }
        self.verify(pages.extent()).or_else(|errno| self.on_bind_error(errno))
    }

    /// Gives every page memory, and neither marks nor verifies it.
    pub(super) fn populate_zeros(&self, pages: Pages<'_>) -> Result<(), Refusal> {
        match pages.advise(Advice::Populate) {
            Ok(()) => {}
            Err(Errno::ENOMEM | Errno::EFAULT) => return Err(Cause::NodeFull.into()),
            // Before Linux 5.14, or when interrupted.
            Err(_) => pages.mark(0),
        }
        Ok(())
    }

    /// Under the strict policy, proves that populated zeros are on the node, and leaves them zero.
    ///
    /// Only a move needs marks, since it may split huge pages. Afterwards the pages hold what a
    /// `memset` would have left, so they are as safe from the kernel as any zeroed memory.
    pub(super) fn verify_zeros(&self, pages: Pages<'_>) -> Result<(), Refusal> {
        if self.policy() != Some(Policy::Strict) {
            return Ok(());
        }
        let outcome = match self.check(pages.extent()) {
            Err(Errno::EIO) => pages.pieces(POPULATE_PIECE).try_for_each(|piece| {
                piece.mark(1);
                self.verify(piece.extent()).map(|()| piece.mark(0))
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
        verified.and(self.bind(extent))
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
