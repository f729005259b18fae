//! Provokes the kernel's automatic NUMA balancing, which must be on.

use std::sync::atomic::AtomicU8;
// The writes matter only as accesses.
use std::sync::atomic::Ordering::Relaxed;

use crate::pages::{Census, range_of};
use crate::{MIB, sys};

/// Memory with no policy, which shows how far the balancer has come.
static BAIT: [AtomicU8; 4 * MIB] = [const { AtomicU8::new(0) }; _];

fn write_bait() {
    BAIT.iter().step_by(sys::page_size()).for_each(|byte| byte.store(1, Relaxed));
}

/// Moves the calling thread to the node `to`, and repeats `write` there until the balancer has
/// brought over pages that were first touched on `from`. Only once in a process.
pub fn draw_pages(from: u32, to: u32, mut write: impl FnMut()) {
    let bait = || Census::of([range_of(&BAIT)]);
    sys::run_on_node(from, write_bait);
    bait().assert_share_on(from, 50.0);
    sys::move_to_node(to);
    while bait().on(to) < bait().total() * 9 / 10 {
        write();
        write_bait();
    }
    // The scan that reached the bait may have marked other pages since they were last written.
    write();
}
