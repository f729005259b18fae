//! Waiting for memory, over any allocator.

use std::alloc::Layout;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use crate::budget::{Queues, Wait, WaitQueue};
use crate::os::is_forking;
use crate::pool;
use crate::types::{AllocError, Allocator, Cause};

/// Wraps an allocator so that a request which finds no room waits, as
/// [`WhenFull::Wait`](crate::WhenFull::Wait) makes a pool's.
///
/// Waiters queue oldest first. A free through the wrapper or a clone of it wakes the first, which
/// also tries every 50 ms, and each makes one last try at its deadline. Only a shortage is waited
/// for, such as [`Cause::Limit`] or [`Cause::NodeFull`]; other errors come back at once.
///
/// ```
/// use std::time::Duration;
/// use numapool::{Buffer, PoolConfig, ProcessState, Retry, WhenFull};
///
/// let state = ProcessState::with_config(PoolConfig::new().limit(4 << 20).when_full(WhenFull::Fail))?;
/// let patient = Retry::new(state.local_pool()?, Duration::from_secs(60));
///
/// let first = Buffer::<u8, _>::zeroed(patient.clone(), 3 << 20)?;
/// let second = std::thread::spawn(|| Buffer::<u8, _>::zeroed(patient, 3 << 20).is_ok());
/// drop(first);
/// assert!(second.join().unwrap());
/// # Ok::<(), numapool::Error>(())
/// ```
pub struct Retry<A>(Arc<Shared<A>>);

struct Shared<A> {
    allocator: A,
    patience: Duration,
    queue: WaitQueue,
}

type Outcome = Result<NonNull<[u8]>, AllocError>;

impl<A: Allocator> Retry<A> {
    /// Each request waits for at most `patience`. `Duration::MAX` means for ever.
    pub fn new(allocator: A, patience: Duration) -> Self {
        pool::prepare_process();
        Self(Arc::new(Shared { allocator, patience, queue: WaitQueue::new() }))
    }

    /// The allocator inside.
    pub fn inner(&self) -> &A {
        &self.0.allocator
    }

    fn retry(&self, size: usize, attempt: impl Fn(&A) -> Outcome) -> Outcome {
        let Shared { allocator, patience, queue } = &*self.0;
        let queues = Queues { own: queue, host: None };
        let behind_queue = || match size == 0 || queues.lets_pass(size) {
            true => attempt(allocator),
            false => Err(AllocError::new(Cause::Queued, size)),
        };
        match behind_queue() {
            Err(error) if error.cause().is_shortage() && !patience.is_zero() && !is_forking() => {}
            outcome => return outcome,
        }
        let mut wait = Wait::begin(queues, size, *patience, None);
        wait.sleep(|turn| if turn.is_first { attempt(allocator) } else { behind_queue() })
            .map_err(|error| error.after_waiting(wait.waited()))
    }

    fn wake_first(&self) {
        // An allocator that frees by a plain store can lose a wake-up, which costs one poll period.
        self.0.queue.wake_after_free();
    }
}

impl<A> Clone for Retry<A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<A> fmt::Debug for Retry<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry").field("patience", &self.0.patience).finish_non_exhaustive()
    }
}

// SAFETY: every block comes from and returns to the one allocator that all clones share.
unsafe impl<A: Allocator> Allocator for Retry<A> {
    fn allocate(&self, layout: Layout) -> Outcome {
        self.retry(layout.size(), |allocator| allocator.allocate(layout))
    }

    fn allocate_zeroed(&self, layout: Layout) -> Outcome {
        self.retry(layout.size(), |allocator| allocator.allocate_zeroed(layout))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) -> usize {
        // SAFETY: the block is live in the wrapped allocator.
        let freed = unsafe { self.0.allocator.deallocate(block, layout) };
        self.wake_first();
        freed
    }

    unsafe fn granted_size(&self, block: NonNull<u8>, layout: Layout) -> usize {
        // SAFETY: the block is live in the wrapped allocator.
        unsafe { self.0.allocator.granted_size(block, layout) }
    }

    unsafe fn reallocate(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
        // A shrink passes the queue, since it is what the waiters need.
        let queued_size = if new.size() > old.size() { new.size() } else { 0 };
        // SAFETY: the block stays live in the wrapped allocator until a call succeeds.
        self.retry(queued_size, |allocator| unsafe { allocator.reallocate(block, old, new) })
            .inspect(|_| self.wake_first())
    }
}
