//! A big buffer's memory: a mapping of its own, past the page heaps, whose shares lie on chosen
//! nodes and count in those nodes' budgets and figures.

use std::slice;

use super::NodePool;
use crate::budget::accounts::{Posting, Record};
use crate::os::{self, Advice, Binding, Existing, Extent, refusal_from, system_failure};
use crate::pool::{self, Payer, Pool, Thread};
use crate::stack::{self, Bill, Ladder, Refused, tracking};
use crate::sub_allocator::{Claim, Crew, Paging, Source, Stripes};
use crate::types::{AllocError, Policy, Refusal};

/// The part of a mapping that is one pool's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub(crate) pool: NodePool,
    pub(crate) stripes: Stripes,
}

impl Share {
    fn pool(&self) -> &'static Pool {
        self.pool.pool()
    }

    fn source(&self) -> &'static Source {
        self.pool().source()
    }

    /// How it appears in the figures and the log.
    fn as_block(&self) -> Extent {
        Extent { start: self.stripes.hull().start, len: self.stripes.bytes() }
    }
}

/// A refusal, and the index of the share that met it.
type Blamed = (usize, Refusal);

/// Zeroed memory, each page of which is on its share's node. Visitors have seen each stripe.
pub(crate) struct Mapping {
    /// `None` only while this is dropped.
    space: Option<os::Mapping>,
    shares: Vec<Share>,
    policy: Policy,
    /// Kept by the bytes that it is charged.
    account: Option<&'static Record>,
}

impl Mapping {
    /// Places all shares or none, without waiting or spilling. There must be a share, and together
    /// they must cover a range of offsets from zero once, in whole pages of this kind.
    pub(crate) fn new(shares: &[Share], paging: Paging, crew: &dyn Crew) -> Result<Self, Refused> {
        let thread = Thread::current();
        let attempt = || Self::attempt(thread, shares, paging, crew);
        let ladder =
            |share: &Share| Ladder::for_direct(share.pool(), thread, share.stripes.bytes());
        let mut ladders: Vec<_> = shares.iter().map(ladder).collect();
        let placed =
            attempt().or_else(|blamed| stack::climb(&mut ladders, thread, blamed, attempt));
        let mapping = placed.map_err(|(index, refusal)| {
            Refused::new(shares[index].pool(), shares[index].stripes.bytes(), refusal)
        })?;
        shares.iter().for_each(|share| stack::report_crossings(share.pool(), thread));
        Bill::of(thread, Payer::Thread, true).inspect(|bill| bill.report(thread));
        Ok(mapping)
    }

    fn attempt(
        thread: &Thread,
        shares: &[Share],
        paging: Paging,
        crew: &dyn Crew,
    ) -> Result<Self, Blamed> {
        let bill = Bill::of(thread, Payer::Thread, true);
        let all_bytes = shares.iter().map(|share| share.stripes.bytes()).sum();
        let mut booking = bill
            .map_or(Ok(None), |bill| bill.admit(thread, all_bytes))
            .map_err(|refusal| (0, refusal))?;
        let account = bill.map(|bill| bill.account);
        let claim = |(index, share): (usize, &Share)| {
            let bytes = share.stripes.bytes();
            let admitted =
                share.pool().admit(thread).and_then(|()| stack::check_queue(share.pool(), bytes));
            let claim = admitted.and_then(|()| share.source().claim(bytes, paging));
            claim.map(|claim| (index, claim)).map_err(|refusal| (index, refusal))
        };
        // All are claimed before any is touched, and on failure are given up after the unmapping.
        let mut claims: Vec<(usize, Claim<'_>)> =
            shares.iter().enumerate().map(claim).collect::<Result<_, _>>()?;
        let space = map(shares, paging).map_err(|refusal| (0, refusal))?;
        let (pages, extent) = (space.pages(), space.extent());
        let in_place =
            |share: &Share| Share { stripes: share.stripes.shifted(extent.start), ..*share };
        let shares: Vec<_> = shares.iter().map(in_place).collect();
        // One share's binding would override another's first touch.
        claims.sort_by_key(|(_, claim)| claim.policy() == Policy::Strict);
        let policy = claims[0].1.policy();
        // Opening may fill all shares, and under the thread's own policy that can kill. Stripes
        // overlap, so there the first share's binding covers all.
        for (index, claim) in
            claims.iter().filter(|(index, _)| shares[*index].stripes.period() == 1)
        {
            claim.bind(shares[*index].stripes).map_err(|refusal| (*index, refusal))?;
        }
        for (order, (index, claim)) in claims.iter_mut().enumerate() {
            let open = || if order == 0 { open_empty(pages) } else { Ok(()) };
            claim
                .place(pages, shares[*index].stripes, crew, open)
                .map_err(|refusal| (*index, refusal))?;
        }
        if policy == Policy::Strict && shares[0].stripes.period() > 1 {
            // For pages that are faulted again, after a fork or swapping.
            let nodes = shares.iter().map(|share| share.pool.node().get()).collect();
            let _ = shares[0].source().kernel().bind(
                extent,
                Binding::Interleave(&nodes),
                Existing::Ignore,
            );
        }
        visit(thread, &shares)?;
        for (index, claim) in claims {
            let block = shares[index].as_block();
            claim.keep(block.start);
            tracking::count_block(shares[index].pool(), thread, block.start, block.len, account);
            bill.inspect(|bill| bill.settle(thread, shares[index].pool(), block.len, &mut booking));
        }
        Ok(Self { space: Some(space), shares, policy, account })
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.space.as_ref().map_or(std::ptr::null_mut(), |space| space.extent().as_ptr())
    }

    /// First touch if that placed any share, and otherwise strict.
    pub(crate) fn policy(&self) -> Policy {
        self.policy
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let thread = Thread::current();
        pool::leave_parents_segment();
        // Before the unmapping, after which the addresses and the room may be another's.
        for (share, block) in self.shares.iter().map(|share| (share, share.as_block())) {
            tracking::uncount_mapping(share.pool(), thread, block.start, block.len);
            if let Some(account) = self.account.filter(|_| block.len > 0) {
                thread.post(account, share.pool(), Posting::credit(block.len), 0);
            }
        }
        unvisit(thread, &self.shares, usize::MAX);
        self.space = None;
        for share in &self.shares {
            share.source().disclaim(share.as_block());
            share.pool().wake_waiters();
        }
        self.shares.iter().for_each(|share| stack::report_crossings(share.pool(), thread));
    }
}

/// Address space for all shares, with the kind of page asked for.
fn map(shares: &[Share], paging: Paging) -> Result<os::Mapping, Refusal> {
    let hulls = shares.iter().map(|share| share.stripes.hull());
    let (kernel, bytes) =
        (shares[0].source().kernel(), hulls.clone().fold(0, |end, it| it.end().max(end)));
    if paging.is_hugetlb() {
        return os::Mapping::hugetlb(kernel, bytes).map_err(system_failure);
    }
    let space = os::Mapping::aligned(kernel, bytes, paging.piece()).map_err(refusal_from)?;
    let hint = |from: usize, to: usize, advice| {
        let start = space.extent().start;
        // Kernels without huge pages refuse it.
        let _ = space.pages().part(Extent::between(start + from, start + to)).advise(advice);
    };
    if let Paging::Transparent(size) = paging {
        hint(0, bytes, Advice::HugePages);
        // Under first touch nothing else keeps one huge page from spanning two nodes' shares.
        for seam in hulls.map(|hull| hull.start).filter(|seam| !seam.is_multiple_of(size)) {
            hint(seam / size * size, seam.next_multiple_of(size), Advice::NoHugePages);
        }
    } else {
        hint(0, bytes, Advice::NoHugePages);
    }
    Ok(space)
}

/// Makes the pages writable, and leaves no memory under them.
fn open_empty(pages: os::Pages<'_>) -> Result<(), Refusal> {
    pages.open().map_err(refusal_from)?;
    // Under `mlockall` they have just been filled: perhaps on the wrong node, and with pages that
    // the checks for room would count a second time.
    let _ = pages.discard();
    Ok(())
}

/// Each stripe that visitors see, with the index of its share.
fn regions(shares: &[Share]) -> impl Iterator<Item = (usize, Extent)> {
    let visited = shares.iter().enumerate().filter(|(_, share)| share.source().is_visited());
    visited.flat_map(|(index, share)| share.stripes.iter().map(move |stripe| (index, stripe)))
}

fn visit(thread: &Thread, shares: &[Share]) -> Result<(), Blamed> {
    regions(shares).enumerate().try_for_each(|(done, (index, stripe))| {
        let share = &shares[index];
        thread.call_out(share.pool(), || share.source().visit(stripe)).map_err(|refusal| {
            unvisit(thread, shares, done);
            (index, refusal)
        })
    })
}

fn unvisit(thread: &Thread, shares: &[Share], count: usize) {
    for (index, stripe) in regions(shares).take(count) {
        thread.call_out(shares[index].pool(), || shares[index].source().visit_released(stripe));
    }
}

impl NodePool {
    /// Has `fill` write all of one of this pool's blocks, and verifies where its pages are.
    pub(crate) fn fill_block(
        self,
        block: Extent,
        fill: impl Fn() + Sync,
    ) -> Result<(), AllocError> {
        let pool = self.pool();
        let attempt = || pool.source().fill_block(block, &fill).map_err(|refusal| (0, refusal));
        let ladder = &mut Ladder::for_direct(pool, Thread::current(), block.len);
        attempt()
            .or_else(|blamed| {
                stack::climb(slice::from_mut(ladder), Thread::current(), blamed, attempt)
            })
            .map_err(|(_, refusal)| Refused::new(pool, block.len, refusal).into_error())
    }
}
