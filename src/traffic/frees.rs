//! What the allocator takes to free a small block.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::sampler::{Samples, Schedule, Task, on_cpu, on_cpus};
use super::{Figure, buffer};
use crate::buffers::Buffer;
use crate::os::{Kernel, Linux};
use crate::registry::NodePool;
use crate::types::{AllocError, Error};

const BLOCK_BYTES: usize = 64;
/// Many times what a thread caches, so that nearly all go back to their slabs.
const BLOCKS_PER_BATCH: usize = 2048;

type Batch = Vec<Buffer<u8>>;
type Outcome = Result<(Figure, Option<f64>), Error>;

fn allocate(pool: NodePool) -> Result<Batch, AllocError> {
    (0..BLOCKS_PER_BATCH).map(|_| Buffer::filled(pool, BLOCK_BYTES, 1)).collect()
}

/// The time of one free on `cpu`, and the share of the blocks' pages that is on the pool's node.
/// The blocks are allocated on `partner`, or else by the thread that frees them.
pub(super) fn measure(
    pool: NodePool,
    cpu: u32,
    partner: Option<u32>,
    schedule: Schedule,
) -> Outcome {
    let Some(partner) = partner else {
        return on_cpu(cpu, || time_frees(pool, || allocate(pool), schedule))?;
    };
    // The threads take turns, so that no free waits for an allocation's lock.
    let ((ask, asked), (send, sent)) = (mpsc::channel(), mpsc::channel());
    let supply: Task<'_, Option<Outcome>> = Box::new(move |_| {
        asked.iter().for_each(|()| _ = send.send(allocate(pool)));
        None
    });
    let free: Task<'_, _> = Box::new(move |_| {
        let next = || ask.send(()).ok().and_then(|()| sent.recv().ok());
        Some(time_frees(pool, || next().expect("the supplier outlasts its orders"), schedule))
    });
    on_cpus([(cpu, free), (partner, supply)])?.remove(0).expect("the first task measures")
}

/// Only the frees are timed. Each window has at least one batch.
fn time_frees(
    pool: NodePool,
    mut next: impl FnMut() -> Result<Batch, AllocError>,
    schedule: Schedule,
) -> Outcome {
    let (mut own, mut rates) = (Batch::with_capacity(BLOCKS_PER_BATCH), Vec::new());
    let start = Instant::now();
    for window in 1..=schedule.samples as u32 + 1 {
        let (mut frees, mut spent) = (0, Duration::ZERO);
        while spent.is_zero() || start.elapsed() < schedule.length * window {
            // Moving the handles brings them into this CPU's cache before the clock starts.
            own.append(&mut next()?);
            frees += own.len();
            let before = Instant::now();
            own.clear();
            spent += before.elapsed();
        }
        rates.push(frees as f64 / spent.as_secs_f64());
    }
    let samples = Samples { rates: rates.split_off(1), cpu_share: 1.0, stalled: false };
    Ok((Figure::nanoseconds(&samples), percent_on_node(pool, next()?)?))
}

fn percent_on_node(pool: NodePool, mut batch: Batch) -> Result<Option<f64>, Error> {
    let page_size = Linux.page_size();
    batch.sort_unstable_by_key(|block| block.as_ptr());
    batch.dedup_by_key(|block| block.as_ptr().addr() / page_size);
    let pages = batch.iter().map(|block| buffer::percent_on(pool.node(), block));
    Ok(pages.sum::<Result<Option<f64>, Error>>()?.map(|sum| sum / batch.len() as f64))
}
