//! A raw block, so that a test chooses who writes it first, and pays for one write a page.

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::NonNull;

use numa_tests::pages::Census;
use numa_tests::{MIB, sys};
use numapool::{AllocError, Allocator, NodePool, PoolConfig, ProcessState, WhenFull};

/// Sizes from the smallest class to several huge pages, with how many blocks of each.
const MIXTURE: [(usize, usize); 8] = [
    (1, 2000),
    (48, 2000),
    (1000, 500),
    (5000, 100),
    (40_000, 20),
    (300_000, 4),
    (MIB, 2),
    (5 * MIB + 1, 1),
];

#[derive(Debug)]
pub struct Block {
    pool: NodePool,
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block has one owner, and any thread may use or free a pool's memory.
unsafe impl Send for Block {}

impl Block {
    pub fn unwritten(pool: NodePool, bytes: usize) -> Result<Self, AllocError> {
        let layout = Layout::array::<u8>(bytes).unwrap();
        Ok(Self { pool, start: pool.allocate(layout)?.cast(), layout })
    }

    pub fn written(pool: NodePool, bytes: usize) -> Result<Self, AllocError> {
        let mut block = Self::unwritten(pool, bytes)?;
        block.write();
        Ok(block)
    }

    /// Writes to every page.
    pub fn write(&mut self) {
        let bytes = self.layout.size();
        for offset in (0..bytes).step_by(sys::page_size()).chain(bytes.checked_sub(1)) {
            // SAFETY: the offset is inside the block, which is live and ours.
            unsafe { self.start.add(offset).write_volatile(0xA5) };
        }
    }

    pub fn resize(&mut self, bytes: usize) {
        let layout = Layout::array::<u8>(bytes).unwrap();
        // SAFETY: the block is live in this pool with this layout.
        let moved = unsafe { self.pool.reallocate(self.start, self.layout, layout) };
        (self.start, self.layout) = (moved.unwrap().cast(), layout);
    }

    pub fn range(&self) -> Range<usize> {
        let start = self.start.addr().get();
        start..start + self.layout.size()
    }

    pub fn census(&self) -> Census {
        Census::of([self.range()])
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block is live in this pool with this layout, and is not used again.
        unsafe { self.pool.deallocate(self.start, self.layout) };
    }
}

/// About 10 MiB in blocks of every kind.
pub fn unwritten_mixture(pool: NodePool) -> Vec<Block> {
    let sizes = MIXTURE.iter().flat_map(|&(bytes, count)| std::iter::repeat_n(bytes, count));
    sizes.map(|bytes| Block::unwritten(pool, bytes).unwrap()).collect()
}

pub fn mixture(pool: NodePool) -> Vec<Block> {
    let mut blocks = unwritten_mixture(pool);
    blocks.iter_mut().for_each(Block::write);
    blocks
}

pub fn census(blocks: &[Block]) -> Census {
    Census::of(blocks.iter().map(Block::range))
}

/// Allocates pieces until one is refused. Fails the test if `most` bytes are granted.
#[track_caller]
pub fn until_refused(pool: NodePool, piece: usize, most: usize) -> (Vec<Block>, AllocError) {
    let mut blocks = Vec::new();
    while blocks.len() * piece < most {
        match Block::written(pool, piece) {
            Ok(block) => blocks.push(block),
            Err(error) => return (blocks, error),
        }
    }
    panic!("all {most} bytes were granted");
}

/// The default settings, but for the wait before a refusal.
pub fn impatient_state() -> ProcessState {
    ProcessState::with_config(PoolConfig::new().when_full(WhenFull::Fail)).unwrap()
}
