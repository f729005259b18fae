//! A pool's request in its node's queue.

use std::time::Duration;

use super::{Refused, allocate, allocate_in_turn};
use crate::budget::{Turn, Wait};
use crate::pool::{Block, Effort, Pool, Request, Thread};
use crate::trace;
use crate::types::Refusal;

struct Waiter {
    pool: &'static Pool,
    request: Request,
    wait: Wait<'static>,
    /// A wait that ends in a refusal is logged with that, after it.
    is_refused: bool,
}

impl Waiter {
    fn new(pool: &'static Pool, request: Request, patience: Duration) -> Self {
        let (budget, node) = (pool.budget(), pool.budget().root().counters());
        Self {
            pool,
            request,
            wait: Wait::begin(budget.queues(), request.size, patience, Some(node)),
            is_refused: false,
        }
    }

    fn attempt(&self) -> impl Fn(Turn) -> Result<Block, Refusal> + use<> {
        let Self { pool, request, .. } = *self;
        move |turn| {
            if turn.is_thorough {
                pool.family().for_each(Pool::follow_waiters);
            }
            let request =
                request.with(if turn.is_thorough { Effort::Reclaim } else { Effort::Trade });
            let allocate = if turn.is_first { allocate_in_turn } else { allocate };
            allocate(pool, Thread::current(), request)
        }
    }

    fn refused(&mut self, refusal: Refusal) -> Refused {
        self.is_refused = true;
        Refused {
            waited: self.wait.waited(),
            ..Refused::new(self.pool, self.request.size, refusal)
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if !self.is_refused {
            trace::wait(
                self.pool.budget().root().counters(),
                self.request.size,
                self.wait.waited(),
            );
        }
    }
}

/// Sleeps until the request succeeds, or fails after one last try when `patience` runs out.
#[cold]
#[inline(never)]
pub(crate) fn wait(
    pool: &'static Pool,
    request: Request,
    patience: Duration,
) -> Result<Block, Refused> {
    let mut waiter = Waiter::new(pool, request, patience);
    let attempt = waiter.attempt();
    waiter.wait.sleep(attempt).map_err(|refusal| waiter.refused(refusal))
}

/// As [`wait`], for a task.
pub(crate) async fn wait_async(
    pool: &'static Pool,
    request: Request,
    patience: Duration,
) -> Result<Block, Refused> {
    let mut waiter = Waiter::new(pool, request, patience);
    let attempt = waiter.attempt();
    waiter.wait.suspend(attempt).await.map_err(|refusal| waiter.refused(refusal))
}
