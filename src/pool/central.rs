//! The central free lists: a pool's slabs of small blocks, from which thread caches take and to
//! which they return blocks in batches.
//!
//! A bitmap in the pagemap says which blocks are free, so nothing is written into a free
//! block, and blocks go out in address order. Relaxed throughout: the list's lock orders it.

use std::sync::atomic::Ordering::Relaxed;

use super::pagemap::{self, Tag, record};
use super::size_class::{Class, PAGE, SMALL_CLASSES, SlabShape};
use super::span::{Span, SpanList};
use super::{Pool, misuse, now_millis};
use crate::os::{Lock, Rank};

/// Threads in different shards share no lock, and seldom a cache line of blocks.
pub(super) const SHARDS: usize = 16;
/// A shard keeps this many partial slabs of a class from others, unless the pool cannot grow.
pub(super) const KEPT_SLABS: usize = 2;

/// For each class, the slabs with both free and taken blocks that this shard's threads started.
/// Full ones are on no list, and empty ones go straight back to the heap.
#[repr(align(64))]
pub(super) struct Shard(pub(super) [Lock<SpanList>; SMALL_CLASSES]);

impl Shard {
    pub(super) const fn new() -> Self {
        Self([const { Lock::new(Rank::Central, SpanList::EMPTY) }; _])
    }
}

/// Fills the front of `blocks` from a list's slabs, and returns how many there were.
fn take(partial: &mut SpanList, size: usize, blocks: &mut [usize]) -> usize {
    let mut taken = 0;
    while taken < blocks.len()
        && let Some(slab) = partial.first()
    {
        let free_blocks = &record(slab).count;
        let available = free_blocks.load(Relaxed) as usize;
        let batch = available.min(blocks.len() - taken);
        let mut words = pagemap::free_map(slab).iter().zip((slab..).step_by(64 * size));
        let mut slots = &mut blocks[taken..taken + batch];
        while !slots.is_empty() {
            let Some((word, base)) = words.next() else { misuse::corrupt_slab(slab) };
            let mut free = word.load(Relaxed);
            while free != 0
                && let Some(slot) = slots.split_off_first_mut()
            {
                *slot = base + free.trailing_zeros() as usize * size;
                free &= free - 1;
            }
            word.store(free, Relaxed);
        }
        taken += batch;
        free_blocks.store((available - batch) as u32, Relaxed);
        if batch == available {
            partial.remove(slab);
        }
    }
    taken
}

/// Marks the leading `blocks` that lie in `slab` as free, and returns how many they are.
/// Neighbours tend to be freed together, so they share the look-ups and the store of each word.
#[inline]
fn mark_free(slab: usize, size: usize, shape: &SlabShape, blocks: &[usize]) -> usize {
    let free_map = pagemap::free_map(slab);
    let (bytes, reciprocal) = (shape.blocks * size, shape.reciprocal);
    let (mut at, mut word) = (0, free_map[0].load(Relaxed));
    let mut returned = 0;
    for &block in blocks {
        let offset = block.wrapping_sub(slab);
        if offset >= bytes {
            break;
        }
        let index = (offset * reciprocal) >> 32;
        if index / 64 % free_map.len() != at {
            free_map[at].store(word, Relaxed);
            at = index / 64 % free_map.len();
            word = free_map[at].load(Relaxed);
        }
        let with_block = word | 1 << (index % 64);
        if with_block == word || index * size != offset {
            misuse::not_a_live_block(block);
        }
        word = with_block;
        returned += 1;
    }
    if returned == 0 {
        misuse::not_a_live_block(blocks[0]);
    }
    free_map[at].store(word, Relaxed);
    returned
}

impl Pool {
    #[inline]
    fn partial_slabs(&self, shard: usize, class: Class) -> &Lock<SpanList> {
        &self.shards[shard % SHARDS].0[class.index()]
    }

    /// The slab that `block` lies in, and its shard. Neither changes while the block is taken.
    #[inline]
    fn slab_of(&self, class: Class, block: usize) -> (usize, usize) {
        if Tag::of(block).small_class_in(self.key) != Some(class) {
            misuse::not_a_live_block(block);
        }
        let slab = (block / PAGE - usize::from(record(block).pages_into_slab.load(Relaxed))) * PAGE;
        (slab, record(slab).stamp.load(Relaxed) as usize)
    }

    /// Makes a slab of the taken span at `slab`. Its first block is the caller's.
    pub(super) fn start_slab(&self, shard: usize, class: Class, slab: usize) {
        let shape = class.slab_shape();
        debug_assert_eq!(Span::len_at(slab), shape.bytes);
        for (index, page) in (slab..slab + shape.bytes).step_by(PAGE).enumerate() {
            record(page).pages_into_slab.store(index as u8, Relaxed);
            Tag::new(self.key, Some(class)).put_on(page);
        }
        for (index, word) in pagemap::free_map(slab).iter().enumerate() {
            let blocks = shape.blocks.saturating_sub(index * 64).min(64) as u32;
            let free = u64::MAX.unbounded_shr(64 - blocks);
            word.store(if index == 0 { free & !1 } else { free }, Relaxed);
        }
        record(slab).count.store(shape.blocks as u32 - 1, Relaxed);
        record(slab).stamp.store(shard as u32, Relaxed);
        self.partial_slabs(shard, class).lock().push_front(slab);
    }

    /// Fills the front of `blocks` from a shard's own slabs, and returns how many there were.
    pub(super) fn take_from_shard(
        &self,
        shard: usize,
        class: Class,
        blocks: &mut [usize],
    ) -> usize {
        take(&mut self.partial_slabs(shard, class).lock(), class.size(), blocks)
    }

    /// As `take_from_shard`, from the first shard that has more than `kept` partial slabs.
    pub(super) fn take_from_any_shard(
        &self,
        kept: usize,
        class: Class,
        blocks: &mut [usize],
    ) -> usize {
        let from_shard = |shard| {
            let mut partial = self.partial_slabs(shard, class).lock();
            partial.iter().nth(kept).map(|_| take(&mut partial, class.size(), blocks))
        };
        (0..SHARDS).find_map(from_shard).unwrap_or(0)
    }

    pub(super) fn return_to_slabs(&self, class: Class, mut blocks: &[usize]) {
        let (size, shape) = (class.size(), class.slab_shape());
        let Some(&first) = blocks.first() else { return };
        let mut emptied = SpanList::EMPTY;
        let (mut slab, mut shard) = self.slab_of(class, first);
        let mut partial = self.partial_slabs(shard, class).lock();
        loop {
            let returned = mark_free(slab, size, shape, blocks);
            blocks = &blocks[returned..];

            let free_blocks = &record(slab).count;
            let before = free_blocks.load(Relaxed) as usize;
            free_blocks.store((before + returned) as u32, Relaxed);
            debug_assert!(before + returned <= shape.blocks, "a slab has too many free blocks");
            if before == 0 {
                // At the back it has time to gather more frees before it is used again.
                partial.push_back(slab);
            }
            if before + returned == shape.blocks {
                partial.remove(slab);
                (slab..slab + shape.bytes).step_by(PAGE).for_each(|page| Tag::NONE.put_on(page));
                emptied.push_back(slab);
            }

            let Some(&next) = blocks.first() else { break };
            let locked = shard;
            (slab, shard) = self.slab_of(class, next);
            if shard != locked {
                drop(partial);
                partial = self.partial_slabs(shard, class).lock();
            }
        }
        drop(partial);
        if emptied.first().is_some() {
            let now = now_millis();
            let mut heap = self.heap.lock();
            emptied.iter().for_each(|slab| heap.give_back(slab, 0, now));
        }
    }
}
