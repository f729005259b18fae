//! Read-only data with one copy on each node for all of a user's processes.
//!
//! Each copy is a sealed memory file that its users keep open and mapped, so the kernel frees it with
//! the last of them. There is no registry to fall out of date: a newcomer looks through the open files
//! of its user's other processes ([`search`]), and if it finds no copy it takes its [`turn`] to
//! [`fill`] one.

mod builder;
mod copy;
mod fill;
mod label;
mod search;
mod turn;

use std::fmt;
use std::marker::PhantomData;

pub use builder::SharedReplicasBuilder;
use bytemuck::Pod;
use copy::NodeCopy;

use super::nearest::Nearest;
use crate::types::{NodeId, NodeSet, Policy};

/// Read-only data with one copy on each of its nodes, shared with every other process of this user
/// that asks for the same. Made by a [`SharedReplicasBuilder`].
///
/// It may outlive the state and survives `fork`. It keeps one file descriptor open for each copy.
pub struct SharedReplicas<T> {
    /// One or more, in order of node.
    copies: Vec<NodeCopy>,
    bytes: usize,
    nearest: Nearest,
    element: PhantomData<T>,
}

impl<T: Pod> SharedReplicas<T> {
    #[inline]
    fn elements(&self, index: usize) -> &[T] {
        bytemuck::cast_slice(&self.copies[index].bytes()[..self.bytes])
    }

    /// The copy nearest to the CPU that runs the calling thread. It costs a look-up in a table, so
    /// a thread that is not pinned can ask again for each piece of work.
    #[inline]
    pub fn local(&self) -> &[T] {
        self.elements(self.nearest.index())
    }

    /// The copy on `node`, if there is one.
    pub fn on(&self, node: impl Into<NodeId>) -> Option<&[T]> {
        let node = node.into();
        self.copies.iter().position(|copy| copy.node == node).map(|index| self.elements(index))
    }
}

impl<T> SharedReplicas<T> {
    /// The node of the copy that [`local`](Self::local) gives.
    pub fn local_node(&self) -> NodeId {
        self.copies[self.nearest.index()].node
    }

    /// The nodes that have a copy.
    pub fn nodes(&self) -> NodeSet {
        self.copies.iter().map(|copy| copy.node).collect()
    }

    /// The nodes whose copies were filled for this value. The others were there already.
    pub fn filled_nodes(&self) -> NodeSet {
        self.copies.iter().filter(|copy| copy.is_newly_filled).map(|copy| copy.node).collect()
    }

    /// [`Policy::Strict`] if the kernel confirmed every page's node, and [`Policy::FirstTouch`] if
    /// `mbind` was denied to a process that filled a copy.
    pub fn policy(&self) -> Policy {
        let is_verified = self.copies.iter().all(|copy| copy.is_verified);
        if is_verified { Policy::Strict } else { Policy::FirstTouch }
    }
}

/// Leaves out the elements, of which there are too many.
impl<T> fmt::Debug for SharedReplicas<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bytes, nodes, policy) = (self.bytes, self.nodes(), self.policy());
        write!(f, "SharedReplicas({bytes} bytes on nodes {nodes}: {policy})")
    }
}
