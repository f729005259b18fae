//! `NumaAlloc`'s builder methods, in a program whose global allocator has them.

#[path = "../src/testing/child.rs"]
mod child;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use numapool::{Amount, Cause, NumaAlloc, Policy, WhenFull};

const MIB: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: NumaAlloc = NumaAlloc::new()
    .policy(Policy::Bind)
    .limit(Amount::Bytes(32 * MIB))
    .node_limit(0, Amount::Bytes(48 * MIB))
    .when_full(WhenFull::Wait(Duration::from_millis(20)))
    .watermarks(Amount::Bytes(8 * MIB), Amount::Bytes(16 * MIB))
    .huge_pages(false)
    .release_idle_after(Duration::MAX);

fn fits(bytes: usize) -> bool {
    let mut block = Vec::<u8>::new();
    block.try_reserve_exact(bytes).map(|()| std::hint::black_box(block)).is_ok()
}

#[test]
fn the_programs_settings_hold_and_can_be_changed() {
    static HAS_CALLED: AtomicBool = AtomicBool::new(false);
    child::alone(|| {
        let node = numapool::workers::current_node();
        let _pinned = numapool::workers::pin_current(node).unwrap();
        let limit = if node.get() == 0 { 48 * MIB } else { 32 * MIB };
        let _held = std::hint::black_box(Vec::<u8>::with_capacity(12 * MIB));
        assert!(!fits(limit - 8 * MIB));
        let why = NumaAlloc::last_refusal().unwrap();
        assert_eq!((why.cause(), why.limit_bytes()), (Cause::Limit, Some(limit)));
        assert!(why.waited() >= Duration::from_millis(20));

        NumaAlloc::on_pressure(|_| HAS_CALLED.store(true, SeqCst));
        assert!(fits(2 * MIB) && !HAS_CALLED.load(SeqCst));
        assert!(fits(5 * MIB) && HAS_CALLED.load(SeqCst));
        NumaAlloc::set_limit(node, None).unwrap();
        assert!(fits(limit));
    });
}

#[test]
fn a_variable_overrides_the_program() {
    child::alone_with(
        |command| command.env("NUMAPOOL_LIMIT", "96M"),
        || {
            assert!(NumaAlloc::stats().iter().all(|node| node.limit_bytes() == Some(96 * MIB)));
            assert!(fits(64 * MIB));
        },
    );
}
