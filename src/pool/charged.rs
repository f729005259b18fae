//! The fast paths again, for a thread inside an account and for blocks on watched pages.
//!
//! The plain fast paths know nothing of accounts. They decline such calls through checks that they make
//! anyway, and these come next. Like them, these take no lock and do no atomic read-modify-write.
//!
//! The usual case, an id that fits its mark, has versions of its own that need few registers.

use std::sync::atomic::Ordering::Relaxed;

use super::pagemap::{Tag, Watch};
use super::thread_cache::ThreadCache;
use super::{Block, Class, Declined, Key, Thread, block, marks, misuse, thread_slot};

/// # Safety
///
/// `cache` must be one of this thread's, and `accept` must refuse `Key::NONE`.
#[inline(always)]
unsafe fn take<const MAY_BE_WIDE: bool>(
    cache: &'static ThreadCache,
    accept: impl FnOnce(Key) -> bool,
    class: Class,
) -> Option<Block> {
    // SAFETY: the caller's promise is passed on, and nothing that runs inside a cache comes here.
    let mut entered = unsafe { cache.enter_if(accept) }?;
    let (allocated, tab, mut bin) = (&cache.stats.allocated, &cache.tab, entered.bins().of(class));
    let charge = bin.charge();
    bin.pop_with(
        #[inline(always)]
        |address| {
            let id = tab.account();
            // SAFETY: a cached block is taken from its slab, and only this thread can return it from here.
            let (byte, whole_id) = unsafe {
                match marks::is_wide(id) {
                    false => (marks::byte_of(address)?, None),
                    true if MAY_BE_WIDE => (marks::byte_of(address)?, Some(marks::id_of(address)?)),
                    true => return None,
                }
            };
            let (remainder, size) = (allocated.after_diverted(charge)?, charge.size());
            tab.try_charge(size)?;
            allocated.settle(remainder);
            byte.store(marks::mark_of(id), Relaxed);
            whole_id.inspect(|entry| entry.store(id, Relaxed));
            misuse::small::hand_out(address);
            Some(Block { address, size, nonzero: size })
        },
    )
}

/// For a request to the pool that `key` names, which the plain fast path has declined.
#[inline(always)]
pub(crate) fn allocate_charged(key: Key, size: usize, align: usize) -> Option<Block> {
    let thread = Thread::current();
    thread.account()?;
    // SAFETY: the cache is this thread's, and no pool has `Key::NONE`.
    unsafe { take::<true>(thread.slot(key), |found| found == key, Class::small(size, align)?) }
}

/// As [`allocate_charged`], for the thread's default pool.
#[inline(always)]
pub(crate) fn allocate_default_charged(size: usize, align: usize) -> Option<Block> {
    Thread::current().account()?;
    let cache = thread_slot::default_cache();
    // SAFETY: the cache is this thread's, and `Key::NONE` does not admit the fast path.
    unsafe { take::<true>(cache, Key::admits_fast_path, Class::small(size, align)?) }
}

/// The usual case of [`allocate_default_charged`], for a thread that is inside an account.
#[inline(always)]
pub(super) fn allocate_usually_charged(size: usize, align: usize) -> Option<Block> {
    let cache = thread_slot::default_cache();
    // SAFETY: as above.
    unsafe { take::<false>(cache, Key::admits_fast_path, Class::small(size, align)?) }
}

/// # Safety
///
/// `address` must be a live block, which the caller gives up unless the result is `None`, and `cache` one
/// of this thread's. `class` must give a class only for a small block of the pool that the key names.
#[inline(always)]
unsafe fn put<const MAY_BE_WIDE: bool>(
    cache: &'static ThreadCache,
    class: impl FnOnce(Key) -> Option<Class>,
    address: usize,
) -> Option<usize> {
    // SAFETY: the cache is not entered, and the caller's promise is passed on.
    unsafe {
        let (mut entered, class) = cache.enter_with(class)?;
        let (byte, size) = (marks::byte_of(address), entered.charge(class).size());
        let owner = match byte {
            Some(byte) if MAY_BE_WIDE => marks::owner_by(byte, address),
            None if MAY_BE_WIDE => 0,
            _ => Some(byte?.load(Relaxed).into()).filter(|&mark| !marks::is_wide(mark))?,
        };
        let Some(byte) = byte.filter(|_| owner != 0) else {
            return entered.put(class, address).then_some(size);
        };
        (owner == cache.tab.account()).then_some(())?;
        let balance = cache.tab.after_credit(size)?;
        entered.put(class, address).then_some(())?;
        // The thread is still inside its cache, so nobody can have returned the block to its slab.
        byte.store(0, Relaxed);
        cache.tab.settle_credit(balance);
        Some(size)
    }
}

/// Frees a small block on a watched page, if it is no sample and is charged to nobody or to the thread's
/// own account. Returns its size.
///
/// # Safety
///
/// `address` must be a live block, which the caller gives up unless the result is `None`.
#[inline(always)]
pub(crate) unsafe fn free_watched(address: usize) -> Option<usize> {
    let tag = Tag::of_block(address).filter(|tag| tag.is_watched())?;
    if tag.has(Watch::Sampled) && marks::may_be_sampled(address) {
        return None;
    }
    let cache = Thread::current().slot(tag.as_key());
    // SAFETY: no tag matches the key of a cache that is shut, and one that matches gives the class.
    unsafe { put::<true>(cache, |key| tag.unwatched().small_class_in(key), address) }
}

impl Declined {
    /// The usual case of [`free_watched`], for the thread's default pool.
    ///
    /// # Safety
    ///
    /// `address` must be the block that was declined, which the caller gives up if the result is `true`.
    #[inline(always)]
    pub(crate) unsafe fn free_usually_charged(self, address: usize) -> bool {
        let class = |key| self.0.charged_class_in(key);
        // SAFETY: as for `free_watched`.
        unsafe { put::<false>(thread_slot::default_cache(), class, address) }.is_some()
    }
}

/// As `reallocate_cached`, for a block on a watched page, if it is charged as the thread's next would be.
///
/// # Safety
///
/// As for `reallocate_cached`.
#[inline(always)]
pub(crate) unsafe fn reallocate_default_charged(
    address: usize,
    used: usize,
    size: usize,
    align: usize,
    free: impl FnOnce(),
) -> Option<Block> {
    let small_class = |tag: Tag| tag.unwatched().plain_small_class().filter(|_| tag.is_watched());
    let granted = block::size_if(address, small_class)?;
    // SAFETY: the block is live and small, and the caller's promise is passed on.
    unsafe {
        let owner = marks::byte_of(address).map_or(0, |byte| marks::owner_by(byte, address));
        (owner == Thread::current().account().map_or(0, |account| account.id())).then_some(())?;
        let allocate = || match owner {
            0 => block::allocate_default_cached(size, align),
            _ => allocate_default_charged(size, align),
        };
        block::reallocate_small(address, granted, used, size, allocate, free)
    }
}
