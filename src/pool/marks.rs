//! What is noted of single blocks, outside them: the account that each is charged to, and which are
//! sampled. A page with any such note has a *watched* tag, which the fast path's free declines.
//!
//! A slab gets an array with a byte for each block when its first block is charged. The byte is zero for
//! no account, or the account's id, or says to look in a second array, of whole ids. Both go back with the
//! slab. A span has its id in the pagemap.
//!
//! A block's entries are Relaxed, since only its holder uses them.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

use super::pagemap::{self, Tag, Watch, record};
use super::size_class::{Class, PAGE};
use super::{LiveBlock, Pool};
use crate::os::{Extent, LeafLock, MAX_NODES, metadata};
use crate::types::{KIB, Refusal};

/// Stands for every id from this one up.
const WIDE: u8 = u8::MAX;
/// A cache line, so that two threads' slabs share none.
const SMALLEST_ARRAY: usize = 64;
const SIZES: usize = 6;
const CHUNK: usize = 64 * KIB;

#[inline(always)]
pub(super) fn is_wide(id: u32) -> bool {
    id >= WIDE.into()
}

/// The byte that stands for an account.
#[inline(always)]
pub(super) fn mark_of(id: u32) -> u8 {
    id.min(WIDE.into()) as u8
}

/// Leads from a page of a slab to the slab's array: above six bits of shift, the address from which
/// `block >> shift` counts. Zero if it has none.
#[repr(transparent)]
pub(super) struct ArrayLink(AtomicUsize);

impl ArrayLink {
    /// Acquire pairs with the Release in `attach`, which comes after the array is cleared and the
    /// tags are changed.
    ///
    /// # Safety
    ///
    /// `block` must be a taken block of a slab, this link must be of its page, and `T` the type of the
    /// array's entries. The result must not be used once the block is back in its slab.
    #[inline(always)]
    unsafe fn entry<T>(&self, block: usize) -> Option<&'static T> {
        let link = self.0.load(Acquire);
        let index = block.wrapping_shr(link as u32);
        let address = ((link as isize >> 6) as usize).wrapping_add(index * size_of::<T>());
        // SAFETY: the array has an entry for each block, and stays while the slab has a taken one.
        (link != 0).then(|| unsafe {
            std::hint::assert_unchecked(address != 0);
            &*ptr::with_exposed_provenance(address)
        })
    }
}

/// The array of one slab.
#[derive(Clone, Copy)]
struct Shape {
    slab: Extent,
    shift: u32,
    entry_bytes: usize,
}

impl Shape {
    fn new(slab: usize, class: Class, entry_bytes: usize) -> Self {
        let slab = Extent { start: slab, len: class.slab_shape().bytes };
        // Blocks are at least `1 << shift` apart, so each has its own entry.
        Self { slab, shift: class.size().min(PAGE).ilog2(), entry_bytes }
    }

    fn bytes(self) -> usize {
        ((self.slab.len >> self.shift) * self.entry_bytes).next_power_of_two().max(SMALLEST_ARRAY)
    }

    fn bias(self) -> usize {
        (self.slab.start >> self.shift) * self.entry_bytes
    }

    fn pages(self) -> impl Iterator<Item = usize> {
        (self.slab.start..self.slab.end()).step_by(PAGE)
    }
}

/// A node's arrays that no slab has. They are never unmapped.
struct Spares {
    /// For each size, the first; its first word leads to the next.
    lists: [usize; SIZES],
    uncut: Extent,
}

/// Its lock also covers every change of a watched tag, of a link, and of a page's samples.
static SPARES: [LeafLock<Spares>; MAX_NODES] =
    [const { LeafLock::new(Spares { lists: [0; _], uncut: Extent { start: 0, len: 0 } }) }; _];

impl Spares {
    fn list(&mut self, bytes: usize) -> &mut usize {
        &mut self.lists[(bytes / SMALLEST_ARRAY).ilog2() as usize]
    }

    /// An array of zeros.
    fn take(&mut self, bytes: usize) -> Option<usize> {
        let list = self.list(bytes);
        if *list != 0 {
            let array = *list;
            // SAFETY: a spare array is nobody else's, and is at least this long.
            unsafe {
                *list = ptr::with_exposed_provenance::<usize>(array).read();
                ptr::with_exposed_provenance_mut::<u8>(array).write_bytes(0, bytes);
            }
            return Some(array);
        }
        let array = self.uncut.start;
        self.uncut = Extent { start: array + bytes, len: self.uncut.len.checked_sub(bytes)? };
        Some(array)
    }

    /// # Safety
    ///
    /// `array` must come from `take`, for as many `bytes`, and nothing may lead to it any more.
    unsafe fn give_back(&mut self, array: usize, bytes: usize) {
        let next = std::mem::replace(self.list(bytes), array);
        // SAFETY: the caller gives it up.
        unsafe { ptr::with_exposed_provenance_mut::<usize>(array).write(next) };
    }

    fn add_chunk(&mut self, chunk: Extent) {
        // Another thread may have been first, and none of its chunk is to be lost.
        while self.uncut.len > 0 {
            let bytes = (1 << self.uncut.len.ilog2()).min(SMALLEST_ARRAY << (SIZES - 1));
            // SAFETY: it is cut here, and nobody has seen it.
            unsafe { self.give_back(self.uncut.start, bytes) };
            self.uncut = Extent::between(self.uncut.start + bytes, self.uncut.end());
        }
        self.uncut = chunk;
    }
}

/// The byte of a small block, if its slab has an array.
///
/// # Safety
///
/// `block` must be a taken block of a slab, and stay so while the result is used.
#[inline(always)]
pub(super) unsafe fn byte_of(block: usize) -> Option<&'static AtomicU8> {
    // SAFETY: the caller's promise is passed on.
    unsafe { pagemap::notes_of_block(block)?.bytes.entry(block) }
}

/// # Safety
///
/// As for [`byte_of`].
#[inline(always)]
pub(super) unsafe fn id_of(block: usize) -> Option<&'static AtomicU32> {
    // SAFETY: the caller's promise is passed on.
    unsafe { pagemap::notes_of_block(block)?.ids.entry(block) }
}

/// Notes the account of a small block, unless its slab lacks an array for that.
///
/// # Safety
///
/// As for [`byte_of`].
#[inline(always)]
unsafe fn try_set_owner(block: usize, id: u32) -> Option<()> {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        let byte = byte_of(block)?;
        if is_wide(id) {
            id_of(block)?.store(id, Relaxed);
        }
        byte.store(mark_of(id), Relaxed);
    }
    Some(())
}

/// The id that a small block's `byte` stands for, or zero.
///
/// # Safety
///
/// As for [`byte_of`].
#[inline(always)]
pub(super) unsafe fn owner_by(byte: &AtomicU8, block: usize) -> u32 {
    match byte.load(Relaxed) {
        // SAFETY: the caller's promise is passed on.
        WIDE => unsafe { id_of(block) }.map_or(0, |id| id.load(Relaxed)),
        id => id.into(),
    }
}

/// Of a page's sampled blocks: their number, above the exclusive or of their offsets.
const ONE_SAMPLE: u32 = PAGE as u32;

/// Never `false` for a block that is sampled.
#[inline]
pub(super) fn may_be_sampled(block: usize) -> bool {
    let samples = pagemap::notes(block).samples.load(Relaxed);
    samples >= 2 * ONE_SAMPLE || samples == ONE_SAMPLE | (block % PAGE) as u32
}

impl Pool {
    fn spares(&self) -> &'static LeafLock<Spares> {
        &SPARES[self.node().get() as usize % MAX_NODES]
    }

    /// Gives a slab the array that `link` leads to, unless it has it.
    #[cold]
    fn attach(&self, shape: Shape, link: fn(usize) -> &'static ArrayLink) -> Result<(), Refusal> {
        let mut spares = self.spares().lock();
        while link(shape.slab.start).0.load(Relaxed) == 0 {
            let Some(array) = spares.take(shape.bytes()) else {
                drop(spares);
                let words = metadata::words::<{ CHUNK / 8 }>(self.source.kernel(), self.node())?;
                spares = self.spares().lock();
                spares.add_chunk(Extent {
                    start: words.as_mut_ptr().expose_provenance(),
                    len: CHUNK,
                });
                continue;
            };
            let value = array.wrapping_sub(shape.bias()) << 6 | shape.shift as usize;
            for page in shape.pages() {
                Tag::of(page).with(Watch::Charged, true).put_on(page);
                link(page).0.store(value, Release);
            }
        }
        Ok(())
    }

    /// Takes the tags off a slab that has no taken block, and its arrays with them.
    #[inline]
    pub(super) fn clear_slab(&self, slab: usize, class: Class) {
        let mut is_watched = false;
        for page in (slab..slab + class.slab_shape().bytes).step_by(PAGE) {
            is_watched |= Tag::of(page).is_watched();
            Tag::NONE.put_on(page);
        }
        if is_watched {
            self.detach(slab, class);
        }
    }

    #[cold]
    fn detach(&self, slab: usize, class: Class) {
        let mut spares = self.spares().lock();
        for (entry_bytes, link) in [(1, link_to_bytes as fn(_) -> _), (4, link_to_ids)] {
            let (shape, value) = (Shape::new(slab, class, entry_bytes), link(slab).0.load(Relaxed));
            if value != 0 {
                shape.pages().for_each(|page| link(page).0.store(0, Relaxed));
                let array = ((value as isize >> 6) as usize).wrapping_add(shape.bias());
                // SAFETY: `attach` took it for this shape, and no block of the slab is taken.
                unsafe { spares.give_back(array, shape.bytes()) };
            }
        }
        // The store of samples may have let go of some without our knowing.
        Shape::new(slab, class, 1)
            .pages()
            .for_each(|page| pagemap::notes(page).samples.store(0, Relaxed));
    }
}

fn link_to_bytes(page: usize) -> &'static ArrayLink {
    &pagemap::notes(page).bytes
}

fn link_to_ids(page: usize) -> &'static ArrayLink {
    &pagemap::notes(page).ids
}

impl LiveBlock {
    fn slab_class(&self) -> Option<Class> {
        self.class.filter(|class| class.is_small())
    }

    /// The id of the account that the block is charged to, or zero.
    #[inline]
    pub(crate) fn owner(&self) -> u32 {
        match (self.is_watched, self.is_small()) {
            (false, _) => 0,
            (true, false) if !Tag::of(self.address).has(Watch::Charged) => 0,
            (true, false) => record(self.address).owner().load(Relaxed) as u32,
            // SAFETY: the block is live, and small.
            (true, true) => unsafe {
                byte_of(self.address).map_or(0, |it| owner_by(it, self.address))
            },
        }
    }

    /// Fails only if there is no memory for an array.
    #[inline]
    pub(super) fn set_owner(&self, id: u32) -> Result<(), Refusal> {
        let (block, pool) = (self.address, self.pool);
        let Some(class) = self.slab_class() else {
            record(block).owner().store(id as usize, Relaxed);
            Tag::of(block).with(Watch::Charged, true).put_on(block);
            return Ok(());
        };
        // SAFETY: the block is live, and small.
        while unsafe { try_set_owner(block, id) }.is_none() {
            let slab = pool.slab_of(class, block).0;
            pool.attach(Shape::new(slab, class, 1), link_to_bytes)?;
            if is_wide(id) {
                pool.attach(Shape::new(slab, class, 4), link_to_ids)?;
            }
        }
        Ok(())
    }

    /// Returns what [`owner`](Self::owner) did.
    #[inline]
    pub(crate) fn take_owner(&mut self) -> u32 {
        let (block, owner) = (self.address, self.owner());
        match self.is_small() {
            _ if owner == 0 => {}
            // SAFETY: the block is live, and small.
            true => unsafe { byte_of(block) }.into_iter().for_each(|byte| byte.store(0, Relaxed)),
            false => Tag::of(block).with(Watch::Charged, false).put_on(block),
        }
        owner
    }

    /// Never `false` for a block that is sampled.
    #[inline]
    pub(crate) fn may_be_sampled(&self) -> bool {
        self.is_watched
            && Tag::of(self.address).has(Watch::Sampled)
            && (!self.is_small() || may_be_sampled(self.address))
    }
}

impl Pool {
    /// For the holder of the block at `block`. For a small one, `false` must follow a `true`.
    pub(crate) fn set_sampled(&self, block: usize, is_sampled: bool) {
        if !Tag::of(block).class().is_some_and(Class::is_small) {
            return Tag::of(block).with(Watch::Sampled, is_sampled).put_on(block);
        }
        let (_lock, samples) = (self.spares().lock(), &pagemap::notes(block).samples);
        let others = samples.load(Relaxed) ^ (block % PAGE) as u32;
        let now = if is_sampled {
            others.saturating_add(ONE_SAMPLE)
        } else {
            others.saturating_sub(ONE_SAMPLE)
        };
        samples.store(now, Relaxed);
        Tag::of(block).with(Watch::Sampled, now >= ONE_SAMPLE).put_on(block);
    }
}
