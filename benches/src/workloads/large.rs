//! Large blocks whose pages are really used.

use super::{KIB, MIB, time_per};
use crate::heap::{Block, Heap};
use crate::random::Random;

fn replace_and_write<H: Heap>(
    heap: H,
    sizes: (u32, u32),
    operations: usize,
    make: fn(H, u32) -> Block,
) -> f64 {
    const LIVE: usize = 32;
    let make = |heap, size| {
        let mut block = make(heap, size);
        block.write_pages(0);
        block
    };
    let mut random = Random::new(0);
    let mut blocks: Vec<_> = (0..LIVE).map(|_| make(heap, random.size(sizes))).collect();
    let mut replace = |count| {
        let steps = random.steps(count, LIVE, sizes);
        time_per(count, || {
            for step in steps {
                blocks[step.slot as usize].renew(heap, |heap| make(heap, step.size));
            }
        })
    };
    replace(4 * LIVE);
    replace(operations)
}

pub(super) fn written(heap: impl Heap) -> f64 {
    replace_and_write(heap, (256 * KIB, 64 * MIB), 600, Block::new)
}

pub(super) fn zeroed(heap: impl Heap) -> f64 {
    replace_and_write(heap, (64 * KIB, 16 * MIB), 1500, Block::zeroed)
}

/// An operation is one step of growth, or the start of a new vector.
pub(super) fn vectors(heap: impl Heap) -> f64 {
    const VECTORS: usize = 64;
    const FIRST_SIZE: u32 = 64;
    let mut random = Random::new(0);
    let steps = random.steps(50_000, VECTORS, (KIB, 16 * MIB));
    let mut vectors: Vec<_> =
        steps[..VECTORS].iter().map(|step| (Block::new(heap, FIRST_SIZE), step.size)).collect();
    time_per(steps.len(), || {
        for step in &steps {
            let (block, final_size) = &mut vectors[step.slot as usize];
            let size = block.size();
            if size < *final_size as usize {
                block.resize(heap, (size as u32 * 3 / 2).min(*final_size));
                block.write_pages(size);
            } else {
                block.renew(heap, |heap| Block::new(heap, FIRST_SIZE));
                *final_size = step.size;
            }
        }
    })
}

pub(super) fn tensors(heap: impl Heap) -> f64 {
    const LIVE: usize = 20;
    const OPERATIONS: usize = 600;
    let mut random = Random::new(0);
    let mut blocks: Vec<_> = (0..LIVE).map(|_| Block::new(heap, 1)).collect();
    time_per(OPERATIONS, || {
        for _ in 0..OPERATIONS {
            let size = random.even_size((5 * MIB, 25 * MIB));
            let block = &mut blocks[random.below(LIVE)];
            block.renew(heap, |heap| Block::new(heap, size));
            block.fill_with_zeros();
        }
    })
}

/// An operation is one step of growth, whose pages are then written.
pub(super) fn appending(heap: impl Heap) -> f64 {
    const STEPS: u32 = 512;
    let mut buffers = [(); 2].map(|()| Block::new(heap, 1));
    time_per(2 * STEPS as usize, || {
        for step in 1..=STEPS {
            for buffer in &mut buffers {
                let size = buffer.size();
                buffer.resize(heap, step * MIB);
                buffer.write_pages(size);
            }
        }
    })
}
