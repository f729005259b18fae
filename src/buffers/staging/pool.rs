//! The handle through which users get staged buffers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::StagedBuffer;
use super::registrations::Table;
use super::system::Origin;
use crate::registry::{StagedBlock, SubPool};
use crate::types::{AllocError, Cause, NodeId, Policy};

/// Buffers in registered regions on one node. `T` is the token of its
/// [`Visitor`](super::Visitor).
///
/// It counts in the limit, figures and watermarks of its node's [`NodePool`](crate::NodePool), and
/// never spills to another node. Clones share the pool. Dropping the last, or the `ProcessState`,
/// closes it: idle regions go at once, and each of the rest with its last buffer.
///
/// Each pool ever made keeps about 30 KiB of control data for the life of the process.
pub struct StagingPool<T = ()>(Arc<Shared<T>>);

struct Shared<T> {
    sub_pool: SubPool,
    table: Arc<Table<T>>,
    origin: Origin,
    zeroed: bool,
}

impl<T> StagingPool<T> {
    pub(super) fn new(
        sub_pool: SubPool,
        table: Arc<Table<T>>,
        origin: Origin,
        zeroed: bool,
    ) -> Self {
        Self(Arc::new(Shared { sub_pool, table, origin, zeroed }))
    }

    /// A buffer of `len` bytes, for which the pool grows if it must. Fails at once without room.
    pub fn try_acquire(&self, len: usize) -> Result<StagedBuffer<T>, AllocError> {
        self.acquire(len, Duration::ZERO)
    }

    /// As [`try_acquire`](Self::try_acquire), but sleeps until there is room, for at most
    /// `patience`. `Duration::MAX` means for ever.
    pub fn acquire(&self, len: usize, patience: Duration) -> Result<StagedBuffer<T>, AllocError> {
        Ok(self.stage(self.sub_pool_for(len)?.allocate(len, patience)?))
    }

    /// As [`acquire`](Self::acquire), but a wait suspends the task instead of the thread.
    ///
    /// The future needs no particular runtime, and dropping it cancels the wait and loses nothing.
    /// Growth and zeroing run inside a poll, so [`reserve`](Self::reserve) ahead for large buffers.
    pub async fn acquire_async(
        &self,
        len: usize,
        patience: Duration,
    ) -> Result<StagedBuffer<T>, AllocError> {
        Ok(self.stage(self.sub_pool_for(len)?.allocate_async(len, patience).await?))
    }

    /// Places and registers now what `buffers` more buffers of `len` bytes need. If it does not all
    /// fit, this fails at once, and [trims](Self::trim) the pool if it had grown.
    ///
    /// Like any idle region, these stay until a trim, or until another request needs the room.
    pub fn reserve(&self, buffers: usize, len: usize) -> Result<(), AllocError> {
        self.sub_pool_for(len)?.reserve(buffers, len)
    }

    /// Unregisters and gives back the regions that have no buffer, and returns how many bytes.
    pub fn trim(&self) -> usize {
        self.0.sub_pool.pool().trim()
    }

    /// The node that the buffers are on.
    pub fn node(&self) -> NodeId {
        self.0.sub_pool.pool().node()
    }

    /// The policy in force: [`Policy::FirstTouch`] where `mbind` is denied, whatever was asked for.
    pub fn policy(&self) -> Policy {
        self.0.sub_pool.pool().source().policy().unwrap_or(Policy::FirstTouch)
    }

    /// The bytes in this pool's regions, which are part of its node's held bytes.
    pub fn held_bytes(&self) -> usize {
        self.0.sub_pool.pool().budget().charged()
    }

    /// A child's copy of a region is not the memory that its token stands for.
    fn sub_pool_for(&self, len: usize) -> Result<&SubPool, AllocError> {
        match self.0.origin.is_this_process() {
            true => Ok(&self.0.sub_pool),
            false => Err(self.0.sub_pool.refuse(Cause::Forked, len)),
        }
    }

    fn stage(&self, mut block: StagedBlock) -> StagedBuffer<T> {
        if self.0.zeroed {
            block.bytes_mut().fill(0);
        }
        let registration = self.0.table.find(block.bytes().as_ptr().addr());
        StagedBuffer::new(block, registration)
    }
}

impl<T> Clone for StagingPool<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for StagingPool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StagingPool")
            .field("node", &self.node())
            .field("policy", &self.policy())
            .field("held_bytes", &self.held_bytes())
            .finish()
    }
}
