//! Whether a pool may grow: its limit, and the room on its node and in its cgroups.

mod headroom;
#[cfg(test)]
mod headroom_tests;
mod tree;

pub(crate) use headroom::{Booking, Bookings, Headroom, PROCESS_BOOKINGS};
pub(crate) use tree::{Budget, RegionWatcher, watch_regions};
