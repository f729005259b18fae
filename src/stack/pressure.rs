//! Decides when a node's pressure callbacks run. Every change of the live bytes that other threads
//! can see takes the slow path, so only that has to look.

use std::sync::atomic::Ordering::Relaxed;

use crate::budget::Watch;
use crate::os::lock;
use crate::pool::{Pool, Thread};
use crate::types::{Pressure, PressureLevel};

/// `None` where no callback may run. In particular, none runs inside another or inside a visitor.
#[inline]
fn watch_of(pool: &Pool, thread: &Thread) -> Option<&'static Watch> {
    pool.budget().watch().filter(|watch| {
        watch.has_callbacks() && !thread.is_in_callback.get() && !thread.is_calling_out(pool.host())
    })
}

/// What counts against the node's limit and is not idle.
fn live_bytes(pool: &Pool, thread: &Thread) -> usize {
    let node = pool.budget().root();
    let own = thread.unpublished_balance(node.counters());
    let placed = node.counters().published_live.load(Relaxed).wrapping_add(own).max(0) as usize;
    let unplaced = node.charged().saturating_sub(node.meter().held());
    placed + unplaced
}

fn marks(watch: &Watch, pool: &Pool) -> (usize, usize) {
    watch.marks(pool.budget().root().lowest_limit(), || pool.host().source().capacity())
}

fn report(watch: &Watch, pool: &Pool, thread: &Thread, level: PressureLevel, refused: usize) {
    let live_bytes = live_bytes(pool, thread);
    let excess_bytes = live_bytes.saturating_sub(marks(watch, pool).0).max(refused);
    let event = Pressure { node: pool.node(), level, live_bytes, excess_bytes };
    thread.is_in_callback.set(true);
    match watch.allocates() {
        true => thread.outside_accounts(|| watch.call(event)),
        false => thread.call_out(pool.host(), || watch.call(event)),
    }
    thread.is_in_callback.set(false);
}

/// Reports a watermark that has been crossed, once.
#[inline]
pub(crate) fn report_crossings(pool: &Pool, thread: &Thread) {
    if let Some(watch) = watch_of(pool, thread) {
        check_marks(watch, pool, thread);
    }
}

#[inline(never)]
fn check_marks(watch: &Watch, pool: &Pool, thread: &Thread) {
    let (low, high) = marks(watch, pool);
    let turn = |to: bool| watch.is_high() != to && !lock::holds_a_lock() && watch.turn(to);
    if live_bytes(pool, thread) >= high && turn(true) {
        report(watch, pool, thread, PressureLevel::High, 0);
    }
    let live = live_bytes(pool, thread);
    if live <= low && live < high && turn(false) {
        report(watch, pool, thread, PressureLevel::Low, 0);
    }
}

/// Reports a request that is about to wait, spill or fail. Returns whether live bytes fell
/// meanwhile, or `None` if no callback ran.
pub(super) fn report_shortage(pool: &Pool, thread: &Thread, size: usize) -> Option<bool> {
    let watch = watch_of(pool, thread).filter(|_| !lock::holds_a_lock())?;
    let before = live_bytes(pool, thread);
    watch.turn(true);
    report(watch, pool, thread, PressureLevel::High, size);
    Some(live_bytes(pool, thread) < before)
}
