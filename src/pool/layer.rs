//! What a pool and each wrapper round it have in common, and the ways into a stack of them.

use std::ptr::{self, NonNull};

use super::pagemap::Tag;
use super::{Class, Entered, Key, LiveBlock, Pool, Thread, misuse, zeroing};
use crate::types::Refusal;

/// How far a request may go for memory. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effort {
    /// The thread's own cache.
    Cache,
    /// What the pool has committed.
    Dirty,
    /// New memory from the kernel.
    Grow,
    /// What idles in other threads' caches and other pools.
    Reclaim,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) size: usize,
    /// A power of two.
    pub(crate) align: usize,
    pub(crate) effort: Effort,
    /// The block replaces one that has outgrown its place, so it is likely to grow again.
    pub(crate) is_growing: bool,
}

impl Request {
    #[inline]
    pub(crate) fn new(size: usize, align: usize) -> Self {
        Self { size, align, effort: Effort::Reclaim, is_growing: false }
    }

    #[inline]
    pub(crate) fn with(self, effort: Effort) -> Self {
        Self { effort, ..self }
    }

    #[inline]
    pub(crate) fn growing(self) -> Self {
        Self { is_growing: true, ..self }
    }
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

    /// Zeroes the first `bytes`, without touching pages that are fresh from the kernel.
    #[inline(always)]
    pub(crate) fn zeroed(self, bytes: usize) -> Self {
        // SAFETY: nobody else has the block yet, and `nonzero` is at most its size.
        unsafe { zeroing::clear(self.as_ptr(), bytes.min(self.nonzero)) };
        self
    }
}

/// The slow path of a pool, or of a wrapper round one.
pub(crate) trait Layer: Sync + 'static {
    fn pool(&self) -> &'static Pool;

    /// Never waits for memory.
    fn allocate(&self, thread: &Thread, request: Request) -> Result<Block, Refusal>;

    /// Returns whether memory got past the thread's cache to the node.
    fn free(&self, thread: &Thread, block: LiveBlock) -> bool;

    /// Makes a block hold `size` bytes where it is, and returns whether it could.
    fn resize(&self, thread: &Thread, block: &mut LiveBlock, size: usize, effort: Effort) -> bool;

    /// Whether a request is waiting for this pool's memory.
    fn has_waiters(&self) -> bool {
        false
    }

    /// Memory reached the node other than through `free` or `resize`.
    fn memory_returned(&self) {}
}

/// The fast path: a small block and the thread's cache, with no lock, no atomic read-modify-write
/// and no call. Any layer may decline, which sends the request down the slow path.
pub(crate) trait CachedLayer: Layer {
    fn take_cached(cache: &mut Entered, class: Class) -> Option<Block>;

    /// # Safety
    ///
    /// `address` must be a live block of this class in the cache's pool, which the caller gives
    /// up if the result is `true`.
    unsafe fn put_cached(cache: &mut Entered, class: Class, address: usize) -> bool;
}

/// The fast path of the stack `L`, whose pool `key` names.
#[inline(always)]
pub(crate) fn allocate_cached<L: CachedLayer>(
    key: Key,
    size: usize,
    align: usize,
) -> Option<Block> {
    let class = Class::small(size, align)?;
    // SAFETY: the cache is this thread's, and nothing that runs inside a cache comes here.
    let mut cache = unsafe { Thread::current().slot(key).enter_if(|found| found == key) }?;
    L::take_cached(&mut cache, class)
}

/// As [`allocate_cached`], for the pool that the thread has chosen as its default.
#[inline(always)]
pub(crate) fn allocate_default_cached<L: CachedLayer>(size: usize, align: usize) -> Option<Block> {
    let class = Class::small(size, align)?;
    // SAFETY: the cache is this thread's, and nothing that runs inside a cache comes here.
    let mut cache = unsafe { Thread::current().default_cache().enter_if(Key::admits_fast_path) }?;
    L::take_cached(&mut cache, class)
}

/// Frees a block if it is small and of the pool that `key` names, and returns its size.
///
/// # Safety
///
/// `address` must be a live block, which the caller gives up unless the result is `None`.
#[inline(always)]
pub(crate) unsafe fn free_cached<L: CachedLayer>(key: Key, address: usize) -> Option<usize> {
    let class = Tag::of_block(address)?.small_class_in(key)?;
    // SAFETY: the cache is this thread's and not entered, and the tag gives the pool and class.
    unsafe {
        let mut cache = Thread::current().slot(key).enter_if(|found| found == key)?;
        L::put_cached(&mut cache, class, address).then(|| cache.charge(class).size())
    }
}

/// As [`free_cached`], for the thread's default pool. Declines a null pointer.
///
/// # Safety
///
/// As for [`free_cached`].
#[inline(always)]
pub(crate) unsafe fn free_default_cached<L: CachedLayer>(address: usize) -> bool {
    let Some(tag) = Tag::of_block(address) else { return false };
    // SAFETY: the cache is this thread's and not entered. No tag matches the key of a shut gate,
    // and one that matches gives the class.
    unsafe {
        Thread::current()
            .default_cache()
            .enter_with(|key| tag.small_class_in(key))
            .is_some_and(|(mut cache, class)| L::put_cached(&mut cache, class, address))
    }
}

/// Frees a block of any pool through that pool's own layers, and returns its size.
///
/// # Safety
///
/// `address` must be a live block, which the caller gives up.
#[inline(never)]
pub(crate) unsafe fn free(address: usize) -> usize {
    // SAFETY: the caller's promise is passed on.
    let block = unsafe { LiveBlock::at(address) };
    let size = block.size();
    block.pool().owner().free(Thread::current(), block);
    size
}

/// The granted size of the live block at `address`, if it is small.
#[inline(always)]
pub(crate) fn small_size(address: usize) -> Option<usize> {
    let tag = Tag::of_block(address).filter(|&tag| tag != Tag::NONE)?;
    let class = tag.class().filter(|class| class.is_small())?;
    misuse::small::check(address);
    Some(class.size())
}

/// A small block is left alone only while it is at least half used.
#[inline(always)]
pub(crate) fn small_block_suits(granted: usize, size: usize) -> bool {
    size <= granted && 2 * size.max(super::MIN_ALIGN) >= granted
}

pub(crate) enum Resized {
    InPlace,
    /// The caller must copy the contents to this new block, and free the old one.
    Into(Block),
    No,
}

/// Makes a block of any pool hold `size` bytes, if its own pool can without reclaiming or waiting.
///
/// A move into idle memory comes before growth into new memory, or each block that came to lie at
/// the top of the heap would raise the top for good.
#[inline]
pub(crate) fn resize(block: &mut LiveBlock, size: usize, align: usize) -> Resized {
    let in_place_if = |is_done| if is_done { Resized::InPlace } else { Resized::No };
    if block.is_small() {
        return in_place_if(small_block_suits(block.size(), size));
    }
    if size <= super::SMALL_MAX / 2 {
        return Resized::No;
    }
    let (stack, thread) = (block.pool().owner(), Thread::current());
    if stack.resize(thread, block, size, Effort::Dirty) {
        return Resized::InPlace;
    }
    // The caller's own request will ask to pass them, and must not find its allowance spent.
    if stack.has_waiters() {
        return Resized::No;
    }
    match stack.allocate(thread, Request::new(size, align).growing().with(Effort::Dirty)) {
        Ok(idle) => Resized::Into(idle),
        Err(_) => in_place_if(stack.resize(thread, block, size, Effort::Grow)),
    }
}
