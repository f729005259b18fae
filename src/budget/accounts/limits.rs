//! An account's limit: refusing what would pass it, and marking the accounts that did.
//!
//! Relaxed but for the mark and postings: each limit is kept by one word, and the callback is under a lock.

use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

use super::{Posting, Record};
use crate::os::LeafLock;
use crate::stats::AccountName;
use crate::types::ByteSize;

pub(crate) type Callback = Box<dyn FnOnce(AccountError) + Send>;

/// More than any heap can hold, so that sums with it cannot overflow.
const NO_LIMIT: usize = 1 << 60;

pub(super) struct Limit {
    bytes: AtomicUsize,
    /// With a limit: the live bytes that have been posted, and those that are booked. One word, so that
    /// a block is never both or neither, and private, so that no other process can change it.
    taken: AtomicIsize,
    /// The live bytes when they were last over the limit; zero if they never were.
    passed_at: AtomicUsize,
    /// Its work has passed its own limit or an ancestor's, or it was stopped.
    is_marked: AtomicBool,
    is_stopped: AtomicBool,
    has_callback: AtomicBool,
    callback: LeafLock<Option<Callback>>,
}

impl Limit {
    pub(super) const fn new() -> Self {
        Self {
            bytes: AtomicUsize::new(NO_LIMIT),
            taken: AtomicIsize::new(0),
            passed_at: AtomicUsize::new(0),
            is_marked: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
            has_callback: AtomicBool::new(false),
            callback: LeafLock::new(None),
        }
    }

    pub(super) fn reset(&self, bytes: Option<usize>, callback: Option<Callback>) {
        self.bytes.store(bytes.map_or(NO_LIMIT, |bytes| bytes.min(NO_LIMIT - 1)), Relaxed);
        self.taken.store(0, Relaxed);
        self.passed_at.store(0, Relaxed);
        self.is_marked.store(false, Relaxed);
        self.is_stopped.store(false, Relaxed);
        self.has_callback.store(callback.is_some(), Relaxed);
        if callback.is_some() {
            let earlier = std::mem::replace(&mut *self.callback.lock(), callback);
            drop(earlier);
        }
    }

    pub(super) fn forget_bookings(&self, live: isize) {
        self.taken.store(live, Relaxed);
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(super) fn take_callback(&self) -> Option<Callback> {
        if !self.has_callback.load(Relaxed) {
            return None;
        }
        self.has_callback.store(false, Relaxed);
        self.callback.lock().take()
    }
}

/// The limit that stands in a request's way, and what was live under it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Shortfall {
    pub(crate) limit: usize,
    pub(crate) live: usize,
}

/// Keeps room for a block until it is charged, so that racing requests cannot pass a limit together.
/// Something else must keep the account meanwhile.
pub(crate) struct Booking {
    account: &'static Record,
    bytes: usize,
}

impl Booking {
    /// Gives up to `bytes` of it to the caller, who posts a charge in their place.
    #[inline]
    pub(crate) fn spend(&mut self, bytes: usize) -> isize {
        let spent = bytes.min(self.bytes);
        self.bytes -= spent;
        spent as isize
    }
}

impl Drop for Booking {
    #[inline]
    fn drop(&mut self) {
        self.account.unbook(self.bytes as isize);
    }
}

impl Record {
    #[inline]
    pub(crate) fn limit(&self) -> Option<usize> {
        Some(self.limit.bytes()).filter(|&bytes| bytes != NO_LIMIT)
    }

    /// Acquire pairs with the Release of marking, so that the reason for the mark is seen too.
    #[inline]
    pub(crate) fn is_marked(&self) -> bool {
        self.limit.is_marked.load(Acquire)
    }

    /// A stopped account has room for nothing.
    fn limit_in_force(&self) -> usize {
        if self.limit.is_stopped.load(Relaxed) { 0 } else { self.limit.bytes() }
    }

    /// What may still be posted before this account or one above it passes its limit.
    pub(crate) fn room(&'static self) -> isize {
        let room = |it: &Self| it.limit_in_force() as isize - it.limit.taken.load(Relaxed);
        self.lineage().map(room).min().unwrap_or(0)
    }

    fn limits(&'static self) -> impl Iterator<Item = &'static Limit> {
        self.lineage().map(|account| &account.limit).filter(|limit| limit.bytes() != NO_LIMIT)
    }

    #[inline]
    pub(crate) fn unbook(&'static self, bytes: isize) {
        if bytes != 0 {
            self.limits().for_each(|limit| _ = limit.taken.fetch_sub(bytes, Relaxed));
        }
    }

    /// Makes sure of room for `bytes`, beside what the calling thread has `unposted`.
    pub(crate) fn book(&'static self, bytes: usize, unposted: isize) -> Result<Booking, Shortfall> {
        let bytes = bytes.min(NO_LIMIT);
        let mut booked_on = 0;
        for account in self.lineage() {
            let limit = account.limit_in_force();
            let with_these = |taken: isize| Some(taken + bytes as isize);
            let fits = |taken| with_these(taken).filter(|all| all + unposted <= limit as isize);
            let outcome = match account.limit() {
                Some(_) => {
                    account.limit.taken.try_update(Relaxed, Relaxed, fits).map(|_| booked_on += 1)
                }
                None if limit == 0 => Err(account.posted_live()),
                None => Ok(()),
            };
            if let Err(taken) = outcome {
                self.limits()
                    .take(booked_on)
                    .for_each(|it| _ = it.taken.fetch_sub(bytes as isize, Relaxed));
                return Err(Shortfall { limit, live: (taken + unposted).max(0) as usize });
            }
        }
        Ok(Booking { account: self, bytes })
    }

    /// Counts a posting to `charged` against this account's limit, in place of `booked` bytes. Its
    /// figures must have it already.
    #[inline]
    pub(super) fn take_room(
        &'static self,
        charged: &'static Self,
        posting: Posting,
        booked: isize,
    ) {
        if let Some(limit) = self.limit() {
            // AcqRel pairs with other postings: the one that crosses the limit must see their shares.
            let highest =
                self.limit.taken.fetch_add(posting.net - booked, AcqRel) - booked + posting.high;
            if posting.high > 0 && highest > limit as isize {
                // Other threads' bookings may come to nothing, so they mark nobody.
                let live = self.live_by_shares() - posting.net + posting.high;
                if live > limit as isize {
                    charged.mark_up_to(self, live as usize);
                }
            }
        }
    }

    /// This account's work has taken `limited`, which is it or above it, to `live` bytes.
    #[cold]
    fn mark_up_to(&'static self, limited: &'static Self, live: usize) {
        limited.limit.passed_at.store(live, Relaxed);
        let below = self.lineage().take_while(|account| !account.is(limited));
        below.chain([limited]).for_each(|account| account.limit.is_marked.store(true, Release));
    }

    pub(crate) fn stop(&self) {
        self.limit.is_stopped.store(true, Relaxed);
        self.limit.is_marked.store(true, Release);
    }

    fn error(&self, live: usize, is_stopped: bool) -> AccountError {
        AccountError { name: self.name(), limit: self.limit.bytes(), live, is_stopped }
    }

    /// An ancestor's mark is not inherited, or one greedy request would end its tenant for good.
    #[inline]
    pub(crate) fn check(&'static self) -> Result<(), AccountError> {
        let is_marked = self.is_marked();
        for account in self.lineage() {
            let passed_at = account.limit.passed_at.load(Relaxed);
            if is_marked && passed_at != 0 {
                return Err(account.error(passed_at, false));
            }
            let is_stopped = account.limit.is_stopped.load(Relaxed);
            let limit = account.limit.bytes() as isize;
            if is_stopped
                || account.limit.taken.load(Relaxed) > limit && account.live_by_shares() > limit
            {
                return Err(account.error(account.posted_live().max(0) as usize, is_stopped));
            }
        }
        Ok(())
    }

    pub(crate) fn has_due_callback(&'static self) -> bool {
        let is_due =
            |limit: &Limit| limit.has_callback.load(Relaxed) && limit.passed_at.load(Relaxed) != 0;
        self.lineage().any(|account| is_due(&account.limit))
    }

    /// A callback of this account or one above it that is due, with its argument.
    pub(crate) fn take_due_callback(&'static self) -> Option<(Callback, AccountError)> {
        self.lineage().find_map(|account| match account.limit.passed_at.load(Relaxed) {
            0 => None,
            live => Some((account.limit.take_callback()?, account.error(live, false))),
        })
    }
}

/// An [`Account`](crate::Account) has passed its limit or was stopped. Making one allocates nothing.
#[derive(Clone, Debug)]
pub struct AccountError {
    name: AccountName,
    is_stopped: bool,
    limit: usize,
    live: usize,
}

impl AccountError {
    /// The account whose limit was passed or that was stopped, which may be an ancestor of the one asked.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// That account's limit, if it has one.
    pub fn limit_bytes(&self) -> Option<usize> {
        Some(self.limit).filter(|&bytes| bytes != NO_LIMIT)
    }

    /// Its live bytes as it passed the limit; for a stopped account, when this error was made.
    pub fn live_bytes(&self) -> usize {
        self.live
    }

    /// Whether the cause is [`Account::stop`](crate::Account::stop), and not the limit.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }
}

impl fmt::Display for AccountError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, live, limit) =
            (self.name(), ByteSize::new(self.live), ByteSize::new(self.limit));
        match self.is_stopped {
            true => write!(f, "account {name:?} was stopped with {live} live"),
            false => write!(
                f,
                "account {name:?} passed its limit of {limit}, with {live} live; use less memory \
                 or raise the limit"
            ),
        }
    }
}

impl std::error::Error for AccountError {}
