//! The order in which nodes stand in for one another: nearest first, and ties as the kernel breaks
//! them, so that equally near nodes share the load.
//!
//! The kernel builds a fallback list (a zonelist) for each node, in rising order of id. Among
//! equally near nodes it prefers those with a higher id than the list's owner, then those that have
//! led the fewest groups of equals in earlier lists. It does not publish the lists, so we replay it.

use super::{device_memory, distances, online, with_memory};
use crate::os::{Kernel, MAX_NODES, NodeMask};
use crate::types::NodeId;

/// Reports the distances from one node to the others.
type Distances<'a> = &'a dyn Fn(NodeId, &mut dyn FnMut(NodeId, u32));
/// A small number for each node. Two bytes each, because this runs on small stacks.
type PerNode = [u16; MAX_NODES];

fn read_row(distances: Distances<'_>, from: u32, row: &mut PerNode) {
    row.fill(u16::MAX);
    distances(NodeId::new(from), &mut |to, distance| {
        if let Some(entry) = row.get_mut(to.get() as usize) {
            *entry = u16::try_from(distance).unwrap_or(u16::MAX);
        }
    });
}

/// Fills the start of `list` with `nodes`, and returns that part.
fn list_of<'a>(nodes: &NodeMask, list: &'a mut PerNode) -> &'a mut [u16] {
    let len = list.iter_mut().zip(nodes.iter()).map(|(slot, node)| *slot = node as u16).count();
    &mut list[..len]
}

/// Writes `candidates` to `order`, best first, and returns how many there are.
#[inline(never)]
fn sort(
    from: u32,
    candidates: &NodeMask,
    machine: &dyn Fn() -> (NodeMask, NodeMask),
    distances: Distances<'_>,
    order: &mut PerNode,
) -> usize {
    let (mut row, mut times_led) = ([0; MAX_NODES], [0u16; MAX_NODES]);
    let rank = |row: &PerNode, node: u16| {
        (u32::from(node) != from, row[usize::from(node)], u32::from(node) < from)
    };
    read_row(distances, from, &mut row);
    let list = list_of(candidates, order);
    list.sort_unstable_by_key(|&node| rank(&row, node));
    if list.windows(2).all(|pair| rank(&row, pair[0]) != rank(&row, pair[1])) {
        return list.len();
    }

    let (online, with_memory) = machine();
    let list = list_of(&with_memory, order);
    for owner in online.iter().take_while(|&owner| owner < from) {
        read_row(distances, owner, &mut row);
        list.sort_unstable_by_key(|&node| {
            let cost = u32::from(row[usize::from(node)]) + u32::from(u32::from(node) < owner);
            (cost, times_led[usize::from(node)], node)
        });
        let mut previous = row[owner as usize];
        for node in list.iter().map(|&node| usize::from(node)) {
            times_led[node] += u16::from(row[node] != previous);
            previous = row[node];
        }
    }
    read_row(distances, from, &mut row);
    let list = list_of(candidates, order);
    list.sort_unstable_by_key(|&node| (rank(&row, node), times_led[usize::from(node)], node));
    list.len()
}

/// As [`by_distance`], for a machine that is given by its description. `machine` returns the online
/// nodes and those with memory.
pub(crate) fn in_fallback_order(
    from: NodeId,
    candidates: &NodeMask,
    machine: &dyn Fn() -> (NodeMask, NodeMask),
    distances: Distances<'_>,
) -> impl Iterator<Item = NodeId> + use<> {
    let mut order = [0; MAX_NODES];
    let len = sort(from.get(), candidates, machine, distances, &mut order);
    (0..len).map(move |index| NodeId::new(order[index].into()))
}

/// `candidates`, nearest to `from` first. `from` leads if it is one of them.
///
/// Reads two files, and where candidates tie, two more for each node below `from`. The caller
/// leaves out [`device_memory`].
pub(crate) fn by_distance(
    kernel: &dyn Kernel,
    from: NodeId,
    candidates: &NodeMask,
) -> impl Iterator<Item = NodeId> + use<> {
    let or_none = |nodes: Result<NodeMask, _>| nodes.unwrap_or(NodeMask::EMPTY);
    let machine = || (or_none(online(kernel)), or_none(with_memory(kernel)));
    in_fallback_order(from, candidates, &machine, &|node, found| {
        // Without distances, every candidate counts as equally far.
        let _ = distances(kernel, node, found);
    })
}

/// The member of `candidates` that serves `node`. That is a GPU's memory only if it is `node`
/// itself or there is no other.
pub(crate) fn nearest(kernel: &dyn Kernel, node: NodeId, candidates: &NodeMask) -> Option<NodeId> {
    if candidates.contains(node.get()) {
        return Some(node);
    }
    nearest_other(kernel, node, candidates)
}

/// Out of line, so that the usual case needs no stack for the lists.
#[inline(never)]
fn nearest_other(kernel: &dyn Kernel, node: NodeId, candidates: &NodeMask) -> Option<NodeId> {
    let mut ordinary = candidates.clone();
    device_memory(kernel).iter().for_each(|device| ordinary.remove(device));
    by_distance(kernel, node, if ordinary.is_empty() { candidates } else { &ordinary }).next()
}
