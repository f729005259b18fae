//! glibc's calls for tuning and inspecting the heap, which would otherwise act on its unused one.

use std::ffi::c_int;

use super::malloc::keeping_errno;
use crate::adapters::global::pools;
use crate::os::process;
use crate::stack::Stats;

fn live_and_held() -> (usize, usize) {
    let all = pools::placed().chain(pools::existing_unplaced()).map(Stats::read);
    all.fold((0, 0), |(live, held), pool| (live + pool.live_bytes(), held + pool.held_bytes()))
}

#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_pad: usize) -> c_int {
    (keeping_errno(pools::trim) > 0).into()
}

/// glibc's parameters have no counterpart here. Success, because some programs insist on it.
#[unsafe(no_mangle)]
extern "C" fn mallopt(_parameter: c_int, _value: c_int) -> c_int {
    1
}

/// `struct mallinfo` and `struct mallinfo2`, which differ only in the width of their fields.
#[derive(Default)]
#[repr(C)]
struct HeapInfo<N> {
    arena: N,
    not_kept: [N; 6],
    uordblks: N,
    fordblks: N,
    keepcost: N,
}

fn heap_info<N: Default>(narrow: fn(usize) -> N) -> HeapInfo<N> {
    let (live, held) = keeping_errno(live_and_held);
    let (arena, uordblks, fordblks) = (narrow(held), narrow(live), narrow(held - live));
    HeapInfo { arena, uordblks, fordblks, ..HeapInfo::default() }
}

#[unsafe(no_mangle)]
extern "C" fn mallinfo() -> HeapInfo<c_int> {
    heap_info(|bytes| bytes.try_into().unwrap_or(c_int::MAX))
}

#[unsafe(no_mangle)]
extern "C" fn mallinfo2() -> HeapInfo<usize> {
    heap_info(|bytes| bytes)
}

#[unsafe(no_mangle)]
extern "C" fn malloc_stats() {
    let print = |name: std::fmt::Arguments<'_>, stats: Stats| {
        let (live, peak, held) = (stats.live_bytes(), stats.peak_bytes(), stats.held_bytes());
        process::warn(format_args!("{name}: {live} bytes live, {peak} at the peak, {held} held"));
    };
    keeping_errno(|| {
        for stats in pools::placed().map(Stats::read) {
            print(format_args!("node {}", stats.node()), stats);
        }
        if let Some(pool) = pools::existing_unplaced() {
            print(format_args!("unplaced"), Stats::read(pool));
        }
    });
}
