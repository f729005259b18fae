//! A block that notices when anyone else writes to it, and is freed on drop.

use std::alloc::Layout;
use std::ptr::NonNull;

use crate::pool::LiveBlock;
use crate::registry::NodePool;
use crate::types::{AllocError, Allocator, NodeId};

#[derive(Debug)]
pub(crate) struct Stamped {
    pool: NodePool,
    block: NonNull<[u8]>,
    layout: Layout,
    stamp: u8,
}

// SAFETY: the value owns its block, which any thread may use and free.
unsafe impl Send for Stamped {}

/// The first bytes and one in every page, which any overlapping block would share.
fn samples(bytes: usize) -> impl Iterator<Item = usize> {
    (0..bytes.min(16)).chain((0..bytes).step_by(4096))
}

impl Stamped {
    pub(crate) fn new(pool: NodePool, size: usize) -> Result<Self, AllocError> {
        Self::with_layout(pool, Layout::from_size_align(size, 1).unwrap(), false)
    }

    pub(crate) fn with_layout(
        pool: NodePool,
        layout: Layout,
        zeroed: bool,
    ) -> Result<Self, AllocError> {
        let block = if zeroed { pool.allocate_zeroed(layout) } else { pool.allocate(layout) }?;
        let new = Self { pool, block, layout, stamp: 0 };
        if zeroed {
            new.check_first(layout.size());
        }
        Ok(new.stamped())
    }

    pub(crate) async fn new_async(pool: NodePool, size: usize) -> Result<Self, AllocError> {
        let layout = Layout::from_size_align(size, 1).unwrap();
        let block = pool.allocate_async(layout).await?;
        Ok(Self { pool, block, layout, stamp: 0 }.stamped())
    }

    fn stamped(mut self) -> Self {
        self.restamp();
        self
    }

    fn restamp(&mut self) {
        assert!(self.granted() >= self.layout.size().max(1), "{self:x?} is too short");
        assert!(self.address().is_multiple_of(self.layout.align()), "{self:x?} is misaligned");
        // Never 0 or 1, which fresh pages hold.
        self.stamp = ((self.address() / 16 + self.layout.size()) % 251) as u8 + 2;
        for offset in samples(self.granted()).chain([self.granted() - 1]) {
            // SAFETY: inside the block, which is ours.
            unsafe { self.block.cast::<u8>().add(offset).write(self.stamp) };
        }
    }

    fn check_first(&self, bytes: usize) {
        for offset in samples(bytes) {
            // SAFETY: inside the block, at an offset that was stamped or zeroed.
            let found = unsafe { self.block.cast::<u8>().add(offset).read() };
            assert_eq!(found, self.stamp, "byte {offset} of {self:x?}");
        }
    }

    pub(crate) fn check(&self) {
        self.check_first(self.granted());
    }

    pub(crate) fn resize(&mut self, size: usize) -> Result<(), AllocError> {
        let (old, new) = (self.layout, Layout::from_size_align(size, self.layout.align()).unwrap());
        // SAFETY: the block is live with the old layout, and is replaced on success.
        self.block = unsafe { self.pool.reallocate(self.block.cast(), old, new) }?;
        self.layout = new;
        self.check_first(old.size().min(size));
        self.restamp();
        Ok(())
    }

    /// As [`resize`](Self::resize), and to `pool` if the block moves.
    pub(crate) fn resize_in(&mut self, pool: NodePool, size: usize) -> Result<(), AllocError> {
        self.pool = pool;
        self.resize(size)
    }

    pub(crate) fn address(&self) -> usize {
        self.block.addr().get()
    }

    pub(crate) fn granted(&self) -> usize {
        self.block.len()
    }

    /// The node of the pool that it really came from.
    pub(crate) fn node(&self) -> NodeId {
        // SAFETY: the block is live, and is only looked at.
        unsafe { LiveBlock::at(self.address()) }.pool().node()
    }
}

impl Drop for Stamped {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.check();
            // SAFETY: the block is live with this layout, and is not used again.
            let freed = unsafe { self.pool.deallocate(self.block.cast(), self.layout) };
            assert_eq!(freed, self.granted());
        }
    }
}
