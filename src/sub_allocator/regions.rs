//! The life of one node's address space and memory.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Visitors;
use super::placement::Placer;
use crate::budget::Headroom;
use crate::budget::{Bookings, Budget};
use crate::os::{Access, Advice, Errno, Extent, Kernel, process, refusal_from};
use crate::types::{GIB, KIB, MIB, NodeId, Policy, Refusal, Region};

/// The transparent huge page of kernels with 4 KiB pages. Other kernels' are 32 MiB or more, too
/// coarse to use unasked.
pub(crate) const HUGE_PAGE: usize = 2 * MIB;
/// Headroom is read again after each piece, because other processes take memory too.
pub(super) const POPULATE_PIECE: usize = 8 * MIB;
/// Keeps every sum of sizes and addresses far from overflow, and page counts within 32 bits.
const LARGEST_REQUEST: usize = 4096 * GIB;

pub(crate) struct SubAllocatorSettings {
    pub(crate) kernel: &'static dyn Kernel,
    pub(crate) bookings: &'static Bookings,
    pub(crate) node: NodeId,
    /// `None` leaves pages to the policy of whichever thread touches them.
    pub(crate) policy: Option<Policy>,
    pub(crate) require_binding: bool,
    pub(crate) huge_pages: bool,
    pub(crate) keep_free: usize,
    pub(crate) budget: Budget,
    pub(crate) visitors: Option<&'static Visitors>,
}

pub(crate) struct SubAllocator {
    pub(super) settings: SubAllocatorSettings,
    pub(super) placer: Placer,
    /// Only for the policies that refuse a full node.
    headroom: Option<Headroom>,
    /// For the other policies, once a direct mapping or a move needs it.
    late_headroom: OnceLock<Headroom>,
    largest_request: usize,
    /// Relaxed: only guides the size of the next reservation.
    reserved: AtomicUsize,
    /// Relaxed: only guides growth and upkeep.
    committed: AtomicUsize,
}

impl SubAllocator {
    pub(crate) fn new(settings: SubAllocatorSettings) -> Result<Self, Refusal> {
        let SubAllocatorSettings { kernel, bookings, node, policy, keep_free, .. } = settings;
        let placer = Placer::new(kernel, node, policy, settings.require_binding)?;
        let headroom = matches!(policy, Some(Policy::Strict | Policy::FirstTouch))
            .then(|| Headroom::new(kernel, bookings, node, keep_free))
            .transpose()?;
        let capacity = match &headroom {
            Some(headroom) => Some(headroom.capacity()),
            None if policy == Some(Policy::Bind) => None,
            None => process::memory_and_swap(),
        };
        // Memory is committed in whole pages, so the rest of a limit can never be had.
        let page = kernel.page_size();
        let bounds = [capacity, settings.budget.limit().map(|limit| limit / page * page)];
        let largest_request = bounds.into_iter().flatten().fold(LARGEST_REQUEST, usize::min);
        let (late_headroom, (reserved, committed)) = (OnceLock::new(), Default::default());
        Ok(Self { settings, placer, headroom, late_headroom, largest_request, reserved, committed })
    }

    /// Whatever the policy.
    pub(super) fn headroom(&self) -> Result<&Headroom, Refusal> {
        if let Some(headroom) = self.headroom.as_ref().or(self.late_headroom.get()) {
            return Ok(headroom);
        }
        let SubAllocatorSettings { kernel, bookings, node, keep_free, .. } = self.settings;
        let headroom = Headroom::new(kernel, bookings, node, keep_free)?;
        Ok(self.late_headroom.get_or_init(|| headroom))
    }

    /// Whether committed memory has its pages already, and not only once it is used.
    pub(super) fn touches_at_commit(&self) -> bool {
        self.headroom.is_some()
    }

    /// Whether transparent huge pages are used unasked.
    pub(crate) fn likes_huge_pages(&self) -> bool {
        self.settings.huge_pages && self.kernel().page_size() == 4 * KIB
    }

    pub(crate) fn kernel(&self) -> &'static dyn Kernel {
        self.settings.kernel
    }

    pub(crate) fn bookings(&self) -> &'static Bookings {
        self.settings.bookings
    }

    #[inline]
    pub(crate) fn node(&self) -> NodeId {
        self.settings.node
    }

    #[inline]
    pub(crate) fn budget(&self) -> &Budget {
        &self.settings.budget
    }

    /// The policy in force; `None` for memory that is not placed.
    pub(crate) fn policy(&self) -> Option<Policy> {
        self.placer.policy()
    }

    /// Whether there could ever be visitors.
    #[inline]
    pub(crate) fn takes_visitors(&self) -> bool {
        self.settings.visitors.is_some()
    }

    /// Whether memory comes in regions that visitors see. Fixes the list of visitors.
    pub(crate) fn is_visited(&self) -> bool {
        self.settings.visitors.is_some_and(Visitors::seal)
    }

    /// This pool's part of its budget's held bytes, which also count annexes and direct mappings.
    pub(crate) fn committed(&self) -> usize {
        self.committed.load(Relaxed)
    }

    pub(crate) fn commits_zeros(&self) -> bool {
        self.placer.leaves_zeros() && !self.is_visited()
    }

    /// Larger requests can never succeed.
    #[inline]
    pub(crate) fn largest_request(&self) -> usize {
        self.largest_request
    }

    pub(crate) fn largest_alignment(&self) -> usize {
        LARGEST_REQUEST
    }

    /// The tightest cgroup limit that growth respects. Reads files.
    pub(crate) fn cgroup_limit(&self) -> Option<usize> {
        self.headroom.as_ref()?.cgroup_limit()
    }

    /// Reserves at least `least` bytes of address space in whole huge pages, and far more, on a
    /// multiple of `roomy_align`, where address space is plentiful.
    pub(crate) fn reserve(&self, least: usize, roomy_align: usize) -> Result<Extent, Refusal> {
        let least = least.next_multiple_of(HUGE_PAGE);
        let reserved = self.reserved.load(Relaxed);
        let (mut bytes, mut align) = match self.kernel().address_space_limit() {
            Some(limit) => (least.max(limit / 64).next_multiple_of(HUGE_PAGE), HUGE_PAGE),
            None => {
                // Twice the request, so that the block can grow in place.
                let roomy = (2 * least).max(reserved.clamp(GIB, 16 * GIB));
                (roomy.next_multiple_of(roomy_align), roomy_align)
            }
        };
        let reservation = loop {
            match self.map_aligned(bytes, align) {
                Ok(reservation) => break reservation,
                Err(Errno::ENOMEM | Errno::EAGAIN) if bytes > least => {
                    (bytes, align) = ((bytes / 8 / HUGE_PAGE * HUGE_PAGE).max(least), HUGE_PAGE);
                }
                Err(errno) => return Err(refusal_from(errno)),
            }
        };
        if let Err(refusal) = self.placer.bind_reservation(reservation) {
            // SAFETY: mapped just above, and nobody else has seen it.
            let _ = unsafe { self.kernel().unmap(reservation) };
            return Err(refusal);
        }
        self.choose_page_sizes(reservation, reserved == 0);
        self.reserved.fetch_add(reservation.len, Relaxed);
        Ok(reservation)
    }

    pub(crate) fn map_aligned(&self, bytes: usize, align: usize) -> Result<Extent, Errno> {
        let padded = self.kernel().map(bytes + align, Access::None)?;
        let aligned = Extent { start: padded.start.next_multiple_of(align), len: bytes };
        let mut kept = padded;
        for (spare, rest) in [
            (
                Extent::between(padded.start, aligned.start),
                Extent::between(aligned.start, padded.end()),
            ),
            (Extent::between(aligned.end(), padded.end()), aligned),
        ] {
            // SAFETY: all of it was mapped above, and nobody else has seen it.
            unsafe {
                if spare.len > 0 {
                    self.kernel().unmap(spare).inspect_err(|_| _ = self.kernel().unmap(kept))?;
                }
            }
            kept = rest;
        }
        Ok(aligned)
    }

    /// A pool starts on small pages, so that a program that needs little pays for little.
    fn choose_page_sizes(&self, reservation: Extent, is_first: bool) {
        let huge = self.likes_huge_pages();
        let small_bytes = if huge { usize::from(is_first) * HUGE_PAGE } else { reservation.len };
        let boundary = reservation.start + small_bytes;
        for (part, advice) in [
            (Extent::between(reservation.start, boundary), Advice::NoHugePages),
            (Extent::between(boundary, reservation.end()), Advice::HugePages),
        ] {
            if part.len > 0 {
                // SAFETY: a hint on our own mapping. Kernels without huge pages refuse it.
                let _ = unsafe { self.kernel().advise(part, advice) };
            }
        }
    }

    /// Charges, places and visits `extent`, or leaves no trace. Access is opened from `open_from`
    /// on, so that gaps left for alignment do not split the mapping.
    ///
    /// # Safety
    ///
    /// `extent` must be whole, uncommitted pages that only the caller uses, in the same
    /// reservation of this sub-allocator as `open_from`.
    pub(crate) unsafe fn commit(&self, extent: Extent, open_from: usize) -> Result<(), Refusal> {
        self.budget().charge(extent.len)?;
        // SAFETY: the caller's promise is passed on.
        let outcome = unsafe { self.place(extent, open_from) }.and_then(|()| self.visit(extent));
        if outcome.is_ok() {
            self.committed.fetch_add(extent.len, Relaxed);
            self.budget().confirm();
            self.budget().announce(extent, true);
        } else {
            // SAFETY: the extent is the caller's, and was never handed on.
            let _ = unsafe { self.kernel().discard(extent) };
            self.budget().credit(extent.len);
        }
        outcome
    }

    /// # Safety
    ///
    /// As for [`commit`](Self::commit).
    unsafe fn place(&self, extent: Extent, open_from: usize) -> Result<(), Refusal> {
        let mut booking = self.headroom.as_ref().map(Headroom::booking);
        let mut admit = |from: usize| match &mut booking {
            Some(booking) => booking.renew(extent.end() - from, self.budget().held()),
            None => Ok(()),
        };
        // Both come before access is opened, which under `mlockall` already populates.
        admit(extent.start)?;
        let _visit = self.placer.visit_node()?;
        // SAFETY: the range lies in one of our reservations.
        unsafe { self.kernel().make_writable(Extent::between(open_from, extent.end())) }
            .map_err(refusal_from)?;
        // With nothing to check the room first, touching a vast request could kill.
        let is_safe_to_touch = self.headroom.is_some() || extent.len <= 64 * MIB;
        if !(self.placer.touches_pages() && is_safe_to_touch) {
            return Ok(());
        }
        let policy = self.policy();
        for piece in extent.pieces(POPULATE_PIECE) {
            if piece.start > extent.start {
                admit(piece.start)?;
            }
            // SAFETY: part of the caller's extent, which is now writable.
            unsafe { self.placer.populate(piece)? };
        }
        if self.policy() != policy {
            // A sandbox began to deny `mbind` meanwhile, so these pages are unverified.
            drop(booking);
            // SAFETY: the extent is still only the caller's.
            unsafe {
                self.kernel().discard(extent).map_err(refusal_from)?;
                return self.place(extent, open_from);
            }
        }
        Ok(())
    }

    /// Gives memory back to the kernel. Returns `false`, with nothing changed, if it refuses.
    ///
    /// # Safety
    ///
    /// `extent` must be whole pages committed here that nothing uses any more, and exactly one
    /// region if the sub-allocator is visited.
    pub(crate) unsafe fn decommit(&self, extent: Extent) -> bool {
        self.visit_released(extent);
        // SAFETY: the caller has given up the contents.
        let discarded = unsafe { self.kernel().discard(extent) }.is_ok();
        // A region that visitors have let go of cannot be used again, whatever the kernel said.
        let is_gone = discarded || self.is_visited();
        if is_gone {
            self.committed.fetch_sub(extent.len, Relaxed);
            self.budget().credit(extent.len);
            self.budget().announce(extent, false);
        }
        is_gone
    }

    /// Gives address space back. Returns `false` if the kernel refuses.
    ///
    /// # Safety
    ///
    /// `reservation` must come from [`reserve`](Self::reserve) and be wholly unused.
    pub(crate) unsafe fn release(&self, reservation: Extent) -> bool {
        // SAFETY: the caller's promise is passed on.
        let released = unsafe { self.kernel().unmap(reservation) }.is_ok();
        if released {
            self.reserved.fetch_sub(reservation.len, Relaxed);
        }
        released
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

    fn region(&self, extent: Extent) -> Region {
        Region { address: extent.start, node: self.node(), bytes: extent.len }
    }
}
