//! The process-wide map from any address to what the allocator knows of its page.
//!
//! Records live here, outside the memory they describe, so a caller's stray write cannot reach
//! them. Leaves are never unmapped, which makes every look-up safe. Accesses are Relaxed: a record
//! is written under its pool's lock, or read by the thread that was handed the block.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Pool;
use super::marks::ArrayLink;
use super::size_class::{Class, MAX_SLAB_BLOCKS, PAGE};
use super::span::Record;
use crate::os::{
    Access, Advice, Binding, Existing, Extent, Kernel, Linux, StaticRef, process, refusal_from,
};
use crate::sub_allocator::HUGE_PAGE;
use crate::types::{Cause, MIB, Refusal};

/// What `mmap` hands out unless asked for more.
const ADDRESS_BITS: u32 = if cfg!(target_arch = "x86_64") { 47 } else { 48 };
pub(super) const LEAF_SPAN: usize = 512 * MIB;
const LEAF_PAGES: usize = LEAF_SPAN / PAGE;

/// A set bit for each block of a slab that is free.
pub(super) type FreeMap = [AtomicU64; MAX_SLAB_BLOCKS / 64];

/// What [`marks`](super::marks) keeps for a page of a slab.
#[repr(C)]
pub(super) struct Notes {
    pub(super) bytes: ArrayLink,
    pub(super) ids: ArrayLink,
    pub(super) samples: AtomicU32,
}

#[repr(C)]
struct Leaf {
    tags: [AtomicU32; LEAF_PAGES],
    records: [Record; LEAF_PAGES],
    free_maps: [FreeMap; LEAF_PAGES],
    notes: [Notes; LEAF_PAGES],
    /// A bit for every 16 bytes, set where a small block that a caller holds begins.
    #[cfg(feature = "hardened")]
    handed_out: [AtomicU64; LEAF_SPAN / 16 / 64],
    owners: [StaticRef<Pool>; LEAF_SPAN / HUGE_PAGE],
}

/// Whole pages on every kernel.
const LEAF_BYTES: usize = size_of::<Leaf>().next_multiple_of(64 << 10);

static LEAVES: [StaticRef<Leaf>; (1 << ADDRESS_BITS) / LEAF_SPAN] =
    [const { StaticRef::empty() }; _];

/// Names a pool. Its low bits are zero, to make room for a class in a [`Tag`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(pub(super) u32);

const CLASS_BITS: u32 = 6;
const DIVERTED: u32 = 1 << 31;
/// In a tag, with at least one [`Watch`]: so no key matches it, not even a diverted one.
const WATCHED: u32 = 1 << 31;
const WATCH_BITS: u32 = WATCHED | Watch::Charged as u32 | Watch::Sampled as u32;
const NO_CLASS: u32 = (1 << CLASS_BITS) - 1;

/// Why the frees of a page's blocks need a closer look.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum Watch {
    /// A block there may be charged to an account.
    Charged = 1 << 30,
    Sampled = 1 << 29,
}

impl Key {
    /// No pool's, and no match for the zero tag of a foreign page either.
    pub(super) const NONE: Self = Self(1 << CLASS_BITS);

    pub(super) fn next() -> Option<Self> {
        static LAST: AtomicU32 = AtomicU32::new(Key::NONE.0);
        let step = |last: u32| Some(last + (1 << CLASS_BITS)).filter(|&key| key & WATCH_BITS == 0);
        LAST.try_update(Relaxed, Relaxed, step).ok().and_then(step).map(Self)
    }

    /// For a handle that packs the key with something else.
    pub(crate) fn to_bits(self) -> u32 {
        self.0
    }

    /// # Safety
    ///
    /// `bits` must come from [`to_bits`](Self::to_bits) on a pool's key.
    #[inline(always)]
    pub(crate) unsafe fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// On a cache's lock, turns the fast paths away, and lets only the slow ones in.
    pub(super) fn diverted(self) -> Self {
        Self(self.0 | DIVERTED)
    }

    #[inline]
    pub(super) fn undiverted(self) -> Self {
        Self(self.0 & !DIVERTED)
    }

    /// Neither `NONE` nor diverted.
    #[inline(always)]
    pub(super) fn admits_fast_path(self) -> bool {
        self.0.cast_signed() > Self::NONE.0.cast_signed()
    }

    #[inline(always)]
    pub(super) fn serial(self) -> usize {
        (self.0 >> CLASS_BITS) as usize
    }
}

/// All that a free needs, in one load: the pool and the class. Set on every page of a slab and on
/// the first page of a larger block, and zero everywhere else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Tag(u32);

impl Tag {
    pub(super) const NONE: Self = Self(0);

    pub(super) fn new(key: Key, class: Option<Class>) -> Self {
        Self(key.0 | class.map_or(NO_CLASS, |class| class.index() as u32))
    }

    #[inline(always)]
    pub(crate) fn of(address: usize) -> Self {
        leaf(address).map_or(Self::NONE, |leaf| Self(leaf.tags[page_index(address)].load(Relaxed)))
    }

    /// For the fast path, which is given only live blocks, so it may ignore the address's top bits.
    #[inline(always)]
    pub(super) fn of_block(address: usize) -> Option<Self> {
        let leaf = LEAVES[address / LEAF_SPAN % LEAVES.len()].get()?;
        Some(Self(leaf.tags[page_index(address)].load(Relaxed)))
    }

    pub(super) fn put_on(self, page: usize) {
        our_leaf(page).tags[page_index(page)].store(self.0, Relaxed);
    }

    #[inline(always)]
    pub(super) fn is_watched(self) -> bool {
        self.0 & WATCHED != 0
    }

    /// Neither `NONE` nor watched.
    #[inline(always)]
    pub(super) fn is_plain(self) -> bool {
        self.0.cast_signed() > 0
    }

    #[inline(always)]
    pub(super) fn has(self, watch: Watch) -> bool {
        self.0 & watch as u32 != 0
    }

    #[inline]
    pub(super) fn with(self, watch: Watch, is_on: bool) -> Self {
        let bits =
            (if is_on { self.0 | watch as u32 } else { self.0 & !(watch as u32) }) & !WATCHED;
        Self(if bits & WATCH_BITS == 0 { bits } else { bits | WATCHED })
    }

    #[inline(always)]
    pub(super) fn unwatched(self) -> Self {
        Self(self.0 & !WATCH_BITS)
    }

    /// As [`small_class_in`](Self::small_class_in), for a page that is watched only for charges.
    #[inline(always)]
    pub(super) fn charged_class_in(self, key: Key) -> Option<Class> {
        Class::small_from_index(self.0 ^ key.0 ^ (WATCHED | Watch::Charged as u32))
    }

    /// For a span that has been resized.
    pub(super) fn with_class(self, class: Option<Class>) -> Self {
        Self::new(Key(self.0 & !NO_CLASS), class)
    }

    /// The class, if this is a slab whose page is not watched.
    #[inline(always)]
    pub(super) fn plain_small_class(self) -> Option<Class> {
        Class::small_from_index(self.0 & (NO_CLASS | WATCHED))
    }

    /// Only for choosing a thread's slot, since its class is still in it.
    #[inline(always)]
    pub(super) fn as_key(self) -> Key {
        Key(self.0)
    }

    #[inline]
    pub(super) fn class(self) -> Option<Class> {
        Class::from_index(self.0 & NO_CLASS)
    }

    /// The class, if this is a slab of the pool that `key` names: two checks in one comparison.
    #[inline(always)]
    pub(super) fn small_class_in(self, key: Key) -> Option<Class> {
        Class::small_from_index(self.0 ^ key.0)
    }
}

#[inline(always)]
fn leaf(address: usize) -> Option<&'static Leaf> {
    LEAVES.get(address / LEAF_SPAN)?.get()
}

#[inline]
fn our_leaf(address: usize) -> &'static Leaf {
    #[cold]
    fn unmapped(address: usize) -> ! {
        process::die(format_args!("heap corruption: {address:#x} belongs to no pool"))
    }
    leaf(address).unwrap_or_else(|| unmapped(address))
}

#[inline(always)]
fn page_index(address: usize) -> usize {
    address / PAGE % LEAF_PAGES
}

#[inline]
pub(super) fn record(address: usize) -> &'static Record {
    &our_leaf(address).records[page_index(address)]
}

#[inline]
pub(super) fn notes(address: usize) -> &'static Notes {
    &our_leaf(address).notes[page_index(address)]
}

/// As [`Tag::of_block`].
#[inline(always)]
pub(super) fn notes_of_block(address: usize) -> Option<&'static Notes> {
    Some(&LEAVES[address / LEAF_SPAN % LEAVES.len()].get()?.notes[page_index(address)])
}

#[inline]
pub(super) fn free_map(slab: usize) -> &'static FreeMap {
    &our_leaf(slab).free_maps[page_index(slab)]
}

/// The word and the bit that say whether a caller holds a small block at `address`.
#[cfg(feature = "hardened")]
pub(super) fn handed_out_bit(address: usize) -> (&'static AtomicU64, u64) {
    let granule = address % LEAF_SPAN / 16;
    (&our_leaf(address).handed_out[granule / 64], 1 << (granule % 64))
}

/// The pool that has reserved `address`.
#[inline]
pub(crate) fn owner(address: usize) -> Option<&'static Pool> {
    leaf(address)?.owners[address % LEAF_SPAN / HUGE_PAGE].get()
}

/// `None` must come before the address space is unmapped, after which anyone may get it.
pub(super) fn set_owner(reservation: Extent, pool: Option<&'static Pool>) {
    for piece in reservation.pieces(LEAF_SPAN) {
        let owners = &our_leaf(piece.start).owners[piece.start % LEAF_SPAN / HUGE_PAGE..];
        owners[..piece.len / HUGE_PAGE].iter().for_each(|owner| owner.set(pool));
    }
}

fn extent_of(leaf: &Leaf) -> Extent {
    Extent { start: std::ptr::from_ref(leaf).addr(), len: LEAF_BYTES }
}

/// Makes room for the records of a new reservation, on `pool`'s node, and names its owner.
pub(super) fn claim(reservation: Extent, pool: &'static Pool) -> Result<(), Refusal> {
    for piece in reservation.pieces(LEAF_SPAN) {
        let slot = LEAVES.get(piece.start / LEAF_SPAN).ok_or(Cause::AddressSpace)?;
        let is_new = slot.get().is_none() && add_leaf(slot, pool.source.kernel())?;
        let leaf = our_leaf(piece.start);
        if (is_new || piece.len == LEAF_SPAN) && pool.source.policy().is_some() {
            // Records work from any node, so a denied binding only costs speed.
            let _ = Linux.bind(extent_of(leaf), Binding::Prefer(pool.node()), Existing::Ignore);
        }
    }
    set_owner(reservation, Some(pool));
    Ok(())
}

/// Returns `false` if another thread was first.
fn add_leaf(slot: &StaticRef<Leaf>, kernel: &dyn Kernel) -> Result<bool, Refusal> {
    let memory = kernel.map(LEAF_BYTES, Access::ReadWrite).map_err(refusal_from)?;
    // SAFETY: the mapping is ours, and zeros are a valid leaf, which holds only atomics. It is
    // either published and kept for good, or unmapped with no reference left to it.
    unsafe {
        let _ = Linux.advise(memory, Advice::NoHugePages);
        let published = slot.fill(&*memory.as_ptr().cast::<Leaf>());
        if !published {
            let _ = Linux.unmap(memory);
        }
        Ok(published)
    }
}

/// Gives back the memory of the tags and other records of `pages`, which then read as zero.
///
/// The caller must have the pages to itself, and need none of those records.
pub(super) fn forget(pages: Extent) {
    let tables = [
        (offset_of!(Leaf, tags), size_of::<Tag>()),
        (offset_of!(Leaf, records), size_of::<Record>()),
        (offset_of!(Leaf, free_maps), size_of::<FreeMap>()),
        (offset_of!(Leaf, notes), size_of::<Notes>()),
    ];
    for piece in pages.pieces(LEAF_SPAN) {
        let base = extent_of(our_leaf(piece.start)).start;
        for (offset, entry_bytes) in tables {
            let start = base + offset + page_index(piece.start) * entry_bytes;
            let entries = Extent { start, len: piece.len / PAGE * entry_bytes };
            let whole_pages = entries.shrunk_to(Linux.page_size());
            if whole_pages.len > 0 {
                // SAFETY: these are atomics inside the leaf, so this only stores zeros to them.
                let _ = unsafe { Linux.discard(whole_pages) };
            }
        }
    }
}
