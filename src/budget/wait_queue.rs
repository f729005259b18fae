//! The requests that wait for one budget's memory, oldest first. Only the first may take any.
//!
//! Threads wait here inside `malloc`, so nothing allocates. Wakers are users' code, and are called
//! and dropped only with the lock released.
//!
//! No wake-up is lost, though the flag that frees read is Relaxed. A waiter joins, arms its waker,
//! and then looks for memory. A free returns memory, and then reads the flag. Each has a full fence
//! between its two steps, so whichever fence comes second sees what the other side did.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use super::sync::{AtomicUsize, LeafLock, fence, fence_after_update};
use crate::os::{MappedVec, at_fork};
use crate::types::call_user;

/// Later requests may together take this fraction of the first waiter's size. That keeps a thread
/// that is about to free a large block from being stopped by its own need for a small one.
const COURTESY_DIVISOR: usize = 16;
/// Waiters look in every 50 ms. One that stays away for this long is a future that nobody polls,
/// and it loses its place.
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
    /// What later requests may still take ahead of this one.
    courtesy: usize,
}

struct Line {
    /// In order of ticket.
    waiters: MappedVec<Waiter>,
    tickets_issued: u64,
    next_jump: u64,
    generation: u32,
}

impl Line {
    fn place_of(&self, ticket: Ticket) -> Result<usize, usize> {
        self.waiters.binary_search_by_key(&ticket, |waiter| waiter.ticket)
    }
}

pub(crate) struct WaitQueue {
    /// The first waiter's size, at least 1; zero when nobody waits.
    first_size: AtomicUsize,
    line: LeafLock<Line>,
}

impl WaitQueue {
    pub(crate) fn new() -> Self {
        let line =
            Line { waiters: MappedVec::new(), tickets_issued: 0, next_jump: 0, generation: 0 };
        Self { first_size: AtomicUsize::new(0), line: LeafLock::new(line) }
    }

    #[inline(always)]
    pub(crate) fn has_waiters(&self) -> bool {
        self.first_size.load(Relaxed) != 0
    }

    /// Whether a block of this size matters enough to the first waiter to skip the thread's cache.
    pub(crate) fn is_wanted(&self, size: usize) -> bool {
        size >= self.first_size.load(Relaxed) / COURTESY_DIVISOR
    }

    /// Changes the line, and wakes whoever has come first through that.
    fn edit<T>(&self, change: impl FnOnce(&mut Line) -> T) -> T {
        let generation = at_fork::generation();
        let mut line = self.line.lock();
        // In a forked child, the parent's waiters will never take their turn.
        if std::mem::replace(&mut line.generation, generation) != generation {
            line.waiters.forget_all();
        }
        let first_before = line.waiters.first().map(|waiter| waiter.ticket);
        let outcome = change(&mut line);
        let first = line.waiters.first_mut();
        self.first_size.store(first.as_ref().map_or(0, |waiter| waiter.size.max(1)), Relaxed);
        let promoted = first.filter(|waiter| first_before.is_some_and(|old| old < waiter.ticket));
        let waker = promoted.and_then(|waiter| waiter.waker.take());
        drop(line);
        wake(waker);
        outcome
    }

    fn remove_absent(&self, now: u64) {
        let remove_first = |line: &mut Line| {
            let is_absent = now > line.waiters.first()?.last_seen + ABSENCE_MILLIS;
            is_absent.then(|| line.waiters.remove(0))?
        };
        while let Some(absent) = self.edit(remove_first) {
            call_user(|| drop(absent));
        }
    }

    pub(super) fn issue_ticket(&self) -> Ticket {
        let mut line = self.line.lock();
        line.tickets_issued += 1;
        Ticket(line.tickets_issued)
    }

    /// Takes or keeps the ticket's place, arms its waker, and returns whether it is first.
    pub(super) fn check_in(&self, ticket: Ticket, size: usize, waker: &Waker, now: u64) -> bool {
        let (waker, courtesy) = (Some(waker.clone()), size / COURTESY_DIVISOR);
        let mut arrived = Waiter { ticket, size, waker, last_seen: now, courtesy };
        let enter = |line: &mut Line| match line.place_of(ticket) {
            Ok(place) => {
                arrived.courtesy = line.waiters[place].courtesy;
                (place, Some(std::mem::replace(&mut line.waiters[place], arrived)))
            }
            // Without memory for the line, the waiter goes by polling alone.
            Err(place) => (place, line.waiters.insert(place, arrived).err()),
        };
        let ((place, _replaced), first_seen) = self
            .edit(|line| (enter(line), line.waiters.first().map_or(now, |first| first.last_seen)));
        // Pairs with the fence in `wake_after_free`.
        fence(SeqCst);
        if now > first_seen + ABSENCE_MILLIS {
            self.remove_absent(now);
            return self.edit(|line| line.place_of(ticket) == Ok(0));
        }
        place == 0
    }

    pub(super) fn leave(&self, ticket: Ticket) {
        self.edit(|line| line.waiters.remove(line.place_of(ticket).ok()?));
    }

    /// Whether a request that is not in the queue may go ahead of it.
    pub(super) fn lets_pass(&self, size: usize, now: u64) -> bool {
        self.remove_absent(now);
        self.edit(|line| {
            let Some(first) = line.waiters.first_mut() else { return true };
            first.courtesy.checked_sub(size.max(1)).map(|rest| first.courtesy = rest).is_some()
        })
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

    /// For a caller that has returned memory by an atomic update, or under a lock.
    #[inline]
    pub(crate) fn wake_after_free(&self) {
        // Pairs with the fence in `check_in`.
        fence_after_update(SeqCst);
        self.wake_first();
    }

    #[inline]
    pub(crate) fn wake_first(&self) {
        if self.has_waiters() {
            wake(self.edit(|line| line.waiters.first_mut().and_then(|first| first.waker.take())));
        }
    }
}

/// A free must not unwind, whatever a runtime's waker does.
fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        call_user(|| waker.wake());
    }
}
