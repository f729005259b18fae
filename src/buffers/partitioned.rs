//! A slice whose consecutive parts lie on successive nodes.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use super::Backing;
use super::elements::{Elements, act_as_slice};
use crate::topology::Node;
use crate::types::{Error, NodeId};
use crate::workers;

/// One slice with a part on each of its nodes, in rising order of node. Made by
/// [`BigBufferBuilder::partitioned`](crate::BigBufferBuilder::partitioned).
///
/// Parts are as even as they can be while no page lies in two, so a short slice has empty ones.
///
/// ```
/// use numapool::{BigBufferBuilder, ProcessState};
///
/// let state = ProcessState::new()?;
/// let mut squares = BigBufferBuilder::new(&state).partitioned::<usize>(1 << 16)?;
/// squares.for_each_chunk(|mut chunk| {
///     for (index, square) in chunk.range().zip(chunk.iter_mut()) {
///         *square = index * index;
///     }
/// })?;
/// assert_eq!(squares[50_000], 50_000 * 50_000);
/// # Ok::<(), numapool::Error>(())
/// ```
pub struct Partitioned<T> {
    pub(super) elements: Elements<T>,
}

act_as_slice!(Partitioned);

/// Elements of a [`Partitioned`] slice that are all on one node.
pub struct NodePart<'a, T> {
    node: NodeId,
    start: usize,
    elements: &'a mut [T],
}

impl<T> Partitioned<T> {
    /// Each node, with the indices of its part.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = (NodeId, Range<usize>)> + '_ {
        let shape = self.elements.shape();
        self.elements.nodes().enumerate().map(|(index, node)| (node, shape.part(index)))
    }

    /// All parts at once, for workers of your own.
    pub fn parts_mut(&mut self) -> impl ExactSizeIterator<Item = NodePart<'_, T>> {
        let parts: Vec<_> = self.parts().collect();
        let mut rest = self.elements.first_mut();
        parts.into_iter().map(move |(node, range)| {
            let elements;
            (elements, rest) = std::mem::take(&mut rest).split_at_mut(range.len());
            NodePart { node, start: range.start, elements }
        })
    }

    /// Runs `work` on all parts at the same time, each on one thread that is pinned to its node,
    /// and returns the results in order. For a node where this process has no CPU, the thread runs
    /// on the nearest where it has.
    ///
    /// If any thread cannot be pinned, `work` runs on none. A panic in it is passed on.
    pub fn for_each_part<R: Send>(
        &mut self,
        work: impl Fn(NodePart<'_, T>) -> R + Sync,
    ) -> Result<Vec<R>, Error>
    where
        T: Send,
    {
        let jobs = self.parts_mut().map(|part| Ok((workplace(part.node)?.id(), part)));
        workers::on_own_nodes(jobs.collect::<Result<Vec<_>, Error>>()?.into_iter(), work)
    }

    /// As [`for_each_part`](Self::for_each_part), with each part cut into a chunk for each CPU of
    /// its node. No chunk is empty.
    pub fn for_each_chunk<R: Send>(
        &mut self,
        work: impl Fn(NodePart<'_, T>) -> R + Sync,
    ) -> Result<Vec<R>, Error>
    where
        T: Send,
    {
        let mut jobs = Vec::new();
        for NodePart { node, start, elements } in self.parts_mut() {
            let place = workplace(node)?;
            let len = elements.len().div_ceil(place.allowed_cpus().len()).max(1);
            jobs.extend(elements.chunks_mut(len).enumerate().map(|(index, elements)| {
                (place.id(), NodePart { node, start: start + index * len, elements })
            }));
        }
        workers::on_own_nodes(jobs.into_iter(), work)
    }

    /// How it was placed.
    pub fn backing(&self) -> &Backing {
        self.elements.backing()
    }
}

/// The nearest node to `memory` that this process may run on.
fn workplace(memory: NodeId) -> Result<&'static Node, Error> {
    let machine = workers::machine()?;
    let cost =
        |&from: &NodeId| (from != memory, machine.distance(from, memory).unwrap_or(u32::MAX));
    machine.require_cpus(machine.worker_nodes().iter().min_by_key(cost).unwrap_or(memory))
}

impl<'a, T> NodePart<'a, T> {
    /// The node that the elements are on.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// Their indices in the whole slice.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.len()
    }

    /// The elements, for as long as the whole slice is borrowed.
    pub fn into_slice(self) -> &'a mut [T] {
        self.elements
    }
}

impl<T> Deref for NodePart<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.elements
    }
}

impl<T> DerefMut for NodePart<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.elements
    }
}

impl<T> fmt::Debug for NodePart<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodePart").field("node", &self.node).field("range", &self.range()).finish()
    }
}
