//! A big buffer on one node.

use super::elements::{Elements, act_as_slice};
use super::{Backing, require_unregistered};
use crate::registry::NodePool;
use crate::types::{Error, NodeId};

/// A slice on one node, in a mapping of its own. Made by [`BigBufferBuilder::zeroed`].
///
/// Unlike a [`Buffer`](crate::Buffer) it has its own kind of page, can be faulted in by several
/// threads, and goes back to the kernel as soon as it is dropped.
///
/// [`BigBufferBuilder::zeroed`]: crate::BigBufferBuilder::zeroed
pub struct BigBuffer<T> {
    pub(super) elements: Elements<T>,
}

act_as_slice!(BigBuffer);

impl<T> BigBuffer<T> {
    /// The node that it is on.
    pub fn node(&self) -> NodeId {
        self.elements.pools()[0].node()
    }

    /// How it was placed.
    pub fn backing(&self) -> &Backing {
        self.elements.backing()
    }

    /// Moves the elements to the node of `pool`, and their bytes to that pool's figures.
    ///
    /// New memory is placed and verified with the builder's settings, and the elements are copied.
    /// So both exist for a moment, and the address changes. If it fails, the buffer is as it was.
    ///
    /// Fails with [`ErrorKind::Registered`](crate::ErrorKind::Registered) if visitors have seen
    /// the memory.
    pub fn move_to(&mut self, pool: NodePool) -> Result<(), Error> {
        let source = self.elements.pools()[0];
        if source == pool {
            return Ok(());
        }
        if self.elements.shape().bytes() > 0 {
            require_unregistered(source.pool())?;
        }
        self.elements.move_to(pool)
    }
}
