//! The `tracking-allocator` crate over mimalloc, counting live bytes by group. A group can be entered by
//! one thread only, so each thread has its own.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use mimalloc::MiMalloc;
use numapool_benches::{heap::Global, worker};
use tracking_allocator::{
    AllocationGroupId, AllocationGroupToken, AllocationRegistry, AllocationTracker, Allocator,
};

#[global_allocator]
static ALLOCATOR: Allocator<MiMalloc> = Allocator::from_allocator(MiMalloc);

#[repr(align(128))]
struct Live(AtomicUsize);

static LIVE: [Live; 128] = [const { Live(AtomicUsize::new(0)) }; _];

fn live(group: &AllocationGroupId) -> &'static AtomicUsize {
    &LIVE[group.as_usize().get() % LIVE.len()].0
}

struct Counter;

impl AllocationTracker for Counter {
    fn allocated(&self, _: usize, size: usize, _: usize, group: AllocationGroupId) {
        live(&group).fetch_add(size, Relaxed);
    }

    fn deallocated(
        &self,
        _: usize,
        size: usize,
        _: usize,
        charged: AllocationGroupId,
        _: AllocationGroupId,
    ) {
        live(&charged).fetch_sub(size, Relaxed);
    }
}

fn main() -> std::process::ExitCode {
    AllocationRegistry::set_global_tracker(Counter).expect("this is the only tracker");
    AllocationRegistry::enable_tracking();
    worker::begin_each_thread_with(|| {
        let group = AllocationGroupToken::register().expect("there are ids left");
        std::mem::forget(Box::leak(Box::new(group)).enter());
    });
    worker::main(Global(|| {}), &worker::arguments())
}
