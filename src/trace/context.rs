//! Steps, and the step and operation that each thread is working on.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use super::event::{self, Kind, NAME_WORDS, Tail};
use super::session;

/// A unit of work, such as a request or a batch, to which the [memory log] ties allocations.
///
/// [memory log]: crate::MemoryLog
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step(i64);

impl Step {
    /// Id -1: folding constants, outside any step.
    pub const CONSTANT_FOLDING: Self = Self(-1);
    /// Id -2: constructing a kernel, outside any step.
    pub const KERNEL_CONSTRUCTION: Self = Self(-2);
    /// Id -3: a tensor that outside code allocates.
    pub const EXTERNAL_TENSOR: Self = Self(-3);
    /// Id -4: a buffer for the network.
    pub const NETWORK_BUFFER: Self = Self(-4);
    /// Id -5: a buffer for a serialised message.
    pub const PROTO_BUFFER: Self = Self(-5);
    /// Id -6: whatever a thread does while it has entered no step.
    pub const UNKNOWN: Self = Self(-6);

    /// Starts a step with an id that is new in this process. `handle` names it in reports.
    pub fn begin(handle: &str) -> Self {
        // Relaxed: the ids need only differ.
        static NEXT: AtomicI64 = AtomicI64::new(1);
        let id = NEXT.fetch_add(1, Relaxed);
        if session::is_on() {
            let handle = Name::EMPTY.and_name(handle);
            event::record(Kind::Step, None, [0, 0, id as u64], handle.words());
        }
        Self(id)
    }

    /// The id under which the log knows the step.
    pub fn id(self) -> i64 {
        self.0
    }

    /// Ties the calling thread's allocations to this step and to `operation`, until the guard is
    /// dropped. Guards nest. In async code, do not hold one across an `await`.
    pub fn enter(self, operation: &str) -> StepGuard {
        if !IS_USED.load(Relaxed) {
            IS_USED.store(true, Relaxed);
        }
        let before = CURRENT.replace((self, Name::EMPTY.and_name(operation)));
        StepGuard { before, not_send: PhantomData }
    }
}

type Name = Tail<NAME_WORDS>;

/// Restores the thread's earlier step and operation when dropped; see [`Step::enter`].
#[derive(Debug)]
#[must_use = "the thread leaves the step when the guard is dropped"]
pub struct StepGuard {
    before: (Step, Name),
    not_send: PhantomData<*const ()>,
}

impl Drop for StepGuard {
    fn drop(&mut self) {
        CURRENT.set(self.before);
    }
}

/// Keeps `libnumapool.so` away from thread-local storage, whose first use there may call `malloc`.
/// Relaxed: a thread needs to see only its own store.
static IS_USED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CURRENT: RefCell<(Step, Name)> = const { RefCell::new((Step::UNKNOWN, Name::EMPTY)) };
}

/// Passes on the thread's step and the words of its operation.
#[inline]
pub(super) fn with_current(use_them: impl FnOnce(i64, &[u64])) {
    if !IS_USED.load(Relaxed) {
        return use_them(Step::UNKNOWN.0, &[]);
    }
    CURRENT.with(|current| match current.try_borrow() {
        Ok(current) => use_them(current.0.0, current.1.words()),
        // A signal handler allocates in the middle of a change.
        Err(_) => use_them(Step::UNKNOWN.0, &[]),
    });
}
