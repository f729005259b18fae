//! Finds room for a node's buffer, and asks where its pages are.

use super::kernels::Block;
use super::plan::Plan;
use crate::buffers::{Buffer, Placement};
use crate::os::cgroup::CgroupMount;
use crate::os::{Kernel, Linux, nodes};
use crate::registry::NodePool;
use crate::types::{AllocError, Cause, Error, ErrorKind, MIB, NodeId};

/// Shrinking stops here.
const SMALLEST: usize = MIB;

/// A buffer of the planned size, or the largest of its halves that fits. It leaves room for one on
/// each of the nodes in `to_come`.
pub(super) fn allocate(
    pool: NodePool,
    plan: &Plan,
    to_come: &[NodeId],
) -> Result<Buffer<Block>, AllocError> {
    let least = plan.least_bytes.max(SMALLEST);
    let mut bytes = first_try(plan.bytes, plan.size_is_chosen, room(pool.node(), to_come), least);
    loop {
        match Buffer::zeroed_aligned(pool, bytes / size_of::<Block>(), Linux.page_size()) {
            Err(error) if bytes > least && less_may_fit(error.cause()) => {
                bytes = whole_mebibytes(bytes / 2).max(least);
            }
            outcome => return outcome,
        }
    }
}

/// Only a size that the user chose may take more than half of the room.
fn first_try(wanted: usize, is_chosen: bool, room: usize, least: usize) -> usize {
    match is_chosen && wanted <= room {
        true => wanted,
        false => wanted.min(whole_mebibytes(room / 2).max(least)),
    }
}

fn whole_mebibytes(bytes: usize) -> usize {
    bytes / MIB * MIB
}

fn less_may_fit(cause: Cause) -> bool {
    cause == Cause::TooLarge || cause.is_shortage()
}

/// An estimate. The pool has the last word.
fn room(node: NodeId, to_come: &[NodeId]) -> usize {
    let on_node = nodes::memory(&Linux, node).map_or(usize::MAX, |memory| memory.available);
    let on_node = on_node / (1 + to_come.iter().filter(|&&it| it == node).count());
    let cgroups = CgroupMount::find(&Linux).ok().flatten();
    let cgroup = cgroups.and_then(|mount| mount.memory(&Linux, usize::MAX).ok()?);
    cgroup.map_or(on_node, |cgroup| (cgroup.available / (1 + to_come.len())).min(on_node))
}

/// The share of the pages under `range` that the kernel finds on `node`, if it will say.
pub(super) fn percent_on<T>(node: NodeId, range: &[T]) -> Result<Option<f64>, Error> {
    match Placement::of(range) {
        Ok(placement) => Ok(Some(placement.percent_on(node))),
        Err(error) if error.kind() == ErrorKind::BindingDenied => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_the_room_is_left_unless_a_chosen_size_fits() {
        let first = |wanted, is_chosen, room| first_try(wanted * MIB, is_chosen, room * MIB, MIB);
        assert_eq!(first(256, false, 4096), 256 * MIB);
        assert_eq!(first(256, false, 301), 150 * MIB);
        assert_eq!(first(256, true, 301), 256 * MIB);
        assert_eq!(first(256, true, 200), 100 * MIB);
        assert_eq!(first(256, false, 0), MIB);
    }
}
