//! A mapping of its own, whose shares lie on chosen nodes and count in those nodes' figures.

mod share;
#[allow(unsafe_code)]
mod space;

pub(crate) use share::{Refused, Share};
use share::{unvisit, visit};
use space::Space;

use crate::os::{Binding, Existing};
use crate::pool::{Layer, Thread};
use crate::sub_allocator::{Claim, Crew, Paging};
use crate::types::Policy;

/// Zeroed memory, each page of which is on its share's node. Visitors have seen each stripe.
pub(crate) struct Mapping {
    /// `None` only while it is dropped.
    space: Option<Space>,
    shares: Vec<Share>,
    policy: Policy,
}

impl Mapping {
    /// Places all shares or none, without waiting or spilling.
    ///
    /// # Safety
    ///
    /// There must be a share. Together they must cover a range of offsets from zero once, in whole
    /// pages of this kind.
    pub(crate) unsafe fn new(
        shares: &[Share],
        paging: Paging,
        crew: &dyn Crew,
    ) -> Result<Self, Refused> {
        let thread = Thread::current();
        let mut tried = Vec::new();
        loop {
            // SAFETY: the caller's promise is passed on.
            let refused = match unsafe { Self::attempt(thread, shares, paging, crew) } {
                Ok(mapping) => {
                    shares.iter().for_each(|share| share.pool.stack().report_crossings(thread));
                    return Ok(mapping);
                }
                Err(refused) => refused,
            };
            if !refused.seek_room(thread, &mut tried) {
                return Err(refused);
            }
        }
    }

    /// # Safety
    ///
    /// As for [`new`](Self::new).
    unsafe fn attempt(
        thread: &Thread,
        shares: &[Share],
        paging: Paging,
        crew: &dyn Crew,
    ) -> Result<Self, Refused> {
        let claim = |&share: &Share| {
            let bytes = share.stripes.bytes();
            let admitted = share.pool.stack().admit_direct(thread, bytes);
            let claimed = admitted.and_then(|()| share.sub().claim(bytes, paging));
            claimed.map(|claim| (share, claim)).map_err(|refusal| share.refused(refusal))
        };
        // All are claimed before any is touched, and on failure are given up after the unmapping.
        let mut claims: Vec<(Share, Claim<'_>)> =
            shares.iter().map(claim).collect::<Result<_, _>>()?;
        let space = Space::map(shares, paging).map_err(|refusal| shares[0].refused(refusal))?;
        // One share's binding would override another's first touch.
        claims.sort_by_key(|(_, claim)| claim.policy() == Policy::Strict);
        let policy = claims[0].1.policy();

        let Space { kernel, extent } = space;
        for (share, claim) in &mut claims {
            share.stripes = share.stripes.shifted(extent.start);
            // Opening may fill all shares, and under the thread's own policy that can kill. Stripes
            // overlap, so there the first share's binding covers all.
            if share.stripes.period() == 1 {
                claim.bind(share.stripes).map_err(|it| share.refused(it))?;
            }
        }
        for (index, (share, claim)) in claims.iter_mut().enumerate() {
            // SAFETY: before the first share is placed, the mapping holds nothing.
            let open = || if index == 0 { unsafe { space.open() } } else { Ok(()) };
            // SAFETY: the share is whole pages of the new mapping, which no other share covers.
            unsafe { claim.place(share.stripes, crew, open) }.map_err(|it| share.refused(it))?;
        }
        let shares: Vec<_> = claims.iter().map(|&(share, _)| share).collect();
        if policy == Policy::Strict && shares[0].stripes.period() > 1 {
            // For pages that are faulted again, after a fork or swapping.
            let nodes = shares.iter().map(|share| share.pool.node().get()).collect();
            let _ = kernel.bind(extent, Binding::Interleave(&nodes), Existing::Ignore);
        }
        visit(thread, &shares)?;
        for (share, claim) in claims {
            claim.keep(share.as_block().start);
            share.pool.stack().count_direct(thread, share.as_block());
        }
        Ok(Self { space: Some(space), shares, policy })
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.space.as_ref().map_or(std::ptr::null_mut(), |space| space.extent.as_ptr())
    }

    /// First touch if that placed any share, and otherwise strict.
    pub(crate) fn policy(&self) -> Policy {
        self.policy
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let thread = Thread::current();
        self.shares.iter().for_each(|it| it.pool.stack().uncount_direct(thread, it.as_block()));
        unvisit(thread, &self.shares, usize::MAX);
        self.space = None;
        for share in &self.shares {
            share.sub().disclaim(share.as_block());
            share.pool.stack().memory_returned();
        }
        self.shares.iter().for_each(|share| share.pool.stack().report_crossings(thread));
    }
}
