//! The life of one node's address space and memory. Only this commits and decommits, so every page
//! that a pool hands out has been through the whole policy.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::Visitors;
use super::placement::{Placer, Target};
use crate::budget::{Bookings, Budget, Headroom, Share};
use crate::config::PoolConfig;
use crate::os::{
    Advice, Errno, Extent, Kernel, Mapping, NodeMask, Once, Pages, huge, metadata, nodes, process,
    refusal_from, sys, system_failure,
};
use crate::types::{Amount, GIB, KIB, MIB, NodeId, Policy, Refusal, Region};

/// The transparent huge page of kernels with 4 KiB pages. Other kernels' are 32 MiB or more, too
/// coarse to use unasked.
pub(crate) const HUGE_PAGE: usize = 2 * MIB;
/// Headroom is read again after each piece, because other processes take memory too.
pub(super) const POPULATE_PIECE: usize = 8 * MIB;
/// Small, because a program may yet lower `RLIMIT_AS` or call `mlockall`, which count all of it.
const FIRST_RESERVATION: usize = 16 * MIB;
/// glibc gives each block from this size on a mapping of its own, however it has adapted.
pub(crate) const ALWAYS_MAPPED: usize = 32 * MIB;
/// Keeps every sum of sizes and addresses far from overflow, and page counts within 32 bits.
const LARGEST_REQUEST: usize = 4096 * GIB;

/// An amount in bytes, where a share is of the node's memory.
pub(crate) fn bytes_of(
    amount: Amount,
    kernel: &dyn Kernel,
    node: NodeId,
) -> Result<usize, Refusal> {
    match amount {
        Amount::Bytes(bytes) => Ok(bytes),
        share => Ok(share.of(nodes::memory(kernel, node).map_err(system_failure)?.total)),
    }
}

pub(crate) struct SourceSettings {
    pub(crate) kernel: &'static dyn Kernel,
    pub(crate) bookings: &'static Bookings,
    pub(crate) node: NodeId,
    pub(crate) target: Target,
    pub(crate) config: PoolConfig,
    /// Where `mbind` is denied: whether pages are touched from a CPU of the node, by a short-lived
    /// thread if need be. Otherwise they land beside whichever thread touches them first.
    pub(crate) visits_node: bool,
    pub(crate) has_other_nodes: bool,
    pub(crate) budget: &'static Budget,
    pub(crate) visitors: Option<&'static Visitors>,
}

pub(crate) struct Source {
    pub(super) settings: SourceSettings,
    pub(super) placer: Placer,
    /// Made at once for the policies that refuse a full node, and otherwise on first need.
    headroom: Once<Headroom>,
    /// The most that the node could ever give, whatever the limit.
    capacity: usize,
    page_size: usize,
    /// Relaxed: it only guides growth and decay.
    committed: AtomicUsize,
    /// Whether writable address space counts against a limit. Relaxed: either value is safe.
    is_space_scarce: AtomicBool,
    /// Whether the kernel has been found to have one node. Relaxed, likewise.
    is_only_node: AtomicBool,
}

impl Source {
    pub(crate) fn create(settings: SourceSettings) -> Result<&'static Self, Refusal> {
        let (kernel, node) = (settings.kernel, settings.node);
        let mut source = Self {
            placer: Placer::new(&settings)?,
            settings,
            headroom: Once::new(),
            capacity: LARGEST_REQUEST,
            page_size: kernel.page_size(),
            committed: AtomicUsize::new(0),
            is_space_scarce: AtomicBool::new(false),
            is_only_node: AtomicBool::new(false),
        };
        let capacity = match source.settings.config.policy {
            Policy::Strict | Policy::FirstTouch => Some(source.headroom()?.capacity()),
            Policy::Preferred => process::largest_overcommit(),
            Policy::Bind => None,
        };
        source.capacity = capacity.map_or(LARGEST_REQUEST, |it| it.min(LARGEST_REQUEST));
        metadata::place(kernel, node, || source)
    }

    /// Whatever the policy.
    #[inline(never)]
    pub(super) fn headroom(&self) -> Result<&Headroom, Refusal> {
        if let Some(headroom) = self.headroom.get() {
            return Ok(headroom);
        }
        let SourceSettings { kernel, bookings, node, budget, .. } = self.settings;
        let mut keep_free = bytes_of(self.settings.config.keep_free, kernel, node)?;
        // At its low watermark the kernel sends unbound pages to another node, so this one would never
        // look full if that had risen above our reserve.
        if self.policy() == Some(Policy::FirstTouch) && self.settings.has_other_nodes {
            let boost = nodes::further_boost(kernel, node).map_err(system_failure)?;
            keep_free = keep_free.saturating_add(boost);
        }
        let headroom = match &self.settings.target {
            Target::Anywhere(nodes) => Headroom::over(kernel, bookings, nodes.clone(), keep_free),
            _ => Headroom::new(kernel, bookings, node, keep_free),
        }?;
        let is_reserve = budget.share() == Share::Reserve;
        Ok(self.headroom.set(if is_reserve { headroom.for_emergencies() } else { headroom }).0)
    }

    /// Whether a commit checks for room and gets its pages at once, and not only as they are used.
    pub(crate) fn is_eager(&self) -> bool {
        matches!(self.settings.config.policy, Policy::Strict | Policy::FirstTouch)
    }

    /// Whether transparent huge pages are used unasked.
    pub(crate) fn likes_huge_pages(&self) -> bool {
        self.settings.config.huge_pages && self.page_size == 4 * KIB
    }

    pub(crate) fn kernel(&self) -> &'static dyn Kernel {
        self.settings.kernel
    }

    /// Sources with the same bookings are on the same machine, which matters only to tests.
    pub(crate) fn bookings(&self) -> &'static Bookings {
        self.settings.bookings
    }

    /// For memory that is not placed, the node whose limit it counts against.
    #[inline]
    pub(crate) fn node(&self) -> NodeId {
        self.settings.node
    }

    #[inline]
    pub(crate) fn budget(&self) -> &'static Budget {
        self.settings.budget
    }

    /// The policy in force; `None` for memory that is not placed.
    #[inline]
    pub(crate) fn policy(&self) -> Option<Policy> {
        self.placer.policy()
    }

    #[inline]
    pub(crate) fn is_binding_denied(&self) -> bool {
        self.placer.is_binding_denied()
    }

    #[cfg(numapool_c)]
    pub(crate) fn config(&self) -> &PoolConfig {
        &self.settings.config
    }

    /// Whether there could ever be visitors.
    #[inline]
    pub(crate) fn takes_visitors(&self) -> bool {
        self.settings.visitors.is_some()
    }

    /// Whether memory comes in regions that visitors see. Fixes the list of visitors.
    pub(crate) fn is_visited(&self) -> bool {
        self.visitors().is_some()
    }

    /// Leaves out big buffers, and other pools on the same budget.
    #[inline]
    pub(crate) fn committed(&self) -> usize {
        self.committed.load(Relaxed)
    }

    pub(crate) fn commits_zeros(&self) -> bool {
        self.placer.leaves_zeros() && !self.is_visited()
    }

    /// Larger requests cannot succeed, unless the limit is raised.
    #[inline]
    pub(crate) fn largest_request(&self) -> usize {
        // Memory is committed in whole pages, so the rest of a limit can never be had.
        self.capacity.min(self.budget().usable_limit() & !(self.page_size - 1))
    }

    pub(crate) fn largest_alignment(&self) -> usize {
        LARGEST_REQUEST
    }

    /// The tightest cgroup limit that growth respects. Reads files.
    pub(crate) fn cgroup_limit(&self) -> Option<usize> {
        self.headroom.get().filter(|_| self.is_eager())?.cgroup_limit()
    }

    /// The most that the node and the cgroups could hold, for the watermarks. Reads files.
    pub(crate) fn capacity(&self) -> usize {
        let node = nodes::memory(self.kernel(), self.node()).ok().map(|memory| memory.total);
        let cgroup = self.headroom().ok().and_then(Headroom::cgroup_limit);
        node.into_iter().chain(cgroup).fold(self.capacity, usize::min)
    }

    /// Address space for a pool that has `reserved` already: at least `least` bytes in whole huge
    /// pages. Where address space is plentiful it quadruples, and a large reservation starts on a
    /// multiple of `roomy_align`.
    pub(crate) fn reserve_ahead(
        &self,
        least: usize,
        reserved: usize,
        roomy_align: usize,
    ) -> Result<Mapping, Refusal> {
        let (bytes, align) = match self.address_space_limit() {
            // A multiple of the request, so that more like it leave no unusable remainder.
            Some(limit) => ((limit / 64).min(GIB).next_multiple_of(least), HUGE_PAGE),
            None => {
                // Twice the request, so that the block can grow in place. Under a limit there is no
                // room for a copy, so it must be able to grow all the way.
                let limit = Some(self.budget().lowest_limit()).filter(|&it| it != usize::MAX);
                let ahead = (3 * reserved).max(limit.unwrap_or(0).saturating_mul(2));
                let roomy = (2 * least).max(ahead.clamp(FIRST_RESERVATION, 16 * GIB));
                let align = if roomy < roomy_align { HUGE_PAGE } else { roomy_align };
                (roomy.next_multiple_of(align), align)
            }
        };
        let least = least.next_multiple_of(HUGE_PAGE);
        let mut wanted = (bytes.next_multiple_of(HUGE_PAGE).max(least), align);
        loop {
            match Mapping::aligned(self.kernel(), wanted.0, wanted.1) {
                Err(Errno::ENOMEM | Errno::EAGAIN) if wanted.0 > least => {
                    wanted = ((wanted.0 / 8 / HUGE_PAGE * HUGE_PAGE).max(least), HUGE_PAGE);
                }
                mapping => return self.adopt(mapping),
            }
        }
    }

    /// Binds new address space to the node. It stays on small pages until a commit asks otherwise.
    pub(super) fn adopt(&self, mapping: Result<Mapping, Errno>) -> Result<Mapping, Refusal> {
        let mapping = mapping.map_err(refusal_from)?;
        self.placer.bind(mapping.extent())?;
        // Kernels without huge pages refuse the hint.
        let _ = mapping.pages().advise(Advice::NoHugePages);
        Ok(mapping)
    }

    /// Charges, places and visits pages of this source's address space, or leaves no trace. Those
    /// in `huge` may be huge pages.
    pub(crate) fn commit(&self, pages: Pages<'_>, huge: Extent) -> Result<(), Refusal> {
        let extent = pages.extent();
        self.budget().charge(extent.len)?;
        let whole_huge_pages = pages.part(huge.shrunk_to(HUGE_PAGE));
        if self.likes_huge_pages()
            && whole_huge_pages.extent().len > 0
            && self.has_huge_pages_for(extent.len)
        {
            let _ = whole_huge_pages.advise(Advice::HugePages);
        }
        let outcome = self.place(pages).and_then(|()| self.visit(extent));
        if outcome.is_ok() {
            self.committed.fetch_add(extent.len, Relaxed);
            self.budget().meter().note_committed(extent);
        } else {
            let _ = pages.discard();
            self.budget().credit(extent.len);
        }
        outcome
    }

    /// Whether huge pages would come from the right node. Eager and bound memory is there anyway.
    #[inline(never)]
    fn has_huge_pages_for(&self, bytes: usize) -> bool {
        if self.is_eager() || self.policy() == Some(Policy::Bind) || self.is_only_node.load(Relaxed)
        {
            return true;
        }
        let nodes = match &self.settings.target {
            Target::Anywhere(nodes) => nodes.clone(),
            _ => NodeMask::from_iter([self.node().get()]),
        };
        match huge::fewest_free(self.kernel(), &nodes) {
            // With a margin, since others take them too before these pages are touched.
            Ok(Some(free)) => free >= 2 * (bytes / HUGE_PAGE) + 8,
            Ok(None) | Err(Errno::ENOENT) if !self.settings.has_other_nodes => {
                self.is_only_node.store(true, Relaxed);
                true
            }
            _ => false,
        }
    }

    fn place(&self, pages: Pages<'_>) -> Result<(), Refusal> {
        let extent = pages.extent();
        let mut booking = self.headroom.get().filter(|_| self.is_eager()).map(Headroom::booking);
        let mut admit = |from: usize| match &mut booking {
            Some(booking) => booking.renew(extent.end() - from, self.budget().root().charged()),
            None => Ok(()),
        };
        // Before access is opened, which under `mlockall` already populates.
        admit(extent.start)?;
        // With nothing to check the room first, touching a vast request could kill.
        if !self.is_eager() && (!self.placer.must_touch_from_node() || extent.len > 64 * MIB) {
            return pages.open().map_err(refusal_from);
        }
        let policy = self.policy();
        self.placer.on_node(|| {
            pages.open().map_err(refusal_from)?;
            pages.pieces(POPULATE_PIECE).try_for_each(|piece| {
                if piece.extent().start > extent.start {
                    admit(piece.extent().start)?;
                }
                self.placer.populate(piece)
            })
        })?;
        if self.policy() == policy {
            return Ok(());
        }
        // A sandbox began to deny `mbind` meanwhile, so these pages are unverified.
        drop(booking);
        pages.discard().map_err(refusal_from)?;
        self.place(pages)
    }

    /// Gives memory back to the kernel. Returns `false`, with nothing changed, if it refuses. Where
    /// there are visitors, the pages must be exactly one commit's.
    pub(crate) fn decommit(&self, pages: Pages<'_>) -> bool {
        let extent = pages.extent();
        self.visit_released(extent);
        // A region that visitors have let go of cannot be used again, whatever the kernel says.
        let is_gone = self.map_over(pages) || pages.discard().is_ok() || self.is_visited();
        if is_gone {
            self.committed.fetch_sub(extent.len, Relaxed);
            self.budget().release(extent);
        }
        is_gone
    }

    /// Under `RLIMIT_DATA` or strict overcommit a discarded range still counts, so this maps over it.
    fn map_over(&self, pages: Pages<'_>) -> bool {
        let is_reset = self.is_space_scarce()
            && pages.extent().len >= MIB
            && self.is_worth_a_mapping(pages.extent())
            && pages.reset().is_ok();
        if is_reset {
            // This binding has worked before. If it fails now, a strict commit still verifies.
            let _ = (self.placer.bind(pages.extent()), pages.advise(Advice::NoHugePages));
        }
        is_reset
    }

    /// Asks the kernel, since the program can lower it at any time.
    pub(crate) fn address_space_limit(&self) -> Option<usize> {
        let limit = self.kernel().address_space_limit();
        self.is_space_scarce.store(limit.is_some(), Relaxed);
        limit
    }

    /// As of the last time that the kernel was asked.
    pub(crate) fn is_space_scarce(&self) -> bool {
        self.is_space_scarce.load(Relaxed)
    }

    /// Whether a hole may be given settings of its own. That splits a mapping, of which a process
    /// has only about 65,000, so in a vast heap the small holes go without.
    pub(crate) fn is_worth_a_mapping(&self, hole: Extent) -> bool {
        self.committed() / 4096 <= hole.len.max(HUGE_PAGE)
    }

    /// Whether a block's pages may be discarded, and come back at their next touch, still charged.
    pub(crate) fn is_lazy_and_unvisited(&self) -> bool {
        !self.is_eager() && !self.is_visited() && !self.placer.must_touch_from_node()
    }

    /// Undoes what the program set on a block that it is now freeing, as glibc's `munmap` would.
    /// Otherwise the block's next owner would get that placement, or that guard page.
    #[inline]
    pub(crate) fn restore_settings(&self, block: Extent) {
        // Only blocks from `malloc` and its like: a pool's users have named the node themselves.
        if block.len < MIB || self.takes_visitors() {
            return;
        }
        let pages = block.shrunk_to(self.page_size);
        if block.len >= ALWAYS_MAPPED {
            sys::restore_access(pages);
        }
        if self.settings.has_other_nodes {
            self.placer.restore(pages);
        }
    }

    /// Shows a region that has just been placed to the visitors.
    pub(crate) fn visit(&self, extent: Extent) -> Result<(), Refusal> {
        self.visitors().map_or(Ok(()), |visitors| visitors.visit_new(self.region(extent)))
    }

    /// Undoes a [`visit`](Self::visit) that succeeded.
    pub(crate) fn visit_released(&self, extent: Extent) {
        if let Some(visitors) = self.visitors() {
            visitors.visit_released(self.region(extent));
        }
    }

    fn visitors(&self) -> Option<&'static Visitors> {
        self.settings.visitors.filter(|visitors| visitors.seal())
    }

    pub(super) fn region(&self, extent: Extent) -> Region {
        Region { address: extent.start, node: self.node(), bytes: extent.len }
    }
}
