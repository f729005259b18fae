//! The one way to every kind of big buffer.

use std::path::Path;

use bytemuck::{Pod, Zeroable};

use super::crew::Threads;
use super::elements::Elements;
use super::file::Source;
use super::order::Order;
use super::shape::Spread;
use super::{BigBuffer, Interleaved, Pages, Partitioned, Replicated};
use crate::registry::{NodePool, ProcessState};
use crate::types::{Error, ErrorKind, NodeId, NodeSet, Policy};

/// Makes big buffers: on one node, interleaved, partitioned or replicated.
///
/// ```
/// use numapool::{BigBufferBuilder, Pages, ProcessState};
///
/// let state = ProcessState::new()?;
/// let builder = BigBufferBuilder::new(&state).pages(Pages::Explicit).threads(4);
///
/// let mut table = builder.interleaved::<u64>(1 << 20)?;
/// table[7] = 1;
/// // Says whether it got those pages, and if not, why.
/// println!("{}", table.backing());
/// # Ok::<(), numapool::Error>(())
/// ```
///
/// Each buffer is a mapping of its own, and may outlive the state. Each node's share counts in
/// that node's [figures](crate::NodePool::stats) and against its limit, as one block.
///
/// Placement is [strict](Policy::Strict) even if the pools are lazy, and first touch only where
/// theirs is. A buffer never waits or spills: once idle memory is reclaimed and the pressure
/// callbacks have run, one that does not fit fails with [`ErrorKind::Alloc`] and leaves nothing
/// behind.
///
/// The state's [visitors](ProcessState::add_visitor) see one region for each copy, part or stripe.
#[derive(Clone, Debug)]
#[must_use]
pub struct BigBufferBuilder<'a> {
    state: &'a ProcessState,
    nodes: Option<NodeSet>,
    pages: Option<Pages>,
    threads: usize,
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

impl<'a> BigBufferBuilder<'a> {
    /// Buffers that count in `state`, on each kind's default nodes, and start no thread.
    pub fn new(state: &'a ProcessState) -> Self {
        Self { state, nodes: None, pages: None, threads: 1 }
    }

    /// Uses this node alone.
    pub fn node(self, node: impl Into<NodeId>) -> Self {
        self.nodes([node])
    }

    /// Uses these nodes, in rising order and each once.
    pub fn nodes(self, nodes: impl IntoIterator<Item: Into<NodeId>>) -> Self {
        Self { nodes: Some(nodes.into_iter().map(Into::into).collect()), ..self }
    }

    /// The kind of page. The default is transparent huge pages, unless the pools
    /// [do without](crate::PoolConfig::huge_pages).
    pub fn pages(self, pages: Pages) -> Self {
        Self { pages: Some(pages), ..self }
    }

    /// Faults pages in, and copies into them, on up to this many threads at once: the caller, and
    /// others on the node being filled. No more are used than that node has CPUs, so `usize::MAX`
    /// means all of them.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// `len` elements of all zero bits on one node: by default the nearest to the calling thread.
    pub fn zeroed<T: Zeroable>(&self, len: usize) -> Result<BigBuffer<T>, Error> {
        if let Some(nodes) = self.nodes.as_ref().filter(|nodes| nodes.len() > 1) {
            return Err(invalid(format!(
                "a plain buffer lies on one node, not on {nodes}; choose one, or make it \
                 interleaved or partitioned"
            )));
        }
        let order = self.order(Spread::Parts, || Ok(vec![self.state.local_pool()?]))?;
        Ok(BigBuffer { elements: Elements::zeroed(order, len)? })
    }

    /// `len` elements of all zero bits, in stripes: by default over every node whose memory this
    /// process may use, other than a GPU's.
    pub fn interleaved<T: Zeroable>(&self, len: usize) -> Result<Interleaved<T>, Error> {
        let all = || self.within_reach(&self.state.topology().default_memory_nodes());
        Ok(Interleaved { elements: Elements::zeroed(self.order(Spread::Stripes, all)?, len)? })
    }

    /// `len` elements of all zero bits, in parts: by default over every node that is the nearest
    /// memory of a CPU that this process may use.
    pub fn partitioned<T: Zeroable>(&self, len: usize) -> Result<Partitioned<T>, Error> {
        let order = self.order(Spread::Parts, || self.near_workers())?;
        Ok(Partitioned { elements: Elements::zeroed(order, len)? })
    }

    /// A copy of `source` on each node: by default on every node that is the nearest memory of a
    /// CPU that this process may use.
    pub fn replicated<T: Copy>(&self, source: &[T]) -> Result<Replicated<T>, Error> {
        let order = self.order(Spread::Copies, || self.near_workers())?;
        Ok(Replicated::new(Elements::copied(order, source)?, self.state.topology()))
    }

    /// As [`replicated`](Self::replicated), for a file that holds only elements, in this machine's
    /// byte order. It is read once, straight into the first copy.
    ///
    /// Fails with [`ErrorKind::File`] unless it is a readable, regular file of a whole number of
    /// elements that does not change meanwhile.
    pub fn replicated_file<T: Pod>(&self, path: impl AsRef<Path>) -> Result<Replicated<T>, Error> {
        let order = self.order(Spread::Copies, || self.near_workers())?;
        let source = Source::open(path.as_ref())?;
        let mut elements = Elements::zeroed(order, source.len(size_of::<T>())?)?;
        source.read_into(bytemuck::cast_slice_mut(elements.first_mut()))?;
        elements.repeat_first();
        Ok(Replicated::new(elements, self.state.topology()))
    }

    /// One or more, in order of node.
    pub(super) fn pools_for_copies(&self) -> Result<Vec<NodePool>, Error> {
        Ok(self.order(Spread::Copies, || self.near_workers())?.pools)
    }

    fn order(
        &self,
        spread: Spread,
        by_default: impl FnOnce() -> Result<Vec<NodePool>, Error>,
    ) -> Result<Order, Error> {
        if self.threads == 0 {
            return Err(invalid("a buffer cannot be faulted in by 0 threads; give 1 or more"));
        }
        let pools = self.nodes.as_ref().map_or_else(by_default, |nodes| self.pools(nodes))?;
        if pools.is_empty() {
            let usable = self.state.topology().memory_nodes();
            return Err(invalid(format!("a buffer needs a node; choose among [{usable}]")));
        }
        Ok(Order { pools, spread, pages: self.pages, threads: Threads(self.threads) })
    }

    fn pools(&self, nodes: &NodeSet) -> Result<Vec<NodePool>, Error> {
        nodes.iter().map(|node| self.state.pool(node)).collect()
    }

    fn near_workers(&self) -> Result<Vec<NodePool>, Error> {
        let topology = self.state.topology();
        if !topology.nodes_are_known() {
            return self.within_reach(&topology.default_memory_nodes());
        }
        let workers = topology.worker_nodes();
        let nearest = workers.iter().map(|node| topology.nearest_memory(node));
        self.within_reach(&nearest.collect::<Result<_, _>>()?)
    }

    /// Leaves out the nodes that first touch has no CPU for, unless that is all of them.
    fn within_reach(&self, nodes: &NodeSet) -> Result<Vec<NodePool>, Error> {
        let (mut pools, workers) = (self.pools(nodes)?, self.state.topology().worker_nodes());
        let is_reached =
            |pool: &NodePool| pool.policy() != Policy::FirstTouch || workers.contains(pool.node());
        if pools.iter().any(is_reached) {
            pools.retain(is_reached);
        }
        Ok(pools)
    }
}
