//! The settings of a staging pool.

use std::sync::Arc;

use super::registrations::{Registrar, Table};
use super::system::Origin;
use super::{StagingPool, Visitor, memlock};
use crate::config::least_limit;
use crate::registry::{ProcessState, SubPool, SubPoolSettings};
use crate::types::{ByteSize, Error, ErrorKind, NodeId, Policy};

/// The settings of a [`StagingPool`]. The rest come from its node's
/// [`PoolConfig`](crate::PoolConfig).
#[derive(Debug)]
#[must_use]
pub struct StagingBuilder<'a> {
    state: &'a ProcessState,
    node: Result<NodeId, Error>,
    policy: Policy,
    limit: Option<usize>,
    zeroed: bool,
    wipe_on_fork: bool,
}

impl StagingPool {
    /// Begins a pool on the node of a device, named as for [`ProcessState::node_of`].
    pub fn near<'a>(state: &'a ProcessState, device: &str) -> StagingBuilder<'a> {
        StagingBuilder::new(state, state.node_of(device))
    }

    /// Begins a pool on a node.
    pub fn on(state: &ProcessState, node: impl Into<NodeId>) -> StagingBuilder<'_> {
        StagingBuilder::new(state, Ok(node.into()))
    }
}

impl<'a> StagingBuilder<'a> {
    fn new(state: &'a ProcessState, node: Result<NodeId, Error>) -> Self {
        Self { state, node, policy: Policy::Strict, limit: None, zeroed: true, wipe_on_fork: false }
    }

    /// How pages get onto the node. Strict by default, whatever the node's pool has.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// The most bytes that this pool may hold: at least 8 KiB, and at least a page. The node's
    /// limit applies as well.
    pub fn limit(self, bytes: usize) -> Self {
        Self { limit: Some(bytes), ..self }
    }

    /// Whether buffers are filled with zeros, as they are by default. Otherwise they hold arbitrary
    /// bytes, which may be what an earlier buffer of this pool held.
    pub fn zeroed(self, zeroed: bool) -> Self {
        Self { zeroed, ..self }
    }

    /// Whether a forked child finds zeros in the buffers, instead of a copy. The pages are then
    /// neither copied nor shared by a fork. Off by default.
    pub fn wipe_on_fork(self, wipe_on_fork: bool) -> Self {
        Self { wipe_on_fork, ..self }
    }

    /// Makes the pool, and its node's pool if need be. It holds no memory until it is asked.
    pub fn build<V: Visitor>(self, visitor: V) -> Result<StagingPool<V::Token>, Error> {
        let Self { state, node, policy, limit, zeroed, wipe_on_fork } = self;
        let least = least_limit();
        if let Some(limit) = limit.filter(|&limit| limit < least) {
            let (limit, least) = (ByteSize::new(limit), ByteSize::new(least));
            let message =
                format!("a limit of {limit} holds no buffer; give at least {least}, in bytes");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let (table, origin) = (Arc::new(Table::new()), Origin::here());
        let parts = Some((Arc::clone(&table), visitor));
        let visitor = Arc::new(Registrar { parts, origin, wipe_on_fork });
        // Pinning any part of a huge page is charged for all of it.
        let allows_huge_pages = !memlock::is_scarce();
        let settings = SubPoolSettings { policy, limit, allows_huge_pages, visitor };
        Ok(StagingPool::new(SubPool::new(state, node?, settings)?, table, origin, zeroed))
    }
}
