//! One pool's part of a mapping: what its visitors see, and what is tried before it is refused.

use std::time::Duration;

use crate::os::Extent;
use crate::pool::Thread;
use crate::registry::NodePool;
use crate::stack::explain;
use crate::sub_allocator::{Stripes, SubAllocator};
use crate::types::{AllocError, Cause, Refusal};

/// The part of a mapping that is one pool's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub(crate) pool: NodePool,
    pub(crate) stripes: Stripes,
}

impl Share {
    pub(super) fn sub(&self) -> &'static SubAllocator {
        self.pool.pool().sub_allocator()
    }

    /// How it appears in the figures and the log.
    pub(super) fn as_block(&self) -> Extent {
        Extent { start: self.stripes.hull().start, len: self.stripes.bytes() }
    }

    pub(super) fn refused(&self, refusal: Refusal) -> Refused {
        Refused { pool: self.pool, bytes: self.stripes.bytes(), refusal }
    }
}

/// A failure that is not counted yet, because other pages may still do.
pub(crate) struct Refused {
    pub(crate) pool: NodePool,
    bytes: usize,
    pub(crate) refusal: Refusal,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Remedy {
    Reclaim,
    CallBack,
}

impl Refused {
    /// Applies each remedy once to each pool, and returns whether another attempt could succeed.
    pub(super) fn seek_room(&self, thread: &Thread, tried: &mut Vec<(NodePool, Remedy)>) -> bool {
        let (pool, cause) = (self.pool, self.refusal.cause);
        if !cause.may_pass() || cause == Cause::Queued {
            return false;
        }
        [Remedy::Reclaim, Remedy::CallBack].into_iter().any(|remedy| {
            if tried.contains(&(pool, remedy)) {
                return false;
            }
            tried.push((pool, remedy));
            let has_called =
                remedy == Remedy::CallBack && pool.stack().report_shortage(thread, self.bytes);
            pool.pool().make_way(thread, cause) || has_called
        })
    }

    pub(crate) fn into_error(self) -> AllocError {
        explain(self.pool.pool(), self.refusal, self.bytes, Duration::ZERO)
    }
}

/// Each stripe that visitors see, with its share.
fn regions(shares: &[Share]) -> impl Iterator<Item = (&Share, Extent)> {
    let visited = shares.iter().filter(|share| share.sub().is_visited());
    visited.flat_map(|share| share.stripes.iter().map(move |stripe| (share, stripe)))
}

pub(super) fn visit(thread: &Thread, shares: &[Share]) -> Result<(), Refused> {
    regions(shares).enumerate().try_for_each(|(done, (share, stripe))| {
        thread.call_out(share.pool.pool(), || share.sub().visit(stripe)).map_err(|refusal| {
            unvisit(thread, shares, done);
            share.refused(refusal)
        })
    })
}

pub(super) fn unvisit(thread: &Thread, shares: &[Share], count: usize) {
    for (share, stripe) in regions(shares).take(count) {
        thread.call_out(share.pool.pool(), || share.sub().visit_released(stripe));
    }
}

impl NodePool {
    /// Has `fill` write all of one of this pool's blocks, and verifies where its pages are.
    pub(crate) fn fill_block(self, block: Extent, fill: impl Fn()) -> Result<(), AllocError> {
        let mut tried = Vec::new();
        while let Err(refusal) = self.pool().sub_allocator().fill_block(block, &fill) {
            let refused = Refused { pool: self, bytes: block.len, refusal };
            if !refused.seek_room(Thread::current(), &mut tried) {
                return Err(refused.into_error());
            }
        }
        Ok(())
    }
}
