//! A `realloc` that keeps a block on its node, for a caller that has only its address.

use super::entry::Entry;
use super::global;
use crate::pool::{Block, LiveBlock, Request, Thread};
use crate::stack::{self, Refused, Replacement};
use crate::types::AllocError;

/// Keeps all of the contents. It waits if the block's pool does, and never spills. After a failure the
/// block is live and unchanged.
pub(crate) fn reallocate_on_its_node(
    block: LiveBlock,
    request: Request,
) -> Result<Block, AllocError> {
    let pool = block.pool();
    // Memory that was left to the kernel has no node to stay on.
    if pool.source().policy().is_none() {
        return global::reallocate_with(block, usize::MAX, request, global::try_allocate);
    }
    let allocate = |request| match pool.source().takes_visitors() {
        // The global heap has several pools for a node, and its own way to choose.
        false => global::allocate_on(pool.node(), request),
        true => {
            let alone = Entry { pool, slot: None, when_full: pool.source().config().when_full };
            let served = alone.serve(Thread::current(), request, alone.when_full.here(), |_| {});
            served.map_err(Refused::into_error)
        }
    };
    let replacement = Replacement { pool: Some(pool), may_grow_elsewhere: false, allocate };
    stack::reallocate(block, usize::MAX, request, replacement)
}
