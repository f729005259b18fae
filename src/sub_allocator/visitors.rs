//! The hooks that see each region on its way in and on its way out.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::{LeafLock, Mutex};
use crate::types::{Cause, Refusal, Region, call_user};

pub(crate) trait Visitor: Send + Sync {
    fn on_alloc(&self, region: Region) -> io::Result<()>;
    fn on_free(&self, region: Region);

    /// What an error from `on_alloc` means for the request.
    fn cause_of(&self, _error: &io::Error) -> Cause {
        Cause::Visitor
    }
}

type List = Arc<[Arc<dyn Visitor>]>;

impl<A, F> Visitor for (A, F)
where
    A: Fn(Region) -> io::Result<()> + Send + Sync,
    F: Fn(Region) + Send + Sync,
{
    fn on_alloc(&self, region: Region) -> io::Result<()> {
        self.0(region)
    }

    fn on_free(&self, region: Region) {
        self.1(region);
    }
}

struct State {
    list: Option<List>,
    sealed: bool,
    /// The owner, and each region that is out. The visitors are dropped with the last of them.
    users: usize,
}

/// A list that can grow until the first region, so that every visitor sees every region.
pub(crate) struct Visitors {
    state: LeafLock<State>,
    adding: Mutex<()>,
    /// Spares pools without visitors the lock. Relaxed: it guards no other data.
    sealed_empty: AtomicBool,
}

impl Visitors {
    pub(crate) const fn new() -> Self {
        let state = LeafLock::new(State { list: None, sealed: false, users: 1 });
        Self { state, adding: Mutex::new(()), sealed_empty: AtomicBool::new(false) }
    }

    /// Returns `false` if it is too late. Allocates, and so is only for set-up.
    pub(crate) fn add(&self, visitor: &Arc<dyn Visitor>) -> bool {
        // Both lists are dropped after the unlock.
        let (is_added, _lists) = self.adding.with(|()| {
            let old = self.state.lock().list.clone();
            let earlier = old.iter().flat_map(|list| list.iter());
            let mut new = Some(earlier.chain([visitor]).cloned().collect());
            let mut state = self.state.lock();
            if !state.sealed {
                std::mem::swap(&mut state.list, &mut new);
            }
            (!state.sealed, [old, new])
        });
        is_added
    }

    /// Ends the time for adding, and returns whether there are any visitors.
    pub(super) fn seal(&self) -> bool {
        if self.sealed_empty.load(Relaxed) {
            return false;
        }
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.sealed, true) && state.list.is_none() {
            self.sealed_empty.store(true, Relaxed);
        }
        !self.sealed_empty.load(Relaxed)
    }

    /// Called once by the owner, and once for each region.
    pub(crate) fn leave(&self) {
        let mut state = self.state.lock();
        state.users -= 1;
        let unused = if state.users == 0 { state.list.take() } else { None };
        drop(state);
        call_user(|| drop(unused));
    }

    pub(super) fn visit_new(&self, region: Region) -> Result<(), Refusal> {
        let mut state = self.state.lock();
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
        let list = self.state.lock().list.clone();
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
