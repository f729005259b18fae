//! The tasks to wake when an account must stop. A request's own task often sleeps while those that it
//! has spawned allocate, and would otherwise never get the poll that ends it.
//!
//! None of this is for the allocation path: a wake could enter a scheduler that is itself allocating.

use std::collections::BTreeMap;
use std::task::Waker;

use super::Record;
use crate::os::Mutex;

/// By a key that is each task's own.
pub(super) type Wakers = Mutex<BTreeMap<usize, Waker>>;

impl Record {
    /// The task must check the account after this. The lock orders that against `wake_marked`.
    pub(crate) fn set_waker(&self, key: usize, waker: Option<Waker>) {
        // A waker's code is a user's, so it is dropped after the lock.
        let _earlier = self.wakers.with(|wakers| match waker {
            Some(waker) => wakers.insert(key, waker),
            None => wakers.remove(&key),
        });
    }

    /// Wakes the tasks of this account and those above it, if they are marked.
    #[cold]
    pub(crate) fn wake_marked(&'static self) {
        for account in self.lineage().filter(|account| account.is_marked()) {
            account.wakers.with(std::mem::take).into_values().for_each(Waker::wake);
        }
    }
}
