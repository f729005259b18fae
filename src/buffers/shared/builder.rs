//! The way to a shared replica: which nodes, which contents, and what to do without room.

use std::marker::PhantomData;
use std::path::Path;
use std::{fmt, io};

use bytemuck::Pod;

use super::SharedReplicas;
use super::copy::NodeCopy;
use super::fill::{Filling, PIECE};
use super::label::Key;
use super::search::{Copies, Search};
use super::turn::{copies_or_turn, search_failure};
use crate::buffers::BigBufferBuilder;
use crate::buffers::file::Source;
use crate::buffers::nearest::Nearest;
use crate::buffers::order::LARGEST;
use crate::os::{Kernel, Linux, at_fork};
use crate::registry::{NodePool, ProcessState};
use crate::types::{AllocError, Cause, Error, ErrorKind, NodeId, NodeSet};

/// Makes [`SharedReplicas`], or finds those that another process of this user has made.
///
/// ```
/// use numapool::{ProcessState, SharedReplicasBuilder};
///
/// let state = ProcessState::new()?;
/// let builder = SharedReplicasBuilder::new(&state);
/// let squares = builder.named("squares, version 1", 1000, |table: &mut [u64]| {
///     (0..).zip(table).for_each(|(root, square)| *square = root * root);
///     Ok(())
/// })?;
/// assert_eq!(squares.local()[12], 144);
///
/// // Here or in any other process, while that one lives.
/// let again = builder.named::<u64>("squares, version 1", 1000, |_| unreachable!())?;
/// assert_eq!(again.local(), squares.local());
/// # Ok::<(), numapool::Error>(())
/// ```
///
/// The first to ask fills the copies, and the others wait for it. Copies are placed as
/// [big buffers](BigBufferBuilder) are, and count in the figures and against the limits of the
/// process that fills them. Visitors do not see them, and no account is charged.
#[derive(Clone, Debug)]
#[must_use]
pub struct SharedReplicasBuilder<'a> {
    state: &'a ProcessState,
    nodes: BigBufferBuilder<'a>,
    or_nearest: bool,
    cancel: Cancel<'a>,
}

/// The caller's way to end a long wait or filling.
#[derive(Clone, Copy)]
pub(super) struct Cancel<'a>(&'a (dyn Fn() -> bool + Sync));

impl Cancel<'_> {
    pub(super) fn check(self) -> Result<(), Error> {
        // A signal handler that it runs may fork, and the child has no draft to go on with.
        let before = at_fork::generation();
        match self.0() || at_fork::generation() != before {
            true => Err(Error::new(ErrorKind::Cancelled, "the shared replica was cancelled")),
            false => Ok(()),
        }
    }
}

impl fmt::Debug for Cancel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancel").finish_non_exhaustive()
    }
}

/// The size of an element that a copy can hold.
fn element_size<T>() -> Result<usize, Error> {
    if size_of::<T>() == 0 || align_of::<T>() > Linux.page_size() {
        let message =
            "a shared replica's elements need a size, and no more than a page's alignment";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(size_of::<T>())
}

impl<'a> SharedReplicasBuilder<'a> {
    /// Replicas on every node that is the nearest memory of a CPU that this process may use.
    pub fn new(state: &'a ProcessState) -> Self {
        let nodes = BigBufferBuilder::new(state);
        Self { state, nodes, or_nearest: false, cancel: Cancel(&|| false) }
    }

    /// Wants a copy on this node alone.
    pub fn node(self, node: impl Into<NodeId>) -> Self {
        self.nodes([node])
    }

    /// Wants a copy on each of these nodes.
    pub fn nodes(self, nodes: impl IntoIterator<Item: Into<NodeId>>) -> Self {
        Self { nodes: self.nodes.nodes(nodes), ..self }
    }

    /// Whether a node without room uses the nearest copy instead of failing the call. If there is no
    /// copy anywhere, one is made on the nearest node that has room.
    pub fn or_nearest(self, or_nearest: bool) -> Self {
        Self { or_nearest, ..self }
    }

    /// Ends the call with [`ErrorKind::Cancelled`] once `is_cancelled` returns `true`. The calling
    /// thread asks it every 5 ms while it waits, and for every 8 MiB that it places, reads or copies.
    pub fn cancel_if(self, is_cancelled: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { cancel: Cancel(is_cancelled), ..self }
    }

    /// The replicas of `len` elements that go by `name`: 1 to 160 bytes, with no control character.
    ///
    /// `fill` runs only if no process has a copy of that name and that size in bytes, and is given
    /// zeros. Put a version into the name if the contents can differ. If `fill` fails or panics,
    /// nobody sees what it wrote, and the next process to ask runs its own.
    pub fn named<T: Pod>(
        &self,
        name: &str,
        len: usize,
        fill: impl FnOnce(&mut [T]) -> io::Result<()>,
    ) -> Result<SharedReplicas<T>, Error> {
        let bytes = len.saturating_mul(element_size::<T>()?);
        self.obtain(&Key::named(name, bytes)?, bytes, |target| {
            fill(bytemuck::cast_slice_mut(target)).map_err(|error| {
                let message = format!("cannot fill {}: {error}", Error::quote(name));
                Error::new(ErrorKind::System, message)
            })
        })
    }

    /// The replicas of a file that holds only elements, in this machine's byte order. Any path to the
    /// same file finds the same copies, and a file that has changed gets new ones.
    ///
    /// Fails with [`ErrorKind::File`] unless it is a readable, regular file of a whole number of
    /// elements that does not keep changing meanwhile.
    pub fn file<T: Pod>(&self, path: impl AsRef<Path>) -> Result<SharedReplicas<T>, Error> {
        let (element, mut tries_left) = (element_size::<T>()?, 3);
        loop {
            let source = Source::open(path.as_ref())?;
            let (key, bytes) = (Key::of_file(&source.version()), source.len(element)? * element);
            let outcome = self.obtain(&key, bytes, |target| {
                source.settle(|| self.cancel.check())?;
                source.read_in_pieces(target, PIECE, || self.cancel.check())?;
                source.require_same_version()
            });
            tries_left -= 1;
            // Renaming another file over it changes its version too.
            let is_stale = |error: &Error| {
                error.kind() == ErrorKind::File && source.require_same_version().is_err()
            };
            if tries_left == 0 || !outcome.as_ref().is_err_and(is_stale) {
                return outcome;
            }
        }
    }

    fn obtain<T>(
        &self,
        key: &Key,
        bytes: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<SharedReplicas<T>, Error> {
        if bytes > LARGEST {
            return Err(AllocError::new(Cause::TooLarge, bytes).into());
        }
        let (pools, topology) = (self.nodes.pools_for_copies()?, self.state.topology());
        let wanted: NodeSet = pools.iter().map(NodePool::node).collect();
        let len = bytes.max(1).next_multiple_of(Linux.page_size());

        let (search, mut found) =
            (Search::new(key, len).map_err(search_failure)?, Copies::default());
        let turn = copies_or_turn(&search, &wanted, &mut found, self.cancel)?;
        let missing: Vec<_> = pools.iter().copied().filter(|it| !found.has(it.node())).collect();
        let lineage = found.lineage();
        let attach = |(label, file)| NodeCopy::attach(label, file, len);
        let mut copies = found.0.into_iter().map(attach).collect::<Result<Vec<_>, _>>()?;
        if let Some(turn) = turn {
            let (lineage, or_nearest) = (lineage.unwrap_or(turn.inode), self.or_nearest);
            let others = topology.memory_nodes_by_distance(pools[0].node()).into_iter();
            let others =
                others.filter(|&it| !wanted.contains(it)).flat_map(|it| self.state.pool(it));
            let filling = Filling { key, lineage, len, or_nearest, cancel: self.cancel };
            filling.run(&mut copies, missing.into_iter(), others, |it| write(&mut it[..bytes]))?;
        }

        // A copy that no wanted node needs must not be kept alive from here.
        let nodes = || copies.iter().map(|copy| copy.node);
        let serving =
            |node| Nearest::among(nodes(), node, topology).map(|index| copies[index].node);
        let needed: NodeSet = wanted.iter().filter_map(serving).collect();
        copies.retain(|copy| needed.contains(copy.node));
        copies.sort_by_key(|copy| copy.node);
        let nearest = Nearest::new(&needed, topology);
        Ok(SharedReplicas { copies, bytes, nearest, element: PhantomData })
    }
}
