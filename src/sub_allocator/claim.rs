//! Commits a node's share of a direct mapping: strictly, as zeros, and on several threads.
//!
//! `mbind` takes the process's mmap lock for writing and populating holds it for reading, so a
//! thread that verified as it went would stall the others. Instead the work goes in rounds: one
//! thread checks the room, all populate, and one verifies.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::placement::Placer;
use super::regions::POPULATE_PIECE;
use super::{HUGE_PAGE, Stripes, SubAllocator};
use crate::budget::Booking;
use crate::os::{Advice, Extent, system_failure};
use crate::types::{Cause, MIB, NodeId, Policy, Refusal};

/// Each thread's work in a round: long enough that starting it costs about a hundredth.
const ROUND_PER_THREAD: usize = 128 * MIB;

/// The pages of a direct mapping, with the size of a huge one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Paging {
    Base,
    Transparent(usize),
    Hugetlb(usize),
}

impl Paging {
    /// What one thread takes at a time, so that no two fault the same page.
    pub(crate) fn piece(self) -> usize {
        match self {
            Self::Base => HUGE_PAGE,
            Self::Transparent(size) | Self::Hugetlb(size) => size.max(HUGE_PAGE),
        }
    }

    pub(crate) fn is_hugetlb(self) -> bool {
        matches!(self, Self::Hugetlb(_))
    }
}

/// The threads that populate. This layer starts none itself.
pub(crate) trait Crew {
    /// How many threads, from one up, are worth using for so many bytes.
    fn size(&self, node: NodeId, bytes: usize) -> usize;

    /// Runs `work` on the calling thread, and at the same time on others.
    fn run(&self, node: NodeId, bytes: usize, work: &(dyn Fn() + Sync));
}

/// Bytes that are charged to a node's budget and booked on its headroom, until dropped or kept.
pub(crate) struct Claim<'a> {
    sub: &'a SubAllocator,
    placer: Placer,
    paging: Paging,
    /// `None` for hugetlb pages, which were set aside long ago and fail without killing.
    booking: Option<Booking<'a>>,
    bytes: usize,
}

impl SubAllocator {
    pub(crate) fn claim(&self, bytes: usize, paging: Paging) -> Result<Claim<'_>, Refusal> {
        let headroom = self.headroom()?;
        if bytes > self.largest_request().min(headroom.capacity()) {
            return Err(Cause::TooLarge.into());
        }
        let placer = self.placer.strict()?;
        self.budget().charge(bytes)?;
        let booking = (!paging.is_hugetlb()).then(|| headroom.booking());
        let mut claim = Claim { sub: self, placer, paging, booking, bytes };
        claim.book(bytes)?;
        Ok(claim)
    }

    /// Undoes [`Claim::keep`], once the memory is unmapped.
    pub(crate) fn disclaim(&self, share: Extent) {
        self.budget().credit(share.len);
        self.budget().announce(share, false);
    }

    /// Has `fill` write all of one of the pool's blocks, if there is room, and verifies its pages.
    pub(crate) fn fill_block(&self, block: Extent, fill: impl FnOnce()) -> Result<(), Refusal> {
        let mut booking = self.headroom()?.booking();
        let mut _visit = None;
        if !self.touches_at_commit() {
            booking.renew(block.len, self.budget().held())?;
            _visit = self.placer.visit_node()?;
        }
        fill();
        let page = self.kernel().page_size();
        let pages = Extent::between(block.start / page * page, block.end().next_multiple_of(page));
        self.placer.verify_in_use(pages)
    }
}

impl Claim<'_> {
    /// Strict, or first touch.
    pub(crate) fn policy(&self) -> Policy {
        self.placer.policy().unwrap_or(Policy::FirstTouch)
    }

    fn book(&mut self, untouched: usize) -> Result<(), Refusal> {
        let held = self.sub.budget().held();
        self.booking.as_mut().map_or(Ok(()), |booking| booking.renew(untouched, held))
    }

    /// Binds the whole hull, so that the stripes split no mapping. Other nodes' pages stay put.
    pub(crate) fn bind(&self, stripes: Stripes) -> Result<(), Refusal> {
        self.placer.bind_reservation(stripes.hull())
    }

    /// Puts zeroed pages of the node under `stripes`. `open` runs first, at the point where pages
    /// that it faults in would land on the node.
    ///
    /// # Safety
    ///
    /// The hull must be whole pages of the claim's kind that only the caller uses, writable once
    /// `open` has run, and the stripes must be all zero.
    pub(crate) unsafe fn place(
        &mut self,
        stripes: Stripes,
        crew: &dyn Crew,
        open: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.bind(stripes)?;
        let _visit = self.placer.visit_node()?;
        open()?;
        let round = match crew.size(self.sub.node(), self.bytes) {
            1 => POPULATE_PIECE.max(self.paging.piece()),
            threads => threads * ROUND_PER_THREAD.max(self.paging.piece()),
        };
        let mut untouched = self.bytes;
        for window in stripes.hull().pieces(round * stripes.period()) {
            let bytes = stripes.within(window).map(|part| part.len).sum();
            // SAFETY: these are parts of the caller's stripes.
            unsafe {
                self.populate(stripes.within(window), bytes, crew)?;
                stripes.within(window).try_for_each(|part| self.verify(part))?;
            }
            untouched -= bytes;
            match untouched {
                0 => self.booking = None,
                _ => self.book(untouched)?,
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The parts must be whole, writable, zeroed pages that nothing else uses.
    unsafe fn populate(
        &self,
        parts: impl Iterator<Item = Extent> + Send,
        bytes: usize,
        crew: &dyn Crew,
    ) -> Result<(), Refusal> {
        let (placer, paging, kernel) = (&self.placer, self.paging, self.sub.kernel());
        let pieces = Mutex::new(parts.flat_map(|part| part.pieces(paging.piece())));
        let next = || pieces.lock().unwrap_or_else(PoisonError::into_inner).next();
        let failure = OnceLock::new();
        crew.run(self.sub.node(), bytes, &|| {
            while let (None, Some(piece)) = (failure.get(), next()) {
                // SAFETY: one of the caller's pieces, which no other thread gets.
                let populated = unsafe {
                    match paging.is_hugetlb() {
                        // Never touched instead: this call's error would then be a SIGBUS.
                        true => kernel.advise(piece, Advice::Populate).map_err(system_failure),
                        false => placer.populate_zeros(piece),
                    }
                };
                if let Err(refusal) = populated {
                    let _ = failure.set(refusal);
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// # Safety
    ///
    /// As for [`populate`](Self::populate).
    unsafe fn verify(&self, part: Extent) -> Result<(), Refusal> {
        match self.paging.is_hugetlb() {
            // These stray only when the node has none left, so a move would not help.
            true if self.policy() == Policy::Strict => {
                self.placer.check(part).map_err(system_failure)
            }
            true => Ok(()),
            // SAFETY: the caller's promise is passed on.
            false => unsafe { self.placer.verify_zeros(part) },
        }
    }

    /// Leaves the bytes charged, and logs them as being at `address`.
    pub(crate) fn keep(mut self, address: usize) {
        let share = Extent { start: address, len: std::mem::take(&mut self.bytes) };
        self.sub.budget().confirm();
        self.sub.budget().announce(share, true);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.sub.budget().credit(self.bytes);
    }
}
