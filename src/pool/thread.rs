//! The thread record: a thread's caches and its home node, found once per call.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::offset_of;

use super::decay::Turns;
use super::scratch::Scratch;
use super::spill::Spill;
use super::tab::{Charging, Entered};
use super::thread_cache::{NO_CACHE, ThreadCache};
use super::thread_stats::ThreadStats;
use super::{Key, Pool, background, home, thread_slot};
use crate::os::c_runtime::ThreadExitHook;
use crate::os::peek::OwnStack;
use crate::stats::Counters;
use crate::types::NodeId;

/// Pools share slots by the low bits of their keys. A miss costs a walk of the thread's list.
pub(super) const SLOTS: usize = 32;
const TRACKED_CALL_OUTS: usize = 6;
/// libc frees a few blocks after a thread's destructors have run. A cache made for those would
/// never be closed, so a thread that has only freed gets one only after this many calls.
const CALLS_BEFORE_CACHING: u8 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Life {
    Unseen = 0,
    Running,
    /// The thread's destructors have run, or could not be registered: it goes without caches.
    Finished,
}

/// Every field after the slots starts as zero. `thread_slot` makes the record, and runs no destructor.
#[repr(C)]
pub(crate) struct Thread {
    default_cache: Cell<&'static ThreadCache>,
    slots: [Cell<&'static ThreadCache>; SLOTS],
    first_cache: Cell<Option<&'static ThreadCache>>,
    pub(super) spill: Spill,
    pub(crate) charging: Charging,
    /// The state of the generator that spaces out samples.
    pub(super) random: Cell<u64>,
    pub(crate) stack: OwnStack,
    pub(super) turns: Turns,
    pub(super) scratch: Scratch,
    pub(crate) steering: Steering,
    /// The CPU on which `home` was found, plus two; zero at first.
    cpu_mark: Cell<c_int>,
    home: Cell<u32>,

    /// The keys of the pools whose visitors or callbacks this thread is running.
    call_outs: [Cell<u32>; TRACKED_CALL_OUTS],
    call_out_depth: Cell<u32>,
    uncached_calls: Cell<u8>,
    /// How many of its last resizes of large blocks in a row were small steps up.
    pub(crate) small_steps: Cell<u8>,
    /// Whether a pressure callback is running, of any pool.
    pub(crate) is_in_callback: Cell<bool>,
    /// Whether it has started the background thread.
    pub(super) is_sponsor: Cell<bool>,
    life: Cell<Life>,
}

/// What `thread_slot` and its assembly take for granted.
const _: () = {
    assert!(offset_of!(Thread, default_cache) == 0);
    assert!(offset_of!(Thread, slots) == size_of::<usize>());
    assert!(offset_of!(Thread, first_cache) == (1 + SLOTS) * size_of::<usize>());
    assert!(!std::mem::needs_drop::<Thread>());
};

/// What the global heap remembers of where this thread's blocks go. All zeros means "not known".
#[repr(C)]
pub(crate) struct Steering {
    /// When the kernel is next asked about the thread, in coarse milliseconds.
    pub(crate) trusted_until: Cell<u64>,
    /// What the thread's pool had committed when it was last asked.
    pub(crate) committed_then: Cell<usize>,
    /// The node that a guard has chosen, plus one.
    chosen_node: Cell<u32>,
    /// The node that the request under way is for, plus one, where its pool does not show that.
    asked_node: Cell<u32>,
    /// The answer, packed by `Route::pack`.
    pub(crate) route: Cell<u32>,
    /// Which nodes' CPUs the thread can run on, likewise.
    pub(crate) confinement: Cell<u8>,
}

impl Thread {
    #[inline(always)]
    pub(crate) fn current() -> &'static Self {
        thread_slot::current()
    }

    /// One of this thread's caches or `NO_CACHE`; the key on its lock says whether it is `key`'s.
    #[inline(always)]
    pub(super) fn slot(&self, key: Key) -> &'static ThreadCache {
        self.slots[key.serial() % SLOTS].get()
    }

    #[inline(always)]
    pub(super) fn default_cache(&self) -> &'static ThreadCache {
        self.default_cache.get()
    }

    fn set_default_cache(&self, cache: &'static ThreadCache) {
        self.default_cache.set(cache);
        self.spill.end();
    }

    /// The pool that the global allocator's fast path uses, until the thread's node changes.
    #[inline]
    pub(crate) fn default_pool(&self) -> Option<&'static Pool> {
        self.default_cache().pool.get()
    }

    #[inline]
    pub(crate) fn set_default_pool(&self, pool: &Pool) {
        if !self.default_cache().is_of(pool) {
            self.set_default_cache(self.existing_cache_of(pool).unwrap_or(&NO_CACHE));
        }
    }

    /// The bytes that the thread has ever had from its default pool.
    pub(crate) fn allocated_by_default(&self) -> usize {
        self.default_cache().stats.totals().allocated_bytes as usize
    }

    pub(crate) fn chosen_node(&self) -> Option<NodeId> {
        self.steering.chosen_node.get().checked_sub(1).map(NodeId::new)
    }

    /// The node that the request under way is for, if a guard or `asking_for` has said.
    pub(crate) fn asked_node(&self) -> Option<NodeId> {
        self.steering.asked_node.get().checked_sub(1).map(NodeId::new).or(self.chosen_node())
    }

    /// Tells the heap profiler which node `request` is for. That must not unwind.
    #[inline]
    pub(crate) fn asking_for<T>(&self, node: NodeId, request: impl FnOnce() -> T) -> T {
        let before = self.steering.asked_node.replace(node.get().saturating_add(1));
        let outcome = request();
        self.steering.asked_node.set(before);
        outcome
    }

    pub(crate) fn choose_node(&self, node: Option<NodeId>) {
        self.steering.chosen_node.set(node.map_or(0, |node| node.get().saturating_add(1)));
        self.set_default_cache(&NO_CACHE);
    }

    /// Reads each link ahead, so the cache just returned may be closed.
    pub(super) fn caches(&self) -> impl Iterator<Item = &'static ThreadCache> + use<> {
        std::iter::successors(self.first_cache.get(), |cache| cache.next_of_thread.get())
    }

    pub(super) fn existing_cache_of(&self, pool: &Pool) -> Option<&'static ThreadCache> {
        self.caches().find(|cache| cache.is_of(pool))
    }

    /// This thread's cache for `pool`, made if need be. The result must not be kept across a call
    /// to users' code, during which it may be closed.
    #[inline]
    pub(super) fn cache_of(&self, pool: &'static Pool) -> Option<&'static ThreadCache> {
        let cache = self.slot(pool.key);
        if cache.is_of(pool) { Some(cache) } else { self.find_or_open_cache(pool) }
    }

    /// Where this thread counts its use of `pool`, under the same rule as its cache.
    #[inline]
    pub(crate) fn stats_of(&self, pool: &'static Pool) -> Option<&'static ThreadStats> {
        self.cache_of(pool).map(|cache| &cache.stats)
    }

    /// The live bytes that this thread has counted on `counters` and not yet told other threads of.
    pub(crate) fn unpublished_balance(&self, counters: &Counters) -> isize {
        let counts_there = |pool: &Pool| std::ptr::eq(pool.counters(), counters);
        let caches = self.caches().filter(|cache| cache.pool.get().is_some_and(counts_there));
        caches.map(|cache| cache.stats.balance()).sum()
    }

    #[cold]
    fn find_or_open_cache(&self, pool: &'static Pool) -> Option<&'static ThreadCache> {
        if self.life.get() == Life::Unseen {
            self.uncached_calls.set(self.uncached_calls.get() + 1);
            if self.uncached_calls.get() >= CALLS_BEFORE_CACHING {
                self.register();
            }
        }
        let cache = self.existing_cache_of(pool).or_else(|| self.open_cache(pool))?;
        // The fast path must not serve a visitor from the pool that called it.
        if !self.is_calling_out(pool) {
            self.slots[pool.key.serial() % SLOTS].set(cache);
        }
        Some(cache)
    }

    fn open_cache(&self, pool: &'static Pool) -> Option<&'static ThreadCache> {
        if !self.is_running() || pool.is_closed() || !pool.uses_caches() {
            return None;
        }
        while let Some(closed) = self.pools().find(|pool| pool.is_closed()) {
            closed.close_cache(self);
        }
        let cache = pool.open_cache(self.home() != pool.node())?;
        cache.next_of_thread.set(self.first_cache.replace(Some(cache)));
        Some(cache)
    }

    /// The pools in which this thread has a cache.
    pub(super) fn pools(&self) -> impl Iterator<Item = &'static Pool> + use<> {
        self.caches().filter_map(|cache| cache.pool.get())
    }

    /// Removes every link from this thread to its cache for `pool`, and returns that cache.
    pub(super) fn disown_cache(&self, pool: &Pool) -> Option<&'static ThreadCache> {
        let cache = self.existing_cache_of(pool)?;
        let is_it = |other: &ThreadCache| std::ptr::eq(other, cache);
        let next = cache.next_of_thread.get();
        match self.caches().find(|other| other.next_of_thread.get().is_some_and(is_it)) {
            Some(previous) => previous.next_of_thread.set(next),
            None => self.first_cache.set(next),
        }
        self.slots.iter().filter(|slot| is_it(slot.get())).for_each(|slot| slot.set(&NO_CACHE));
        if is_it(self.default_cache()) {
            self.set_default_cache(&NO_CACHE);
        }
        Some(cache)
    }

    /// Registers the exit hook at a thread's first allocation. If that comes too late for the hook to
    /// run, `close_orphans` recovers the cache.
    #[inline]
    pub(super) fn expect_to_stay(&self) {
        if self.life.get() == Life::Unseen {
            self.register();
        }
    }

    /// Whether the exit hook is armed and has not run.
    pub(super) fn is_running(&self) -> bool {
        self.life.get() == Life::Running
    }

    #[cold]
    fn register(&self) {
        // Set first, because registering may allocate.
        self.life.set(Life::Running);

        static AT_EXIT: ThreadExitHook = ThreadExitHook::new(|| Thread::current().finish());
        if !AT_EXIT.arm() {
            self.finish();
        }
    }

    pub(super) fn finish(&self) {
        drop(self.swap_account(Entered::default()));
        self.life.set(Life::Finished);
        while let Some(pool) = self.pools().next() {
            if pool.close_cache(self) {
                pool.release_unwanted(self);
                pool.wake_waiters();
            }
        }
        background::note_end_of(self);
    }

    /// The node whose memory is nearest to this thread now. Cheap unless it has changed CPU.
    #[inline]
    pub(crate) fn home(&self) -> NodeId {
        let cpu_mark = home::current_cpu() + 2;
        if cpu_mark != self.cpu_mark.get() {
            self.relocate(cpu_mark);
        }
        self.last_home()
    }

    #[inline]
    pub(crate) fn last_home(&self) -> NodeId {
        NodeId::new(self.home.get())
    }

    /// For when numapool itself has changed the thread's affinity.
    pub(crate) fn note_new_affinity(&self) {
        self.steering.trusted_until.set(0);
        self.set_default_cache(&NO_CACHE);
        self.home();
    }

    #[cold]
    fn relocate(&self, cpu_mark: c_int) {
        let home = home::of_current_cpu();
        // A move between the two questions would pair one CPU with another's node.
        let has_stayed = home::current_cpu() + 2 == cpu_mark;
        self.cpu_mark.set(if has_stayed { cpu_mark } else { 0 });
        if self.home.replace(home.get()) == home.get() {
            return;
        }
        self.steering.trusted_until.set(0);
        self.set_default_cache(&NO_CACHE);
        for cache in self.caches() {
            if let Some(pool) = cache.pool.get() {
                cache.stats.set_away(pool.node() != home);
            }
        }
    }

    /// Runs code that may reach a user's visitor or callback, during which this thread cannot
    /// allocate from `pool`.
    pub(crate) fn call_out<T>(&self, pool: &Pool, call: impl FnOnce() -> T) -> T {
        let depth = self.call_out_depth.get();
        if let Some(entry) = self.call_outs.get(depth as usize) {
            entry.set(pool.key.0);
        }
        self.slots[pool.key.serial() % SLOTS].set(&NO_CACHE);
        self.call_out_depth.set(depth + 1);
        let outcome = self.outside_accounts(call);
        self.call_out_depth.set(depth);
        outcome
    }

    /// Past the depth that is tracked, every pool that can have visitors counts as calling. The global
    /// heap's cannot, and must go on serving the visitors of others.
    #[inline]
    pub(crate) fn is_calling_out(&self, pool: &Pool) -> bool {
        self.call_outs.get(..self.call_out_depth.get() as usize).map_or_else(
            || pool.source.takes_visitors(),
            |keys| keys.iter().any(|key| key.get() == pool.key.0),
        )
    }
}
