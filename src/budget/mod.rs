//! Whether a pool may grow, and what a request does meanwhile.
//!
//! A [`Budget`] holds a pool to its limit, and has the queue of waiting requests and the pressure
//! callbacks. [`Headroom`] asks the kernel whether the node and the cgroups really have room.

pub(crate) mod accounts;
mod bookings;
mod headroom;
#[cfg(test)]
mod headroom_tests;
mod pressure;
mod timer;
mod tree;
mod wait;
mod wait_queue;
#[cfg(test)]
mod wake_up_model;

/// What the wait queue is built from, so that a model checker can put its own in their place.
mod sync {
    /// On x86-64 an atomic update, such as the one that ends a lock, is a full fence already.
    #[cfg(target_arch = "x86_64")]
    pub(super) use std::sync::atomic::compiler_fence as fence_after_update;
    #[cfg(not(target_arch = "x86_64"))]
    pub(super) use std::sync::atomic::fence as fence_after_update;
    pub(super) use std::sync::atomic::{AtomicUsize, fence};

    pub(super) use crate::os::LeafLock;
}

pub(crate) use bookings::{Booking, Bookings, PROCESS_BOOKINGS};
pub(crate) use headroom::Headroom;
pub(crate) use pressure::{Callbacks, Watch};
pub(crate) use tree::{Budget, Share};
pub(crate) use wait::{Queues, Turn, Wait};
pub(crate) use wait_queue::WaitQueue;
