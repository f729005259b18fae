//! Blocks as callers get and return them, and the fast paths that do so through a thread's cache.
//!
//! The fast paths take no lock, do no atomic read-modify-write and call nothing. They decline
//! whenever anything else is needed, and the caller then takes the slow path through the stack.

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use super::pagemap::{self, Tag, record};
use super::size_class::{MIN_ALIGN, PAGE};
use super::span::Span;
use super::thread_cache::ThreadCache;
use super::{Class, Key, Pool, Thread, fork, idle_floor, misuse, sparse, thread_slot, zeroing};
use crate::types::{KIB, MIB, Refusal};

/// From this size on, asking the kernel which pages exist costs little beside clearing them.
const LEAST_CLEARED_SPARSELY: usize = 256 * KIB;
const LEAST_COPIED_SPARSELY: usize = 4 * MIB;
/// A smaller block's pages are worth keeping for the next request.
const LEAST_GIVEN_BACK: usize = 32 * MIB;

#[inline(never)]
fn is_lazy(block: usize) -> bool {
    pagemap::owner(block).is_some_and(|pool| pool.source().is_lazy_and_unvisited())
}

/// A block on its way to a caller. Only a pool makes one.
#[derive(Debug)]
pub(crate) struct Block {
    pub(super) address: usize,
    pub(super) size: usize,
    /// Only this many leading bytes may be non-zero.
    pub(super) nonzero: usize,
}

impl Block {
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    #[inline(always)]
    pub(crate) fn into_slice(self) -> NonNull<[u8]> {
        // SAFETY: the kernel never picks address zero for a mapping.
        NonNull::slice_from_raw_parts(unsafe { NonNull::new_unchecked(self.as_ptr()) }, self.size)
    }

    #[inline(always)]
    fn contents(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the block is this long, and nobody else has it yet.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr().cast(), self.size) }
    }

    /// Zeroes the first `bytes`, without touching pages that are fresh from the kernel.
    #[inline(always)]
    pub(crate) fn zeroed(mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.nonzero).min(self.size);
        match bytes >= LEAST_CLEARED_SPARSELY && is_lazy(self.address) {
            true => sparse::clear(&mut self.contents()[..bytes]),
            false => zeroing::clear(&mut self.contents()[..bytes]),
        }
        self
    }

    /// Notes the block's account. Fails only if there is no memory for that.
    #[inline]
    pub(crate) fn set_owner(&self, pool: &'static Pool, id: u32) -> Result<(), Refusal> {
        let Self { address, size, .. } = *self;
        let class = Tag::of(address).class();
        LiveBlock {
            pool,
            address,
            size,
            class,
            may_be_cached: true,
            is_watched: true,
            is_credited: false,
        }
        .set_owner(id)
    }

    /// For a block that stays inside the allocator.
    pub(crate) fn into_live(self) -> LiveBlock {
        // SAFETY: the block is live, and this value was the only claim to it.
        unsafe { LiveBlock::at(self.address) }
    }
}

/// A block that a caller holds, as the pagemap knows it. Having one is the right to free it.
pub(crate) struct LiveBlock {
    pub(super) pool: &'static Pool,
    pub(super) address: usize,
    pub(super) size: usize,
    pub(super) class: Option<Class>,
    pub(super) may_be_cached: bool,
    /// Otherwise it is neither charged nor sampled.
    pub(crate) is_watched: bool,
    /// Its account has been credited already, with the charge for the block that replaces it.
    pub(crate) is_credited: bool,
}

impl LiveBlock {
    /// Aborts on what is plainly not a live block.
    ///
    /// # Safety
    ///
    /// `address` must be a live block. Only its holder may do more with the result than look at
    /// its size and pool.
    #[inline]
    pub(crate) unsafe fn at(address: usize) -> Self {
        fork::leave_parents_segment();
        let tag = Tag::of(address);
        let Some(pool) = pagemap::owner(address).filter(|_| tag != Tag::NONE) else {
            misuse::not_a_live_block(address)
        };
        let class = tag.class();
        if class.is_some_and(Class::is_small) {
            misuse::small::check(address);
        } else if !address.is_multiple_of(PAGE) || !record(address).handed_out.load(Relaxed) {
            misuse::not_a_live_block(address);
        }
        let size = class.map_or_else(|| Span::len_at(address), Class::size);
        Self {
            pool,
            address,
            size,
            class,
            may_be_cached: true,
            is_watched: tag.is_watched(),
            is_credited: false,
        }
    }

    #[inline]
    pub(crate) fn pool(&self) -> &'static Pool {
        self.pool
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.address
    }

    #[inline]
    pub(crate) fn is_small(&self) -> bool {
        self.class.is_some_and(Class::is_small)
    }

    /// Makes a free take the block straight to the node.
    pub(crate) fn skip_cache(&mut self) {
        self.may_be_cached = false;
    }

    /// For a block that stays where it is after `realloc`.
    pub(crate) fn into_block(self) -> Block {
        Block { address: self.address, size: self.size, nonzero: self.size }
    }

    fn contents(&self) -> &[MaybeUninit<u8>] {
        let start = ptr::with_exposed_provenance(self.address);
        // SAFETY: the block is live and this long, and its holder is in this call.
        unsafe { std::slice::from_raw_parts(start, self.size) }
    }

    /// Only for pools whose memory is never handed out as anything but bytes. The kernel supplies
    /// defined pages and a pool keeps nothing in them, so those are always initialised.
    pub(crate) fn bytes(&self) -> &[u8] {
        assert!(self.pool.is_staging());
        // SAFETY: see above.
        unsafe { self.contents().assume_init_ref() }
    }

    /// As [`bytes`](Self::bytes).
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.pool.is_staging());
        // SAFETY: as for `bytes`.
        unsafe { self.contents_mut().assume_init_mut() }
    }

    fn contents_mut(&mut self) -> &mut [MaybeUninit<u8>] {
        let start = ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: as for `contents`, and the one claim to the block is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(start, self.size) }
    }

    /// Copies at most `bytes` from the start, as far as both blocks reach. This block's contents may
    /// be lost by that, so it must be freed next.
    pub(crate) fn move_to(&mut self, target: &mut Block, bytes: usize) {
        let bytes = bytes.min(self.size).min(target.size);
        // Resident memory would double only if the target is mostly untouched.
        let gives_back =
            bytes >= LEAST_GIVEN_BACK && target.nonzero < bytes / 2 && idle_floor(bytes) < bytes;
        target.nonzero = target.nonzero.max(bytes);
        let is_sparse = bytes >= LEAST_COPIED_SPARSELY && is_lazy(self.address);
        let (from, to) = (&mut self.contents_mut()[..bytes], &mut target.contents()[..bytes]);
        if is_sparse { sparse::copy(from, to, gives_back) } else { to.copy_from_slice(from) }
    }
}

/// The fast path of the pool that `key` names.
#[inline(always)]
pub(crate) fn allocate_cached(key: Key, size: usize, align: usize) -> Option<Block> {
    take_cached(key, Class::small(size, align)?)
}

/// The class must be small.
#[inline(always)]
pub(super) fn take_cached(key: Key, class: Class) -> Option<Block> {
    // SAFETY: the cache is this thread's, and nothing that runs inside a cache comes here.
    unsafe { Thread::current().slot(key).enter_if(|found| found == key) }?.take(class)
}

/// As [`allocate_cached`], for the pool that the thread has chosen as its default.
#[inline(always)]
pub(crate) fn allocate_default_cached(size: usize, align: usize) -> Option<Block> {
    let class = Class::small(size, align)?;
    // SAFETY: the cache is this thread's, and nothing that runs inside a cache comes here.
    unsafe { thread_slot::default_cache().enter_if(Key::admits_fast_path) }?.take(class)
}

/// Frees a block if it is small and of the pool that `key` names, and returns its size.
///
/// # Safety
///
/// `address` must be a live block, which the caller gives up unless the result is `None`.
#[inline(always)]
pub(crate) unsafe fn free_cached(key: Key, address: usize) -> Option<usize> {
    let class = Tag::of_block(address)?.small_class_in(key)?;
    // SAFETY: the cache is this thread's and not entered, and the tag gives the pool and class.
    unsafe {
        let mut cache = Thread::current().slot(key).enter_if(|found| found == key)?;
        cache.put(class, address).then(|| cache.charge(class).size())
    }
}

/// As [`free_cached`], for the thread's default pool. Declines a null pointer.
///
/// # Safety
///
/// As for [`free_cached`].
#[inline(always)]
pub(crate) unsafe fn free_default_cached(address: usize) -> Result<(), Declined> {
    let tag = Tag::of_block(address).ok_or(Declined(Tag::NONE))?;
    // SAFETY: the caller's promise is passed on, and the cache is this thread's.
    unsafe { put(thread_slot::default_cache(), tag, address) }.then_some(()).ok_or(Declined(tag))
}

/// What the fast path has learnt of a block that it did not take.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Declined(pub(super) Tag);

impl Declined {
    /// Whether it is a block of ours on a page that is not watched. `free(NULL)` must go no further, or
    /// each would write to `NO_CACHE`, which all threads share.
    #[inline(always)]
    pub(crate) fn is_plain(self) -> bool {
        self.0.is_plain()
    }

    #[inline(always)]
    pub(crate) fn is_watched(self) -> bool {
        self.0.is_watched()
    }

    /// Tries the thread's cache for the block's own pool, which may be another node's. This is apart
    /// so that the common case runs straight through.
    ///
    /// # Safety
    ///
    /// `address` must be the block that was declined, which the caller gives up if the result is `true`.
    #[inline(always)]
    pub(crate) unsafe fn free_cached(self, address: usize) -> bool {
        // SAFETY: the caller's promise is passed on, and the cache is this thread's.
        unsafe { put(Thread::current().slot(self.0.as_key()), self.0, address) }
    }
}

/// # Safety
///
/// `cache` must be one of this thread's, and `tag` that of the live block at `address`, or none.
#[inline(always)]
unsafe fn put(cache: &'static ThreadCache, tag: Tag, address: usize) -> bool {
    // SAFETY: the cache is not entered. No tag matches the key of a cache that is shut, and one that
    // matches gives the class.
    unsafe {
        let entered = cache.enter_with(|key| tag.small_class_in(key));
        entered.is_some_and(|(mut cache, class)| cache.put(class, address))
    }
}

/// The granted size of the live block at `address`, if it is small.
#[cfg(numapool_c)]
#[inline(always)]
pub(crate) fn small_size(address: usize) -> Option<usize> {
    size_if(address, |tag| tag.class().filter(|class| class.is_small()))
}

#[inline(always)]
pub(super) fn size_if(address: usize, class: impl FnOnce(Tag) -> Option<Class>) -> Option<usize> {
    let class = class(Tag::of_block(address).filter(|&tag| tag != Tag::NONE)?)?;
    misuse::small::check(address);
    Some(class.size())
}

/// A small block is left alone by `realloc` only while it is at least half used.
#[inline(always)]
pub(crate) fn small_block_suits(granted: usize, size: usize) -> bool {
    size <= granted && 2 * size.max(MIN_ALIGN) >= granted
}

/// The fast path of `realloc`, from one small block to another, of which `used` bytes matter.
///
/// # Safety
///
/// `address` must be a live block that is aligned as the new one must be, and `free` must free it.
/// With `None` it is still the caller's.
#[inline(always)]
pub(crate) unsafe fn reallocate_cached(
    address: usize,
    used: usize,
    size: usize,
    allocate: impl FnOnce() -> Option<Block>,
    free: impl FnOnce(),
) -> Option<Block> {
    let granted = size_if(address, Tag::plain_small_class)?;
    // SAFETY: the caller's promise is passed on.
    unsafe { reallocate_small(address, granted, used, size, allocate, free) }
}

/// # Safety
///
/// As for [`reallocate_cached`], and the block must have `granted` bytes.
#[inline(always)]
pub(super) unsafe fn reallocate_small(
    address: usize,
    granted: usize,
    used: usize,
    size: usize,
    allocate: impl FnOnce() -> Option<Block>,
    free: impl FnOnce(),
) -> Option<Block> {
    let old = Block { address, size: granted, nonzero: granted };
    if small_block_suits(granted, size) {
        return Some(old);
    }
    let new = allocate()?;
    // SAFETY: both blocks are live, so disjoint, and each is at least this long.
    unsafe { old.as_ptr().copy_to_nonoverlapping(new.as_ptr(), used.min(granted).min(size)) };
    free();
    Some(new)
}
