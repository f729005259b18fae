//! A slice that is dealt out to nodes in stripes.

use super::Backing;
use super::elements::{Elements, act_as_slice};
use crate::types::{NodeId, NodeSet};

/// One slice whose stripes lie on its nodes in turn, for data that every node reads and writes.
/// Made by [`BigBufferBuilder::interleaved`](crate::BigBufferBuilder::interleaved).
pub struct Interleaved<T> {
    pub(super) elements: Elements<T>,
}

act_as_slice!(Interleaved);

impl<T> Interleaved<T> {
    /// The nodes, which take their turns in rising order.
    pub fn nodes(&self) -> NodeSet {
        self.elements.nodes().collect()
    }

    /// The length of a stripe: one huge page, or with base pages 2 MiB, and less if that would
    /// give a node fewer than 16.
    pub fn stripe_bytes(&self) -> usize {
        self.elements.shape().stripe()
    }

    /// The node on which an element begins; `None` past the end.
    pub fn node_of(&self, index: usize) -> Option<NodeId> {
        let pools = self.elements.pools();
        let stripe = (index < self.len()).then(|| index * size_of::<T>() / self.stripe_bytes())?;
        Some(pools[stripe % pools.len()].node())
    }

    /// How it was placed.
    pub fn backing(&self) -> &Backing {
        self.elements.backing()
    }
}
