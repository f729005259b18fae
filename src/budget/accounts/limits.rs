//! An account's limit: refusing what would pass it, and marking the accounts that did.
//!
//! Relaxed but for bookings: a mark publishes nothing but itself, and the callback is under a lock.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::Record;
use crate::os::LeafLock;
use crate::stats::AccountName;
use crate::types::ByteSize;

pub(crate) type Callback = Box<dyn FnOnce(AccountError) + Send>;

/// More than any heap can hold, so that sums with it cannot overflow.
const NO_LIMIT: usize = 1 << 60;

pub(super) struct Limit {
    bytes: AtomicUsize,
    /// Large requests that have been admitted and are not charged yet.
    booked: AtomicUsize,
    /// The live bytes when they were last over the limit; zero if they never were.
    passed_at: AtomicUsize,
    /// Its work has passed its own limit or an ancestor's.
    is_marked: AtomicBool,
    is_stopped: AtomicBool,
    has_callback: AtomicBool,
    callback: LeafLock<Option<Callback>>,
}

impl Limit {
    pub(super) const fn new() -> Self {
        Self {
            bytes: AtomicUsize::new(NO_LIMIT),
            booked: AtomicUsize::new(0),
            passed_at: AtomicUsize::new(0),
            is_marked: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
            has_callback: AtomicBool::new(false),
            callback: LeafLock::new(None),
        }
    }

    pub(super) fn reset(&self, bytes: Option<usize>, callback: Option<Callback>) {
        self.bytes.store(bytes.map_or(NO_LIMIT, |bytes| bytes.min(NO_LIMIT - 1)), Relaxed);
        self.booked.store(0, Relaxed);
        self.passed_at.store(0, Relaxed);
        self.is_marked.store(false, Relaxed);
        self.is_stopped.store(false, Relaxed);
        self.has_callback.store(callback.is_some(), Relaxed);
        if callback.is_some() {
            let earlier = std::mem::replace(&mut *self.callback.lock(), callback);
            drop(earlier);
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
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
    levels: usize,
}

impl Drop for Booking {
    fn drop(&mut self) {
        for account in self.account.lineage().take(self.levels).filter(|it| it.limit().is_some()) {
            // Release pairs with the Acquire in `book`: who misses the booking sees the charge.
            account.limit.booked.fetch_sub(self.bytes, Release);
        }
    }
}

impl Record {
    #[inline]
    pub(crate) fn limit(&self) -> Option<usize> {
        Some(self.limit.bytes()).filter(|&bytes| bytes != NO_LIMIT)
    }

    #[inline]
    pub(crate) fn is_marked(&self) -> bool {
        self.limit.is_marked.load(Relaxed)
    }

    /// A stopped account has room for nothing.
    fn limit_in_force(&self) -> usize {
        if self.limit.is_stopped.load(Relaxed) { 0 } else { self.limit.bytes() }
    }

    /// What may still be posted before this account or one above it passes its limit.
    pub(crate) fn room(&'static self) -> isize {
        let room = |account: &Self| {
            let taken =
                account.posted_live().wrapping_add_unsigned(account.limit.booked.load(Relaxed));
            (account.limit_in_force() as isize).wrapping_sub(taken)
        };
        self.lineage().map(room).min().unwrap_or(0)
    }

    /// Makes sure of room for `bytes`, beside what the calling thread has `unposted`.
    pub(crate) fn book(&'static self, bytes: usize, unposted: isize) -> Result<Booking, Shortfall> {
        let mut booking = Booking { account: self, bytes, levels: 0 };
        for account in self.lineage() {
            let limit = account.limit_in_force();
            let live = || account.posted_live().wrapping_add(unposted).max(0) as usize;
            let fits = |booked: usize| {
                let with_these = booked.saturating_add(bytes);
                (live().saturating_add(with_these) <= limit).then_some(with_these)
            };
            let has_room = match account.limit() {
                Some(_) => account.limit.booked.try_update(Acquire, Acquire, fits).is_ok(),
                None => limit > 0,
            };
            if !has_room {
                return Err(Shortfall { limit, live: live() });
            }
            booking.levels += 1;
        }
        Ok(booking)
    }

    /// This account's work has taken `limited`, which is it or above it, to `live` bytes.
    #[cold]
    pub(super) fn mark_up_to(&'static self, limited: &'static Self, live: usize) {
        limited.limit.passed_at.store(live, Relaxed);
        let below = self.lineage().take_while(|account| !account.is(limited));
        below.chain([limited]).for_each(|account| account.limit.is_marked.store(true, Relaxed));
    }

    pub(crate) fn stop(&self) {
        self.limit.is_stopped.store(true, Relaxed);
    }

    fn error(&self, live: usize, is_stopped: bool) -> AccountError {
        AccountError { name: self.name(), limit: self.limit.bytes(), live, is_stopped }
    }

    /// An ancestor's mark is not inherited, or one greedy request would end its tenant for good.
    #[inline]
    pub(crate) fn check(&'static self) -> Result<(), AccountError> {
        let is_marked = self.is_marked();
        for account in self.lineage() {
            let (live, passed_at) =
                (account.posted_live().max(0) as usize, account.limit.passed_at.load(Relaxed));
            if is_marked && passed_at != 0 {
                return Err(account.error(passed_at, false));
            }
            let is_stopped = account.limit.is_stopped.load(Relaxed);
            if is_stopped || live > account.limit.bytes() {
                return Err(account.error(live, is_stopped));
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
