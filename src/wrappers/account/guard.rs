//! Entering and leaving accounts, in whichever order the guards are dropped.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use super::Account;
use crate::budget::accounts::Handle;
use crate::pool::{Entered, Thread};
use crate::stack;

/// What a guard goes back to: an account, and the number of the guard that had entered it.
#[derive(Default)]
struct Before {
    entered: Entered,
    guard: u64,
}

thread_local! {
    /// The guards that were dropped under a newer one, by number. That one goes back past them.
    static DROPPED_EARLY: RefCell<Vec<(u64, Before)>> = const { RefCell::new(Vec::new()) };
}

/// Keeps the thread inside an account; see [`Account::enter`]. The newest guard that is left counts.
#[must_use = "the thread leaves the account when the guard is dropped"]
pub struct AccountGuard {
    number: u64,
    before: Before,
    /// It ends a call, and with itself any guard that has got out of that call.
    ends_a_call: bool,
    not_send: PhantomData<*const ()>,
}

impl AccountGuard {
    #[inline]
    pub(crate) fn new(account: Option<&Account>) -> Self {
        Self::enter(account, false, false)
    }

    #[inline]
    pub(crate) fn for_a_call(account: Option<&Account>, refuses: bool) -> Self {
        Self::enter(account, refuses, true)
    }

    #[inline]
    fn enter(account: Option<&Account>, refuses: bool, ends_a_call: bool) -> Self {
        let thread = Thread::current();
        let (guards, account) = (&thread.charging.guards, account.map(|account| account.0.clone()));
        let number = guards.made.get() + 1;
        guards.made.set(number);
        let entered = thread.swap_account(Entered { account, refuses });
        let before = Before { entered, guard: guards.newest.replace(number) };
        Self { number, before, ends_a_call, not_send: PhantomData }
    }
}

impl Drop for AccountGuard {
    #[inline]
    fn drop(&mut self) {
        let (thread, mut before) = (Thread::current(), std::mem::take(&mut self.before));
        let guards = &thread.charging.guards;
        if guards.newest.get() != self.number && !self.ends_a_call {
            return leave_to_newer(thread, self.number, before);
        }
        if guards.has_dropped_early.get() {
            before = skip_dropped(thread, before);
        }
        guards.newest.set(before.guard);
        note_left(thread.swap_account(before.entered));
    }
}

/// Here the thread is outside the allocator, so it can wake the account's tasks.
#[inline]
fn note_left(left: Entered) {
    if let Some(account) = left.account.as_ref().map(Handle::record).filter(|it| it.is_marked()) {
        stack::tell_of_mark(account);
    }
}

#[cold]
fn leave_to_newer(thread: &Thread, number: u64, before: Before) {
    if number < thread.charging.guards.newest.get() {
        thread.charging.guards.has_dropped_early.set(true);
        // Growing the list may run a callback that has guards of its own.
        thread.outside_accounts(|| {
            let mut dropped = take_dropped();
            dropped.push((number, before));
            put_dropped(dropped);
        });
    }
}

#[cold]
fn skip_dropped(thread: &Thread, mut before: Before) -> Before {
    let mut dropped = take_dropped();
    while let Some(index) = dropped.iter().position(|&(number, _)| number == before.guard) {
        note_left(std::mem::replace(&mut before, dropped.swap_remove(index).1).entered);
    }
    dropped.retain(|&(number, _)| number < before.guard);
    thread.charging.guards.has_dropped_early.set(!dropped.is_empty());
    put_dropped(dropped);
    before
}

/// The list is gone once the thread's destructors have run.
fn take_dropped() -> Vec<(u64, Before)> {
    DROPPED_EARLY.try_with(RefCell::take).unwrap_or_default()
}

fn put_dropped(dropped: Vec<(u64, Before)>) {
    let _ = DROPPED_EARLY.try_with(|list| list.replace(dropped));
}

impl fmt::Debug for AccountGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccountGuard").finish_non_exhaustive()
    }
}
