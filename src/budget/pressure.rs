//! The callbacks that let a cache evict before anyone waits, and the watermarks that trigger them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::Watermarks;
use crate::os::{LeafLock, Mutex, Once};
use crate::types::{Pressure, call_user};

type Callback = Arc<dyn Fn(Pressure) + Send + Sync>;

/// One registry's callbacks, for all its nodes.
pub(crate) struct Callbacks {
    /// Replaced whole, so that callers can take a copy without allocating.
    list: LeafLock<Option<Arc<[Callback]>>>,
    changing: Mutex<()>,
    /// Relaxed: a thread that sees it set reads the list under its lock.
    any: AtomicBool,
    /// The global heap's may, because any Rust code allocates there.
    may_allocate: bool,
}

impl Callbacks {
    pub(crate) const fn new(may_allocate: bool) -> Self {
        Self {
            list: LeafLock::new(None),
            changing: Mutex::new(()),
            any: AtomicBool::new(false),
            may_allocate,
        }
    }

    pub(crate) fn add(&self, callback: Callback) {
        self.change(|earlier| Some(earlier.iter().cloned().chain([callback]).collect()));
    }

    pub(crate) fn clear(&self) {
        self.change(|_| None);
    }

    fn change(&self, change: impl FnOnce(&[Callback]) -> Option<Arc<[Callback]>>) {
        // Dropped after the unlock, because a callback may own blocks.
        let _old = self.changing.with(|()| {
            let old = self.list.lock().clone();
            let new = change(old.as_deref().unwrap_or_default());
            self.any.store(new.is_some(), Relaxed);
            *self.list.lock() = new;
            old
        });
    }
}

/// One node's state of pressure.
pub(crate) struct Watch {
    callbacks: &'static Callbacks,
    marks: Watermarks,
    /// What the node and the cgroups could give. Read late, since that takes several files.
    capacity: Once<usize>,
    /// Relaxed: it only picks the one thread that reports a crossing.
    is_high: AtomicBool,
}

impl Watch {
    pub(crate) fn new(callbacks: &'static Callbacks, marks: Watermarks) -> Self {
        Self { callbacks, marks, capacity: Once::new(), is_high: AtomicBool::new(false) }
    }

    #[inline]
    pub(crate) fn has_callbacks(&self) -> bool {
        self.callbacks.any.load(Relaxed)
    }

    /// Whether there are callbacks that may allocate from the pool which calls them.
    pub(crate) fn allocates(&self) -> bool {
        self.callbacks.may_allocate && self.has_callbacks()
    }

    /// The low and the high watermark, in bytes.
    pub(crate) fn marks(&self, limit: usize, capacity: impl FnOnce() -> usize) -> (usize, usize) {
        self.marks.within(limit.min(*self.capacity.get_or_init(capacity)))
    }

    pub(crate) fn is_high(&self) -> bool {
        self.is_high.load(Relaxed)
    }

    /// Returns whether this call changed the state.
    pub(crate) fn turn(&self, high: bool) -> bool {
        self.is_high.swap(high, Relaxed) != high
    }

    pub(crate) fn call(&self, event: Pressure) {
        let callbacks = self.callbacks.list.lock().clone().into_iter();
        for callbacks in callbacks {
            callbacks.iter().for_each(|callback| _ = call_user(|| callback(event)));
            call_user(|| drop(callbacks));
        }
    }
}
