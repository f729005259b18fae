//! What visitors and callbacks are told.

use super::NodeId;

/// A range of memory that a pool has placed on its node, as visitors see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub(crate) address: usize,
    pub(crate) node: NodeId,
    pub(crate) bytes: usize,
}

impl Region {
    /// The first byte, aligned to a page.
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// The node that the region is on.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// The length, a whole number of pages.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// Which watermark a node crossed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PressureLevel {
    /// Live bytes reached the high watermark, or a request is about to wait, spill or fail.
    High,
    /// Live bytes fell back to the low watermark.
    Low,
}

/// A crossing of a watermark, as pressure callbacks see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pressure {
    pub(crate) node: NodeId,
    pub(crate) level: PressureLevel,
    pub(crate) live_bytes: usize,
    pub(crate) excess_bytes: usize,
}

impl Pressure {
    /// The node under pressure.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// Which watermark was crossed.
    pub fn level(&self) -> PressureLevel {
        self.level
    }

    /// The node's live bytes.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    /// How much to free: what lies above the low watermark, or a refused request if that is more.
    pub fn excess_bytes(&self) -> usize {
        self.excess_bytes
    }
}
