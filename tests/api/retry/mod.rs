//! Requests that find their pool full.

mod deadlines;
mod explanations;
mod fairness;
mod wake_ups;

use std::thread::{self, JoinHandle};

use numapool::{AllocError, NodePool};

use crate::support::{Block, PATIENT, wait_until};

/// Returns once the request has been counted as waiting.
fn start_waiter(pool: NodePool, size: usize) -> JoinHandle<Result<Block, AllocError>> {
    let before = pool.stats().waits();
    let waiter = thread::spawn(move || Block::new(pool.when_full(PATIENT), size));
    wait_until(|| pool.stats().waits() > before);
    waiter
}
