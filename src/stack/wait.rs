//! One request's wait for memory, on a sleeping thread or in a future.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use super::timer::Alarm;
use super::wait_queue::Ticket;
use super::{Retry, explain};
use crate::os::Signal;
use crate::os::process::coarse_millis;
use crate::pool::{Block, Effort, Layer, Request, Thread};
use crate::types::{AllocError, Cause, Refusal};

/// Memory that other processes free, or that stops in a thread's cache, wakes nobody.
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// Leaves the queue when dropped, which makes a future that holds one safe to cancel.
struct Wait<'a, L: Layer> {
    retry: &'a Retry<L>,
    request: Request,
    ticket: Ticket,
    /// An annex's first waiter also stands in its host's queue, unless all that it lacks is room
    /// to register, which must not hold up the node.
    host_ticket: Option<Ticket>,
    started: Instant,
    /// `None` if it lies beyond the end of the clock.
    deadline: Option<Instant>,
    next_poll: Instant,
    was_first: bool,
    counted_until: Instant,
}

impl<'a, L: Layer> Wait<'a, L> {
    fn begin(retry: &'a Retry<L>, request: Request, patience: Duration) -> Self {
        let counters = retry.pool().counters();
        counters.waits.fetch_add(1, Relaxed);
        counters.waiters.fetch_add(1, Relaxed);
        let started = Instant::now();
        Self {
            retry,
            request,
            ticket: retry.queue.issue_ticket(),
            host_ticket: None,
            started,
            deadline: started.checked_add(patience),
            next_poll: started,
            was_first: false,
            counted_until: started,
        }
    }

    /// Tries if it is this request's turn, and otherwise says when to come back unless woken.
    fn step(&mut self, waker: &Waker) -> ControlFlow<Result<Block, AllocError>, Instant> {
        let leads_own_queue =
            self.retry.queue.check_in(self.ticket, self.request.size, waker, coarse_millis());
        if !leads_own_queue {
            // An older waiter has come in front, and would stand behind this one on the host.
            self.leave_host();
        }
        let is_first = leads_own_queue
            && (self.retry.host.is_none_or(|host| !host.has_waiters()) || self.join_host(waker));
        let now = self.count_time();
        let is_last_try = self.deadline.is_some_and(|deadline| now >= deadline);
        let is_poll_due = now >= self.next_poll;
        if is_first || is_last_try {
            // Reclaiming disturbs every thread, so a mere wake-up does without.
            let is_thorough = is_last_try || is_poll_due || !self.was_first;
            let effort = if is_thorough { Effort::Reclaim } else { Effort::Grow };
            let waited = (now - self.started).as_millis() as u64;
            let has_turn = is_first || self.retry.queue.lets_jump(waited, coarse_millis());
            let layer: &dyn Layer = if has_turn { &self.retry.inner } else { self.retry };
            match self.attempt(layer, effort) {
                Ok(block) => return Break(Ok(block)),
                Err(refusal) if is_last_try || !refusal.cause.may_pass() => {
                    return Break(Err(self.fail(refusal)));
                }
                Err(refusal) if refusal.cause.limits_registration() => self.leave_host(),
                // The host woke nobody for what it got back before this waiter had joined it.
                Err(_) if self.retry.host.is_some() && self.host_ticket.is_none() => {
                    self.join_host(waker);
                    return self.step(waker);
                }
                Err(_) => {}
            }
        }
        self.was_first = is_first;
        if is_poll_due {
            self.next_poll = Instant::now() + POLL_PERIOD;
        }
        Continue(self.deadline.map_or(self.next_poll, |deadline| deadline.min(self.next_poll)))
    }

    /// A wake-up may be for memory that now idles in another pool on the same budget.
    fn attempt(&self, layer: &dyn Layer, effort: Effort) -> Result<Block, Refusal> {
        let (thread, request) = (Thread::current(), self.request.with(effort));
        layer.allocate(thread, request).or_else(|refusal| {
            match effort < Effort::Reclaim
                && layer.pool().take_from_siblings(thread, request, refusal.cause)
            {
                true => layer.allocate(thread, request),
                false => Err(refusal),
            }
        })
    }

    /// Takes or keeps a place in the host's queue, and returns whether it is the first.
    fn join_host(&mut self, waker: &Waker) -> bool {
        self.retry.host.is_none_or(|host| {
            let ticket = *self.host_ticket.get_or_insert_with(|| host.issue_ticket());
            host.check_in(ticket, self.request.size, waker, coarse_millis())
        })
    }

    fn leave_host(&mut self) {
        if let Some((host, ticket)) = self.retry.host.zip(self.host_ticket.take()) {
            host.leave(ticket);
        }
    }

    fn fail(&self, refusal: Refusal) -> AllocError {
        explain(self.retry.pool(), refusal, self.request.size, self.started.elapsed())
    }

    /// As it passes, so that a long wait shows in the figures before it ends.
    fn count_time(&mut self) -> Instant {
        let now = Instant::now();
        let nanos = (now - std::mem::replace(&mut self.counted_until, now)).as_nanos();
        self.retry.pool().counters().wait_nanos.fetch_add(nanos as u64, Relaxed);
        now
    }
}

impl<L: Layer> Drop for Wait<'_, L> {
    fn drop(&mut self) {
        let waited = self.count_time() - self.started;
        crate::trace::wait(self.retry.pool(), self.request.size, waited);
        self.retry.pool().counters().waiters.fetch_sub(1, Relaxed);
        self.leave_host();
        self.retry.queue.leave(self.ticket);
    }
}

/// A waker for a sleeping thread, which leaves the thread's own park token alone. Not parking_lot's
/// types, for the same reason as the timer's.
#[derive(Default)]
struct Bell(Signal);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.raise();
    }
}

impl<L: Layer> Retry<L> {
    /// Sleeps until the request succeeds, or fails after one last try when `patience` runs out.
    pub(crate) fn wait(&self, request: Request, patience: Duration) -> Result<Block, AllocError> {
        let bell = Arc::new(Bell::default());
        let waker = Waker::from(Arc::clone(&bell));
        let mut wait = Wait::begin(self, request, patience);
        loop {
            let until = match wait.step(&waker) {
                Break(outcome) => return outcome,
                Continue(until) => until,
            };
            bell.0.await_for(until.saturating_duration_since(Instant::now()));
        }
    }

    /// As [`wait`](Self::wait). A block is taken only in the poll that returns it.
    pub(crate) async fn wait_async(
        &self,
        request: Request,
        patience: Duration,
    ) -> Result<Block, AllocError> {
        let mut wait = Wait::begin(self, request, patience);
        let mut alarm = None;
        poll_fn(|context| {
            let until = match wait.step(context.waker()) {
                Break(outcome) => return Poll::Ready(outcome),
                Continue(until) => until,
            };
            match Alarm::set(until, context.waker()) {
                Ok(new) => drop(alarm.replace(new)),
                Err(error) => {
                    let refusal = Refusal { cause: Cause::System, source: Some(error) };
                    return Poll::Ready(Err(wait.fail(refusal)));
                }
            }
            Poll::Pending
        })
        .await
    }
}
