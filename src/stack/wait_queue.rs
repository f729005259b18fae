//! The requests that wait for one pool's memory, oldest first. Only the first may take any.
//!
//! No wake-up is lost, though the flag that frees read is Relaxed. A waiter joins, arms its waker,
//! and then looks for memory under one of the pool's locks. A free returns memory under the same
//! lock, and then reads the flag. Whichever has the lock second sees what the other did.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::sync::{AtomicUsize, Mutex};

/// Later requests may together take this fraction of the first waiter's size. That keeps a thread
/// that is about to free a large block from being stopped by its own need for a small one.
const COURTESY_DIVISOR: usize = 16;
/// Waiters look in every 50 ms. One that stays away for this long is a future that nobody polls,
/// or a thread that a fork left behind, and it loses its place.
const ABSENCE_MILLIS: u64 = 1000;

/// A last try may jump the queue, but short waits only this often, or a stream of them could
/// starve the first waiter.
const JUMP_MILLIS: u64 = 250;

/// A place in the queue. Lower is older.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

struct Waiter {
    ticket: Ticket,
    size: usize,
    /// Taken by the first wake-up, so that a run of frees wakes once.
    waker: Option<Waker>,
    last_seen: u64,
    courtesy: usize,
}

#[derive(Default)]
struct Line {
    waiters: VecDeque<Waiter>,
    tickets_issued: u64,
    next_jump: u64,
}

pub(super) struct WaitQueue {
    /// The first waiter's size, at least 1; zero when nobody waits.
    first_size: AtomicUsize,
    line: Mutex<Line>,
}

impl WaitQueue {
    pub(super) fn new() -> Self {
        Self { first_size: AtomicUsize::new(0), line: Mutex::new(Line::default()) }
    }

    #[inline(always)]
    pub(super) fn has_waiters(&self) -> bool {
        self.first_size.load(Relaxed) != 0
    }

    /// Whether a block of this size matters enough to the first waiter to skip the thread's cache.
    pub(super) fn is_wanted(&self, size: usize) -> bool {
        size >= self.first_size.load(Relaxed) / COURTESY_DIVISOR
    }

    /// Changes the line, and wakes whoever has come first through that.
    fn edit<T>(&self, change: impl FnOnce(&mut Line) -> T) -> T {
        let mut line = self.line.lock();
        let first_before = line.waiters.front().map(|waiter| waiter.ticket);
        let outcome = change(&mut line);
        let first = line.waiters.front_mut();
        self.first_size.store(first.as_ref().map_or(0, |waiter| waiter.size.max(1)), Relaxed);
        let promoted = first.filter(|waiter| first_before.is_some_and(|old| old < waiter.ticket));
        let waker = promoted.and_then(|waiter| waiter.waker.take());
        drop(line);
        wake(waker);
        outcome
    }

    pub(super) fn issue_ticket(&self) -> Ticket {
        let mut line = self.line.lock();
        line.tickets_issued += 1;
        Ticket(line.tickets_issued)
    }

    /// Takes or keeps the ticket's place, arms its waker, and returns whether it is first.
    pub(super) fn check_in(&self, ticket: Ticket, size: usize, waker: &Waker, now: u64) -> bool {
        let (waker, courtesy) = (Some(waker.clone()), size / COURTESY_DIVISOR);
        // Wakers are users' code, so the old ones are dropped after the unlock.
        let (is_first, _old_waker, _absent) = self.edit(|line| {
            let place = line.waiters.binary_search_by_key(&ticket, |waiter| waiter.ticket);
            let place = place.unwrap_or_else(|place| {
                let waiter = Waiter { ticket, size, waker: None, last_seen: now, courtesy };
                line.waiters.insert(place, waiter);
                place
            });
            line.waiters[place].last_seen = now;
            let old_waker = std::mem::replace(&mut line.waiters[place].waker, waker);
            let absent = line.remove_absent(now);
            (line.waiters.front().is_some_and(|first| first.ticket == ticket), old_waker, absent)
        });
        is_first
    }

    pub(super) fn leave(&self, ticket: Ticket) {
        self.edit(|line| {
            let place = line.waiters.binary_search_by_key(&ticket, |waiter| waiter.ticket);
            line.waiters.remove(place.ok()?)
        });
    }

    /// Whether a request that is not in the queue may go ahead of it.
    pub(super) fn lets_pass(&self, size: usize, now: u64) -> bool {
        let (may_pass, _absent) = self.edit(|line| {
            let absent = line.remove_absent(now);
            let Some(first) = line.waiters.front_mut() else { return (true, absent) };
            let rest = first.courtesy.checked_sub(size.max(1));
            first.courtesy = rest.unwrap_or(first.courtesy);
            (rest.is_some(), absent)
        });
        may_pass
    }

    /// Whether a waiter that is not first may make its last try all the same.
    pub(super) fn lets_jump(&self, waited_millis: u64, now: u64) -> bool {
        let next_jump = &mut self.line.lock().next_jump;
        let may_jump = waited_millis >= JUMP_MILLIS || now >= *next_jump;
        if may_jump {
            *next_jump = now + JUMP_MILLIS;
        }
        may_jump
    }

    #[inline]
    pub(super) fn wake_first(&self) {
        if self.has_waiters() {
            let waker = self.line.lock().waiters.front_mut().and_then(|first| first.waker.take());
            wake(waker);
        }
    }
}

impl Line {
    fn remove_absent(&mut self, now: u64) -> Vec<Waiter> {
        let is_absent = |waiter: &&Waiter| now > waiter.last_seen + ABSENCE_MILLIS;
        let absent = self.waiters.iter().take_while(is_absent).count();
        self.waiters.drain(..absent).collect()
    }
}

/// A free must not unwind, whatever a runtime's waker does.
fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        crate::sub_allocator::call_user(|| waker.wake());
    }
}
