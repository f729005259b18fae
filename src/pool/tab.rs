//! Charging a thread's blocks to the account that it is inside.
//!
//! So that threads share no cache line for each block, a thread runs a *tab* in each cache that it
//! uses, and posts it to the account now and then, and when it leaves. Only the owner writes a tab;
//! readers add the tabs up. Relaxed throughout: these are figures.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU32, AtomicU64};

use super::{Pool, Thread, all_pools, fork};
use crate::budget::accounts::{self, Handle, Posting, Record, Shortfall};
use crate::types::{KIB, NodeId};

/// A tab's balance stays within this, either way.
const TAB_BOUND: isize = 32 * KIB as isize;
/// So a thread keeps at most 64 KiB from its account.
const MOST_TABS: usize = 2;

/// All zeros is a closed tab, which takes no charge.
#[repr(C)]
pub(super) struct Tab {
    balance: AtomicIsize,
    /// The most that `balance` has been.
    high: AtomicIsize,
    /// The most that `high` may become: the bound, or the room under the account's limits.
    ceiling: AtomicIsize,
    charged_bytes: AtomicU64,
    allocations: AtomicU64,
    account: AtomicU32,
}

/// A tab's balance after a change that is not yet final.
pub(super) struct Balance(isize);

impl Tab {
    pub(super) const fn new() -> Self {
        Self {
            balance: AtomicIsize::new(0),
            high: AtomicIsize::new(0),
            ceiling: AtomicIsize::new(0),
            charged_bytes: AtomicU64::new(0),
            allocations: AtomicU64::new(0),
            account: AtomicU32::new(0),
        }
    }

    /// Its id, or zero.
    #[inline(always)]
    pub(super) fn account(&self) -> u32 {
        self.account.load(Relaxed)
    }

    /// `None` if the tab must be posted first.
    #[inline(always)]
    pub(super) fn try_charge(&self, size: usize) -> Option<()> {
        let balance = self.balance.load(Relaxed) + size as isize;
        if balance > self.high.load(Relaxed) {
            (balance <= self.ceiling.load(Relaxed)).then_some(())?;
            self.high.store(balance, Relaxed);
        }
        self.balance.store(balance, Relaxed);
        self.charged_bytes.store(self.charged_bytes.load(Relaxed) + size as u64, Relaxed);
        self.allocations.store(self.allocations.load(Relaxed) + 1, Relaxed);
        Some(())
    }

    #[inline(always)]
    pub(super) fn after_credit(&self, size: usize) -> Option<Balance> {
        let balance = self.balance.load(Relaxed) - size as isize;
        (balance >= -TAB_BOUND).then_some(Balance(balance))
    }

    #[inline(always)]
    pub(super) fn settle_credit(&self, Balance(balance): Balance) {
        self.balance.store(balance, Relaxed);
    }

    #[inline]
    fn read(&self) -> Posting {
        Posting {
            net: self.balance.load(Relaxed),
            high: self.high.load(Relaxed),
            charged_bytes: self.charged_bytes.load(Relaxed),
            allocations: self.allocations.load(Relaxed),
        }
    }

    #[inline]
    fn write(&self, posting: Posting) {
        self.balance.store(posting.net, Relaxed);
        self.high.store(posting.high, Relaxed);
        self.charged_bytes.store(posting.charged_bytes, Relaxed);
        self.allocations.store(posting.allocations, Relaxed);
    }

    /// For the owner, or for whoever clears up after a thread that has gone. Such a thread's handle
    /// is never dropped, so the account is there in either case.
    #[inline]
    pub(super) fn close(&self, node: NodeId) {
        if let Some(account) = accounts::by_id(self.account()) {
            let posting = self.read();
            self.write(Posting::default());
            self.ceiling.store(0, Relaxed);
            self.account.store(0, Relaxed);
            account.post(node, posting, 0);
            account.count_tab(-1);
        }
    }
}

/// The account that a thread is inside, and on what terms.
#[derive(Default)]
pub(crate) struct Entered {
    pub(crate) account: Option<Handle>,
    /// Whether a request that would pass a limit fails. Otherwise it marks the account.
    pub(crate) refuses: bool,
}

/// The block that a `realloc` under way will free.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Replaced {
    pub(crate) account: Option<&'static Record>,
    pub(crate) pool: Option<&'static Pool>,
    pub(crate) size: usize,
}

/// The numbers of a thread's account guards, which count from 1.
#[repr(C)]
pub(crate) struct Guards {
    pub(crate) made: Cell<u64>,
    /// The one that is in force.
    pub(crate) newest: Cell<u64>,
    pub(crate) has_dropped_early: Cell<bool>,
}

/// A thread's part in accounts. All zeros is how it starts.
#[repr(C)]
pub(crate) struct Charging {
    /// Stands for a handle.
    account: Cell<Option<&'static Record>>,
    pub(crate) replaced: Cell<Replaced>,
    /// Why an account last refused this thread.
    pub(crate) shortfall: Cell<Shortfall>,
    pub(crate) guards: Guards,
    refuses: Cell<bool>,
    /// Set while a collection that cannot handle failure asks a pool.
    pub(crate) may_overdraw: Cell<bool>,
}

impl Thread {
    #[inline(always)]
    pub(crate) fn account(&self) -> Option<&'static Record> {
        self.charging.account.get()
    }

    /// C has no other way to learn of a limit, so there even a `realloc` from outside is refused.
    #[inline]
    pub(crate) fn is_refusing(&self) -> bool {
        cfg!(numapool_c) || self.charging.refuses.get()
    }

    /// Leaves one account for another, and returns the first.
    pub(crate) fn swap_account(&self, next: Entered) -> Entered {
        let is_inside = next.account.is_some();
        if is_inside {
            // So that the thread leaves the account as it ends.
            self.expect_to_stay();
        }
        if is_inside || self.account().is_some() {
            self.close_tabs();
            self.caches().for_each(|cache| cache.stats.allocated.divert(is_inside));
        }
        let account = self.charging.account.replace(next.account.map(Handle::into_raw));
        let refuses = self.charging.refuses.replace(next.refuses);
        Entered { account: account.map(Handle::from_raw), refuses }
    }

    /// For users' code that runs inside an allocation, and is not the request's work. It must not unwind.
    #[inline]
    pub(crate) fn outside_accounts<T>(&self, call: impl FnOnce() -> T) -> T {
        let before = self.swap_account(Entered::default());
        let outcome = call();
        self.swap_account(before);
        outcome
    }

    fn tabs(&self) -> impl Iterator<Item = (&'static Tab, &'static Pool)> + use<> {
        let open = self.caches().filter(|cache| cache.tab.account() != 0);
        open.filter_map(|cache| Some((&cache.tab, cache.pool.get()?)))
    }

    #[inline]
    pub(crate) fn close_tabs(&self) {
        for (tab, pool) in self.tabs() {
            fork::leave_parents_segment();
            tab.close(pool.node());
        }
    }

    /// What this thread has yet to post to its account.
    #[inline]
    pub(crate) fn unposted(&self) -> isize {
        self.tabs().map(|(tab, _)| tab.balance.load(Relaxed)).sum()
    }

    /// Records a change to `account`: on a tab if the thread is inside it, and otherwise at once. It
    /// takes the place of `booked` bytes.
    #[inline]
    pub(crate) fn post(
        &self,
        account: &'static Record,
        pool: &'static Pool,
        posting: Posting,
        booked: isize,
    ) {
        let is_inside = self.account().is_some_and(|own| own.is(account));
        let Some(tab) = is_inside.then(|| self.cache_of(pool)).flatten().map(|cache| &cache.tab)
        else {
            return self.post_directly(account, pool, posting, booked);
        };
        let is_new = tab.account() == 0;
        if is_new {
            if self.tabs().count() >= MOST_TABS {
                self.close_tabs();
            }
            account.count_tab(1);
            account.note_node(pool.node());
            tab.account.store(account.id(), Relaxed);
            tab.ceiling.store(self.ceiling(account, booked), Relaxed);
        }
        let before = tab.read();
        let sum =
            Posting { high: before.high.max(before.net + posting.high), ..before.beside(posting) };
        let is_too_high = posting.high > 0 && sum.net > tab.ceiling.load(Relaxed);
        if !is_too_high && sum.net >= -TAB_BOUND {
            tab.write(sum);
            return account.unbook(booked);
        }
        tab.write(Posting::default());
        account.post(pool.node(), sum, booked);
        tab.ceiling.store(self.ceiling(account, 0), Relaxed);
    }

    fn post_directly(
        &self,
        account: &'static Record,
        pool: &'static Pool,
        posting: Posting,
        booked: isize,
    ) {
        // The peak of an account above both depends on which came first.
        if self.account().is_some_and(|own| own.lineage().any(|it| it.is(account)))
            && posting.high > 0
        {
            self.close_tabs();
        }
        account.post(pool.node(), posting, booked);
    }

    /// Near a limit the tab ends where the limit does, so that one thread alone meets it exactly.
    fn ceiling(&self, account: &'static Record, booked: isize) -> isize {
        match account.is_marked() && !self.is_refusing() {
            true => TAB_BOUND,
            false => (account.room() + booked).min(TAB_BOUND),
        }
    }
}

/// Passes on each tab that any thread has open for `account` or one below it. `visit` runs under a
/// lock, and must not allocate.
pub(crate) fn for_each_tab(account: &'static Record, mut visit: impl FnMut(NodeId, Posting)) {
    for pool in all_pools().filter(|pool| pool.threads() > 0 && account.may_have_tabs()) {
        for cache in pool.caches.lock().iter() {
            let owner = accounts::by_id(cache.tab.account());
            if owner.is_some_and(|owner| owner.lineage().any(|it| it.is(account))) {
                visit(pool.node(), cache.tab.read());
            }
        }
    }
}
