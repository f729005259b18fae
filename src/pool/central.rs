//! The central free lists: a pool's slabs of small blocks, from which thread caches take and to
//! which they return blocks in batches.
//!
//! A bitmap in the pagemap says which blocks are free, so nothing is written into a free
//! block, and blocks go out in address order. Relaxed throughout: the list's lock orders it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::pagemap::{self, Tag, record};
use super::size_class::{Class, PAGE, SMALL_CLASSES, SlabShape};
use super::span::{Span, SpanList};
use super::stash::Stash;
use super::{Pool, misuse, now_millis};
use crate::os::{Lock, Rank, nodes};
use crate::sub_allocator::Source;

const FEWEST_SHARDS: usize = 16;
pub(super) const MOST_SHARDS: usize = 256;
/// A shard keeps this many partial slabs of a class from others, unless the pool cannot grow.
pub(super) const KEPT_SLABS: u32 = 2;

/// One for each of the node's CPUs.
#[inline(never)]
pub(super) fn shards_for(source: &Source) -> usize {
    let cpus = nodes::cpus(source.kernel(), source.node()).map_or(0, |cpus| cpus.iter().count());
    cpus.next_power_of_two().clamp(FEWEST_SHARDS, MOST_SHARDS)
}

/// Threads in different shards share no lock, and seldom a cache line of blocks.
#[repr(align(64))]
pub(super) struct Shard {
    pub(super) lists: [Central; SMALL_CLASSES],
    /// Set under a list's lock, and cleared before each of them is taken to empty the stashes.
    pub(super) may_have_stashes: AtomicBool,
}

/// One shard's free blocks of one class.
pub(super) struct Central {
    pub(super) list: Lock<List>,
    /// These two are written under the lock. Without it, they say whether it is worth taking.
    pub(super) partial_slabs: AtomicU32,
    pub(super) stashed: AtomicU32,
}

pub(super) struct List {
    /// The slabs with both free and taken blocks that this shard's threads started. Full ones are on
    /// no list, and empty ones go straight back to the heap.
    pub(super) partial: SpanList,
    pub(super) stash: Stash,
}

impl Shard {
    pub(super) const fn new() -> Self {
        let lists = [const {
            Central {
                list: Lock::new(Rank::Central, List { partial: SpanList::EMPTY, stash: None }),
                partial_slabs: AtomicU32::new(0),
                stashed: AtomicU32::new(0),
            }
        }; _];
        Self { lists, may_have_stashes: AtomicBool::new(false) }
    }
}

impl Central {
    #[inline]
    fn count_slabs(&self, change: i32) {
        let slabs = self.partial_slabs.load(Relaxed).wrapping_add_signed(change);
        self.partial_slabs.store(slabs, Relaxed);
    }

    /// Fills the front of `blocks`, and returns how many there were.
    #[inline]
    fn take(&self, size: usize, blocks: &mut [usize]) -> usize {
        let mut list = self.list.lock();
        match self.unstash(&list, blocks) {
            0 => take(self, &mut list.partial, size, blocks),
            taken => taken,
        }
    }

    #[inline]
    fn has_more_than(&self, slabs: u32) -> bool {
        self.partial_slabs.load(Relaxed) > slabs || self.stashed.load(Relaxed) > 0
    }
}

/// Fills the front of `blocks` from a list's slabs, and returns how many there were.
fn take(central: &Central, partial: &mut SpanList, size: usize, blocks: &mut [usize]) -> usize {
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
            central.count_slabs(-1);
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
    pub(super) fn central(&self, shard: usize, class: Class) -> &Central {
        &self.shards[shard & (self.shards.len() - 1)].lists[class.index()]
    }

    /// The slab that `block` lies in, and its shard. Neither changes while the block is taken.
    #[inline]
    pub(super) fn slab_of(&self, class: Class, block: usize) -> (usize, usize) {
        if Tag::of(block).unwatched().small_class_in(self.key) != Some(class) {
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
        let central = self.central(shard, class);
        let mut list = central.list.lock();
        list.partial.push_front(slab);
        central.count_slabs(1);
    }

    /// Fills the front of `blocks` from a shard's own list, and returns how many there were.
    pub(super) fn take_from_shard(
        &self,
        shard: usize,
        class: Class,
        blocks: &mut [usize],
    ) -> usize {
        let central = self.central(shard, class);
        if central.has_more_than(0) { central.take(class.size(), blocks) } else { 0 }
    }

    /// As `take_from_shard`, from the first shard that has a stash, or more than `kept` partial slabs.
    pub(super) fn take_from_any_shard(
        &self,
        kept: u32,
        class: Class,
        blocks: &mut [usize],
    ) -> usize {
        let lists = self.shards.iter().map(|shard| &shard.lists[class.index()]);
        let taken =
            lists.filter(|it| it.has_more_than(kept)).map(|it| it.take(class.size(), blocks));
        taken.into_iter().find(|&taken| taken > 0).unwrap_or(0)
    }

    pub(super) fn return_to_slabs(&self, class: Class, mut blocks: &[usize]) {
        let (size, shape) = (class.size(), class.slab_shape());
        let Some(&first) = blocks.first() else { return };
        let mut emptied = SpanList::EMPTY;
        let (mut slab, mut shard) = self.slab_of(class, first);
        let mut central = self.central(shard, class);
        let mut list = central.list.lock();
        loop {
            let returned = mark_free(slab, size, shape, blocks);
            blocks = &blocks[returned..];

            let free_blocks = &record(slab).count;
            let before = free_blocks.load(Relaxed) as usize;
            free_blocks.store((before + returned) as u32, Relaxed);
            debug_assert!(before + returned <= shape.blocks, "a slab has too many free blocks");
            if before == 0 {
                // At the back it has time to gather more frees before it is used again.
                list.partial.push_back(slab);
                central.count_slabs(1);
            }
            if before + returned == shape.blocks {
                list.partial.remove(slab);
                central.count_slabs(-1);
                self.clear_slab(slab, class);
                emptied.push_back(slab);
            }

            let Some(&next) = blocks.first() else { break };
            let locked = shard;
            (slab, shard) = self.slab_of(class, next);
            if shard != locked {
                drop(list);
                central = self.central(shard, class);
                list = central.list.lock();
            }
        }
        drop(list);
        if emptied.first().is_some() {
            let now = now_millis();
            let mut heap = self.heap.lock();
            emptied.iter().for_each(|slab| heap.give_back(slab, 0, now));
            self.note_return(&heap);
        }
    }
}
