//! The public face of a source: regions that a program takes and returns by itself.

use std::fmt;
use std::time::Duration;

use super::{HUGE_PAGE, Source};
use crate::os::Mapping;
use crate::types::{AllocError, Cause, NodeId, Policy, PoolFigures, Refusal, Region};

/// One node's memory, in regions of whole pages: placed under a [`Policy`], held to a limit, and
/// shown to visitors. It is the bottom of every pool.
///
/// Each region costs system calls and a mapping, so this suits a few large ones, such as the arenas
/// of an allocator of your own. For blocks of any size, put a [`Pool`](crate::Pool) on it.
///
/// ```
/// use numapool::{SubAllocator, Topology};
///
/// let node = Topology::detect()?.memory_nodes().iter().next().unwrap();
/// let sub_allocator = SubAllocator::builder(node)
///     .limit(8 << 20)
///     .visitor(|region| Ok(println!("{region:?} is placed")), |_region| {})
///     .build()?;
///
/// let arena = sub_allocator.take(6 << 20)?;
/// assert_eq!((arena.region().node(), sub_allocator.held_bytes()), (node, 6 << 20));
/// assert!(sub_allocator.take(6 << 20).is_err());
/// drop(arena);
/// assert_eq!(sub_allocator.held_bytes(), 0);
/// # Ok::<(), numapool::Error>(())
/// ```
///
/// Each one ever made keeps about 2 KiB of control data for the life of the process.
pub struct SubAllocator(pub(crate) &'static Source);

impl SubAllocator {
    /// A region of at least `bytes`, in whole pages and never empty. Its contents are initialised
    /// but arbitrary. Without room this fails at once.
    pub fn take(&self, bytes: usize) -> Result<OwnedRegion, AllocError> {
        self.try_take(bytes).map_err(|refusal| {
            let (limit, held) = (self.limit_bytes(), self.held_bytes());
            let figures =
                PoolFigures { node: self.node(), limit, live: held, held, largest_free: 0 };
            AllocError::in_pool(refusal, bytes, figures, Duration::ZERO)
        })
    }

    fn try_take(&self, bytes: usize) -> Result<OwnedRegion, Refusal> {
        let (source, page) = (self.0, self.0.kernel().page_size());
        let bytes = bytes.max(1).checked_next_multiple_of(page);
        let bytes = bytes.filter(|&it| it <= source.largest_request()).ok_or(Cause::TooLarge)?;
        let align = if bytes >= HUGE_PAGE { HUGE_PAGE } else { page };
        let mapping = source.adopt(Mapping::aligned(source.kernel(), bytes, align))?;
        source.commit(mapping.pages(), mapping.extent())?;
        Ok(OwnedRegion { source, mapping })
    }

    /// The node that the regions are on.
    pub fn node(&self) -> NodeId {
        self.0.node()
    }

    /// The policy in force: [`Policy::FirstTouch`] where `mbind` is denied, whatever was asked for.
    pub fn policy(&self) -> Policy {
        self.0.policy().unwrap_or(Policy::FirstTouch)
    }

    /// The bytes in the regions that are out.
    pub fn held_bytes(&self) -> usize {
        self.0.budget().charged()
    }

    /// The limit on [`held_bytes`](Self::held_bytes), if there is one.
    pub fn limit_bytes(&self) -> Option<usize> {
        self.0.budget().own_limit()
    }
}

/// The visitors live on until the last region has gone.
impl Drop for SubAllocator {
    fn drop(&mut self) {
        self.0.settings.visitors.into_iter().for_each(super::Visitors::leave);
    }
}

impl fmt::Debug for SubAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SubAllocator")
            .field("node", &self.node())
            .field("policy", &self.policy())
            .field("held_bytes", &self.held_bytes())
            .finish()
    }
}

/// A region from a [`SubAllocator`], which it may outlive. Dropping it runs the free visitors and
/// gives the memory back to the kernel.
pub struct OwnedRegion {
    source: &'static Source,
    mapping: Mapping,
}

impl OwnedRegion {
    /// Its address, node and length. The memory may be read and written until the drop.
    pub fn region(&self) -> Region {
        self.source.region(self.mapping.extent())
    }
}

impl Drop for OwnedRegion {
    fn drop(&mut self) {
        if !self.source.decommit(self.mapping.pages()) {
            // Locked pages on an old kernel, which the unmapping that follows does take.
            self.source.budget().release(self.mapping.extent());
        }
        self.source.budget().queues().wake_first();
    }
}

impl fmt::Debug for OwnedRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedRegion").field(&self.region()).finish()
    }
}
