//! Read-only data with a copy on each node.

use std::fmt;

use super::Backing;
use super::elements::Elements;
use super::nearest::Nearest;
use crate::topology::Topology;
use crate::types::{NodeId, NodeSet};

/// Read-only data with one copy on each of its nodes. Made by [`BigBufferBuilder::replicated`] or
/// [`BigBufferBuilder::replicated_file`]; share it between threads by reference or in an `Arc`.
///
/// ```
/// use numapool::{BigBufferBuilder, ProcessState, workers};
///
/// let state = ProcessState::new()?;
/// let weights = BigBufferBuilder::new(&state).replicated(&[0.5f32, 1.5])?;
/// for (_, sum) in workers::on_every_node(|_| weights.local().iter().sum::<f32>())? {
///     assert_eq!(sum, 2.0);
/// }
/// # Ok::<(), numapool::Error>(())
/// ```
///
/// [`BigBufferBuilder::replicated`]: crate::BigBufferBuilder::replicated
/// [`BigBufferBuilder::replicated_file`]: crate::BigBufferBuilder::replicated_file
pub struct Replicated<T> {
    elements: Elements<T>,
    nearest: Nearest,
}

impl<T> Replicated<T> {
    pub(super) fn new(elements: Elements<T>, topology: &Topology) -> Self {
        Self { nearest: Nearest::new(&elements.nodes().collect(), topology), elements }
    }

    /// The copy nearest to the CPU that runs the calling thread. It costs a look-up in a table, so
    /// a thread that is not pinned can ask again for each piece of work.
    #[inline]
    pub fn local(&self) -> &[T] {
        self.elements.copy(self.nearest.index())
    }

    /// The node of the copy that [`local`](Self::local) gives.
    pub fn local_node(&self) -> NodeId {
        self.elements.pools()[self.nearest.index()].node()
    }

    /// The copy on `node`, if there is one.
    pub fn on(&self, node: impl Into<NodeId>) -> Option<&[T]> {
        let node = node.into();
        self.elements.nodes().position(|it| it == node).map(|index| self.elements.copy(index))
    }

    /// The nodes that have a copy.
    pub fn nodes(&self) -> NodeSet {
        self.elements.nodes().collect()
    }

    /// How the copies were placed.
    pub fn backing(&self) -> &Backing {
        self.elements.backing()
    }
}

impl<T> fmt::Debug for Replicated<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replicated").field(&self.elements).finish()
    }
}
