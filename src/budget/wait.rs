//! One request's wait for memory, on a sleeping thread or in a future. This is the only loop that
//! waits: pools, the global heap and `Retry` differ only in what they try on each turn.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::WaitQueue;
use super::timer::Alarm;
use super::wait_queue::Ticket;
use crate::os::Bell;
use crate::os::process::{coarse_millis, nanos};
use crate::stats::Counters;
use crate::types::{Cause, HasCause, Refusal};

/// Memory that other processes free wakes nobody, so waiters also look this often.
const POLL_NANOS: u64 = 50_000_000;

/// The queues that a request must stay behind.
#[derive(Clone, Copy)]
pub(crate) struct Queues<'a> {
    pub(crate) own: &'a WaitQueue,
    /// For a staging pool, its node's queue. Its first waiter stands in that one too, unless all
    /// that it lacks is room to register, which must not hold up the node.
    pub(crate) host: Option<&'a WaitQueue>,
}

impl Queues<'_> {
    #[inline]
    pub(crate) fn has_waiters(self) -> bool {
        self.own.has_waiters() || self.host.is_some_and(WaitQueue::has_waiters)
    }

    /// Whether a request that is not queued may try now.
    pub(crate) fn lets_pass(self, size: usize) -> bool {
        let lets_pass = |it: &WaitQueue| !it.has_waiters() || it.lets_pass(size, coarse_millis());
        lets_pass(self.own) && self.host.is_none_or(lets_pass)
    }

    #[inline]
    pub(crate) fn wake_first(self) {
        self.own.wake_after_free();
        if let Some(host) = self.host {
            host.wake_first();
        }
    }
}

/// What a waiter may do on one try.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    /// Otherwise this is its last try, and it must stay behind the queue like a new request.
    pub(crate) is_first: bool,
    /// Otherwise it was only woken, which is not worth disturbing every thread for.
    pub(crate) is_thorough: bool,
}

/// Leaves the queue when dropped, which makes a future that holds one safe to cancel. Times are
/// monotonic nanoseconds.
pub(crate) struct Wait<'a> {
    queues: Queues<'a>,
    size: usize,
    counters: Option<&'a Counters>,
    ticket: Ticket,
    host_ticket: Option<Ticket>,
    started: u64,
    deadline: u64,
    next_poll: u64,
    was_first: bool,
    counted_until: u64,
}

impl<'a> Wait<'a> {
    pub(crate) fn begin(
        queues: Queues<'a>,
        size: usize,
        patience: Duration,
        counters: Option<&'a Counters>,
    ) -> Self {
        if let Some(counters) = counters {
            counters.waits.fetch_add(1, Relaxed);
            counters.waiters.fetch_add(1, Relaxed);
        }
        let started = nanos();
        Self {
            queues,
            size,
            counters,
            ticket: queues.own.issue_ticket(),
            host_ticket: None,
            started,
            deadline: started.saturating_add(patience.as_nanos().try_into().unwrap_or(u64::MAX)),
            next_poll: started,
            was_first: false,
            counted_until: started,
        }
    }

    pub(crate) fn waited(&self) -> Duration {
        Duration::from_nanos(nanos().saturating_sub(self.started))
    }

    /// Sleeps until `attempt` succeeds, or fails after one last try at the deadline.
    pub(crate) fn sleep<T, E: HasCause>(
        &mut self,
        mut attempt: impl FnMut(Turn) -> Result<T, E>,
    ) -> Result<T, E> {
        let bell = Bell::shared();
        loop {
            let rings = bell.rings();
            match self.step(&bell.waker(), &mut attempt) {
                Break(outcome) => return outcome,
                Continue(until) => {
                    bell.sleep(rings, Duration::from_nanos(until.saturating_sub(nanos())));
                }
            }
        }
    }

    /// As [`sleep`](Self::sleep). Memory is taken only in the poll that returns it.
    pub(crate) async fn suspend<T>(
        &mut self,
        mut attempt: impl FnMut(Turn) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut alarm = None;
        poll_fn(|context| {
            let until = match self.step(context.waker(), &mut attempt) {
                Break(outcome) => return Poll::Ready(outcome),
                Continue(until) => until,
            };
            let no_timer = |error| Refusal { cause: Cause::System, source: Some(error) };
            drop(alarm.replace(Alarm::set(until, context.waker()).map_err(no_timer)?));
            Poll::Pending
        })
        .await
    }

    /// Tries if it is this request's turn, and otherwise says when to come back unless woken.
    fn step<T, E: HasCause>(
        &mut self,
        waker: &Waker,
        attempt: &mut impl FnMut(Turn) -> Result<T, E>,
    ) -> ControlFlow<Result<T, E>, u64> {
        let Queues { own, host } = self.queues;
        let leads_own_queue = own.check_in(self.ticket, self.size, waker, coarse_millis());
        if !leads_own_queue {
            // An older waiter has come in front, and would stand behind this one on the host.
            self.leave_host();
        }
        let is_first =
            leads_own_queue && (host.is_none_or(|it| !it.has_waiters()) || self.join_host(waker));
        let now = self.count_time();
        let (is_last_try, is_poll_due) = (now >= self.deadline, now >= self.next_poll);
        if is_first || is_last_try {
            let waited_millis = (now - self.started) / 1_000_000;
            let turn = Turn {
                is_first: is_first || own.lets_jump(waited_millis, coarse_millis()),
                is_thorough: is_last_try || is_poll_due || !self.was_first,
            };
            match attempt(turn) {
                Err(refusal) if refusal.cause().is_shortage() && !is_last_try => {
                    if refusal.cause().limits_registration() {
                        self.leave_host();
                    } else if host.is_some() && self.host_ticket.is_none() {
                        // What the host got back before this waiter joined it woke nobody.
                        self.join_host(waker);
                        return self.step(waker, attempt);
                    }
                }
                outcome => return Break(outcome),
            }
        }
        self.was_first = is_first;
        if is_poll_due {
            self.next_poll = nanos() + POLL_NANOS;
        }
        Continue(self.deadline.min(self.next_poll))
    }

    /// Takes or keeps a place in the host's queue, and returns whether it is the first.
    fn join_host(&mut self, waker: &Waker) -> bool {
        self.queues.host.is_none_or(|host| {
            let ticket = *self.host_ticket.get_or_insert_with(|| host.issue_ticket());
            host.check_in(ticket, self.size, waker, coarse_millis())
        })
    }

    fn leave_host(&mut self) {
        if let Some((host, ticket)) = self.queues.host.zip(self.host_ticket.take()) {
            host.leave(ticket);
        }
    }

    /// Counts time as it passes, so that a long wait shows in the figures before it ends.
    fn count_time(&mut self) -> u64 {
        let now = nanos().max(self.counted_until);
        let passed = now - std::mem::replace(&mut self.counted_until, now);
        if let Some(counters) = self.counters {
            counters.wait_nanos.fetch_add(passed, Relaxed);
        }
        now
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.count_time();
        if let Some(counters) = self.counters {
            // A forked child counts from zero, even if a waiting future came with it.
            counters.waiters.update(Relaxed, Relaxed, |waiters| waiters.saturating_sub(1));
        }
        self.leave_host();
        self.queues.own.leave(self.ticket);
    }
}
