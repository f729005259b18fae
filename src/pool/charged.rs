//! The fast paths again, for a thread inside an account and for blocks on watched pages.
//!
//! The plain fast paths know nothing of accounts. They decline such calls through checks that they make
//! anyway, and these come next. Like them, these take no lock and do no atomic read-modify-write.

use std::sync::atomic::Ordering::Relaxed;

use super::pagemap::{Tag, Watch};
use super::thread_cache::ThreadCache;
use super::{Block, Class, Key, Thread, block, marks, misuse, spill, thread_slot};

/// # Safety
///
/// `cache` must be one of this thread's, and `accept` must refuse `Key::NONE`.
#[inline(always)]
unsafe fn take(
    cache: &'static ThreadCache,
    accept: impl FnOnce(Key) -> bool,
    class: Class,
) -> Option<Block> {
    // SAFETY: the caller's promise is passed on, and nothing that runs inside a cache comes here.
    let mut entered = unsafe { cache.enter_if(accept) }?;
    let (allocated, tab, mut bin) = (&cache.stats.allocated, &cache.tab, entered.bins().of(class));
    let size = bin.charge().size();
    let (remainder, balance) = (allocated.after_diverted(bin.charge())?, tab.after_charge(size)?);
    // SAFETY: a cached block is taken from its slab, and is this thread's from here on.
    let address =
        bin.pop_if(|block| unsafe { marks::try_set_owner(block, tab.account()) }.is_some())?;
    allocated.settle(remainder);
    tab.settle_charge(balance, size);
    misuse::small::hand_out(address);
    Some(Block { address, size, nonzero: size })
}

/// For a request to the pool that `key` names, which the plain fast path has declined.
#[inline(always)]
pub(crate) fn allocate_charged(key: Key, size: usize, align: usize) -> Option<Block> {
    let thread = Thread::current();
    thread.account()?;
    // SAFETY: the cache is this thread's, and no pool has `Key::NONE`.
    unsafe { take(thread.slot(key), |found| found == key, Class::small(size, align)?) }
}

/// As [`allocate_charged`], for the thread's default pool.
#[inline(always)]
pub(crate) fn allocate_default_charged(size: usize, align: usize) -> Option<Block> {
    Thread::current().account()?;
    // SAFETY: the cache is this thread's, and `Key::NONE` does not admit the fast path.
    unsafe { take(thread_slot::default_cache(), Key::admits_fast_path, Class::small(size, align)?) }
}

/// What the global heap tries when the plain fast path has declined.
#[inline(always)]
pub(crate) fn allocate_after_miss(size: usize, align: usize) -> Option<Block> {
    match Thread::current().account() {
        Some(_) => allocate_default_charged(size, align),
        None => spill::allocate_spilled(size, align),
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

/// # Safety
///
/// As for [`free_watched`].
#[inline(never)]
pub(super) unsafe fn free_watched_apart(tag: Tag, address: usize) -> Option<usize> {
    // SAFETY: the caller's promise is passed on.
    unsafe { free_watched(tag, address) }
}

/// Frees a small block that is charged to nobody or to the thread's own account, and returns its size.
///
/// # Safety
///
/// `address` must be a live block with this `tag`, which the caller gives up unless the result is `None`.
#[inline(always)]
pub(super) unsafe fn free_watched(tag: Tag, address: usize) -> Option<usize> {
    if tag.has(Watch::Sampled) && marks::may_be_sampled(address) {
        return None;
    }
    let cache = Thread::current().slot(tag.as_key());
    // SAFETY: the cache is this thread's and not entered. No tag matches the key of a cache that is shut,
    // and one that matches shows the block to be small, and gives its class.
    unsafe {
        let (mut entered, class) = cache.enter_with(|key| tag.unwatched().small_class_in(key))?;
        let size = entered.charge(class).size();
        let byte = marks::byte_of(address).filter(|byte| byte.load(Relaxed) != 0);
        let Some(byte) = byte else { return entered.put(class, address).then_some(size) };
        let balance = cache.tab.after_credit(size)?;
        if marks::owner_by(byte, address) != cache.tab.account() || !entered.put(class, address) {
            return None;
        }
        // The thread is still inside its cache, so nobody can have returned the block to its slab.
        byte.store(0, Relaxed);
        cache.tab.settle_credit(balance);
        Some(size)
    }
}
