//! The hooks that see each region on its way in and on its way out.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::types::{Cause, Refusal, Region};

pub(crate) trait Visitor: Send + Sync {
    fn on_alloc(&self, region: Region) -> io::Result<()>;
    fn on_free(&self, region: Region);

    /// What an error from `on_alloc` means for the request.
    fn cause_of(&self, _error: &io::Error) -> Cause {
        Cause::Visitor
    }
}

type List = Arc<[Arc<dyn Visitor>]>;

/// Runs a user's code, and returns `None` if it panics.
pub(crate) fn call_user<T>(call: impl FnOnce() -> T) -> Option<T> {
    // Dropping a panic's payload may panic in turn.
    let discard =
        |payload| catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget);
    catch_unwind(AssertUnwindSafe(call)).map_err(discard).ok()
}

struct State {
    list: Option<List>,
    sealed: bool,
    /// The owner, and each region that is out. The visitors are dropped with the last of them.
    users: usize,
}

/// A list that can grow until the first region, so that every visitor sees every region.
pub(crate) struct Visitors {
    state: Mutex<State>,
    /// Spares pools without visitors the mutex. Relaxed: it guards no other data.
    sealed_empty: AtomicBool,
}

impl Visitors {
    pub(crate) const fn new() -> Self {
        let state = Mutex::new(State { list: None, sealed: false, users: 1 });
        Self { state, sealed_empty: AtomicBool::new(false) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns `false` if it is too late. Allocates, and so is only for set-up.
    pub(crate) fn add(&self, visitor: &Arc<dyn Visitor>) -> bool {
        let mut state = self.state();
        if !state.sealed {
            let earlier = state.list.iter().flat_map(|list| list.iter());
            state.list = Some(earlier.chain([visitor]).cloned().collect());
        }
        !state.sealed
    }

    /// Ends the time for adding, and returns whether there are any visitors.
    pub(super) fn seal(&self) -> bool {
        if self.sealed_empty.load(Relaxed) {
            return false;
        }
        let mut state = self.state();
        if !std::mem::replace(&mut state.sealed, true) && state.list.is_none() {
            self.sealed_empty.store(true, Relaxed);
        }
        !self.sealed_empty.load(Relaxed)
    }

    /// Called once by the owner, and once for each region.
    pub(crate) fn leave(&self) {
        let mut state = self.state();
        state.users -= 1;
        let unused = if state.users == 0 { state.list.take() } else { None };
        drop(state);
        call_user(|| drop(unused));
    }

    pub(super) fn visit_new(&self, region: Region) -> Result<(), Refusal> {
        let mut state = self.state();
        let list = state.list.clone().ok_or(Cause::Closed)?;
        state.users += 1;
        drop(state);
        let failure = list.iter().enumerate().find_map(|(index, visitor)| {
            match call_user(|| visitor.on_alloc(region)) {
                Some(Ok(())) => None,
                outcome => Some((index, outcome.and_then(Result::err))),
            }
        });
        let Some((accepted, source)) = failure else { return Ok(()) };
        let cause = source.as_ref().map_or(Cause::Visitor, |error| list[accepted].cause_of(error));
        self.undo(list, accepted, region);
        Err(Refusal { cause, source })
    }

    pub(super) fn visit_released(&self, region: Region) {
        let list = self.state().list.clone();
        if let Some(list) = list {
            let all = list.len();
            self.undo(list, all, region);
        }
    }

    fn undo(&self, list: List, accepted: usize, region: Region) {
        for visitor in list[..accepted].iter().rev() {
            call_user(|| visitor.on_free(region));
        }
        drop(list);
        self.leave();
    }
}
