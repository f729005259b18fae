//! Commits a node's share of a direct mapping: strictly, as zeros, and on several threads.
//!
//! `mbind` takes the process's mmap lock for writing and populating holds it for reading, so a
//! thread that verified as it went would stall the others. Instead the work goes in rounds: one
//! thread checks the room, all populate, and one verifies.

use super::memory_file::Draft;
use super::placement::Placer;
use super::source::POPULATE_PIECE;
use super::{HUGE_PAGE, Source, Stripes};
use crate::budget::Booking;
use crate::os::{Advice, Extent, LeafLock, Pages, system_failure};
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
pub(crate) trait Crew: Sync {
    /// How many threads, from one up, are worth using for so many bytes.
    fn size(&self, node: NodeId, bytes: usize) -> usize;

    /// Runs `work` on the calling thread, and at the same time on others.
    fn run(&self, node: NodeId, bytes: usize, work: &(dyn Fn() + Sync));
}

/// Bytes that are charged to a node's budget and booked on its headroom, until dropped or kept.
pub(crate) struct Claim<'a> {
    source: &'a Source,
    placer: Placer,
    paging: Paging,
    /// `None` for hugetlb pages, which were set aside long ago and fail without killing.
    booking: Option<Booking<'a>>,
    bytes: usize,
}

impl Source {
    pub(crate) fn claim(&self, bytes: usize, paging: Paging) -> Result<Claim<'_>, Refusal> {
        let headroom = self.headroom()?;
        if bytes > self.largest_request().min(headroom.capacity()) {
            return Err(Cause::TooLarge.into());
        }
        let placer = Placer::strict(&self.settings)?;
        self.budget().charge(bytes)?;
        let booking = (!paging.is_hugetlb()).then(|| headroom.booking());
        let mut claim = Claim { source: self, placer, paging, booking, bytes };
        if let Some(booking) = &mut claim.booking {
            booking.renew(bytes, self.budget().root().charged())?;
        }
        Ok(claim)
    }

    /// Undoes [`Claim::keep`], once the memory is unmapped.
    pub(crate) fn disclaim(&self, share: Extent) {
        self.budget().release(share);
    }

    /// Has `fill` write all of one of the pool's blocks, if there is room, and verifies its pages.
    pub(crate) fn fill_block(
        &self,
        block: Extent,
        fill: &(dyn Fn() + Sync),
    ) -> Result<(), Refusal> {
        let mut booking = self.headroom()?.booking();
        if self.is_eager() {
            fill();
        } else {
            booking.renew(block.len, self.budget().root().charged())?;
            self.placer.on_node(|| {
                fill();
                Ok(())
            })?;
        }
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

    /// Binds the whole hull, so that the stripes split no mapping. Other nodes' pages stay put.
    pub(crate) fn bind(&self, stripes: Stripes) -> Result<(), Refusal> {
        self.placer.bind(stripes.hull())
    }

    /// Puts zeroed pages of the node under those `stripes` of `all`. `open` runs first, where pages
    /// that it faults in would land on the node, and must leave them writable and zero.
    pub(crate) fn place(
        &mut self,
        all: Pages<'_>,
        stripes: Stripes,
        crew: &dyn Crew,
        open: impl FnOnce() -> Result<(), Refusal> + Send,
    ) -> Result<(), Refusal> {
        self.bind(stripes)?;
        let round = match crew.size(self.source.node(), self.bytes) {
            1 => POPULATE_PIECE.max(self.paging.piece()),
            threads => threads * ROUND_PER_THREAD.max(self.paging.piece()),
        };
        let mut booking = self.booking.take();
        let (this, mut untouched) = (&*self, self.bytes);
        this.placer.on_node(move || {
            open()?;
            for window in stripes.hull().pieces(round * stripes.period()) {
                let parts = || stripes.within(window).map(|part| all.part(part));
                let bytes = parts().map(|part| part.extent().len).sum();
                this.populate(parts(), bytes, crew)?;
                parts().try_for_each(|part| this.verify(part))?;
                untouched -= bytes;
                if let (Some(booking), 1..) = (&mut booking, untouched) {
                    booking.renew(untouched, this.source.budget().root().charged())?;
                }
            }
            Ok(())
        })
    }

    /// Puts zeroed pages of the node under the next piece of `draft`, which has the claim's size.
    /// Returns whether that was the last piece.
    pub(crate) fn place_more_of(&mut self, draft: &mut Draft) -> Result<bool, Refusal> {
        if draft.bytes_mut().is_empty() {
            // The file itself takes this policy, so it holds for every process that maps it.
            self.placer.bind(draft.extent())?;
        }
        self.placer.on_node(|| {
            let piece = draft.extend(POPULATE_PIECE)?;
            self.placer.populate_zeros(piece).and_then(|()| self.placer.verify_zeros(piece))
        })?;
        let untouched = self.bytes - draft.bytes_mut().len();
        match &mut self.booking {
            Some(booking) if untouched > 0 => {
                booking.renew(untouched, self.source.budget().root().charged())?;
            }
            booking => *booking = None,
        }
        Ok(untouched == 0)
    }

    fn populate<'p>(
        &self,
        parts: impl Iterator<Item = Pages<'p>> + Send,
        bytes: usize,
        crew: &dyn Crew,
    ) -> Result<(), Refusal> {
        let pieces = parts.flat_map(|part| part.pieces(self.paging.piece()));
        let work = LeafLock::new((pieces, None::<Refusal>));
        let next = || match &mut *work.lock() {
            (pieces, None) => pieces.next(),
            (_, Some(_failure)) => None,
        };
        crew.run(self.source.node(), bytes, &|| {
            while let Some(piece) = next() {
                let populated = match self.paging.is_hugetlb() {
                    // Never touched instead: this call's error would then be a SIGBUS.
                    true => piece.advise(Advice::Populate).map_err(system_failure),
                    false => self.placer.populate_zeros(piece),
                };
                if let Err(refusal) = populated {
                    work.lock().1.get_or_insert(refusal);
                }
            }
        });
        let failure = work.lock().1.take();
        failure.map_or(Ok(()), Err)
    }

    fn verify(&self, part: Pages<'_>) -> Result<(), Refusal> {
        match self.paging.is_hugetlb() {
            // These stray only when the node has none left, so a move would not help.
            true if self.policy() == Policy::Strict => {
                self.placer.check(part.extent()).map_err(system_failure)
            }
            true => Ok(()),
            false => self.placer.verify_zeros(part),
        }
    }

    /// Leaves the bytes charged, and logs them as being at `address`.
    pub(crate) fn keep(mut self, address: usize) {
        let share = Extent { start: address, len: std::mem::take(&mut self.bytes) };
        self.source.budget().meter().note_committed(share);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.source.budget().credit(self.bytes);
    }
}
