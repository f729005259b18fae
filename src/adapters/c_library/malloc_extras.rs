//! glibc's calls for tuning and inspecting the heap, which would otherwise act on its unused one.
//! `malloc` exports them.

use std::ffi::c_int;
use std::fmt::{self, Write};

use super::errors::keeping_errno;
use crate::os::process;
use crate::pool;
use crate::registry::global;
use crate::stats::Stats;

fn each_pools_stats() -> impl Iterator<Item = Stats> {
    global::stats().chain(global::unplaced_stats())
}

/// What glibc's reports have a place for, in bytes.
#[derive(Clone, Copy, Default)]
struct Figures {
    live: usize,
    held: usize,
    held_peak: usize,
}

impl Figures {
    fn of(stats: Stats) -> Self {
        let (live, held) = (stats.live_bytes(), stats.held_bytes());
        Self { live, held, held_peak: stats.held_peak_bytes() }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            live: self.live + other.live,
            held: self.held + other.held,
            held_peak: self.held_peak + other.held_peak,
        }
    }

    fn idle(self) -> usize {
        self.held.saturating_sub(self.live)
    }
}

pub(super) fn trim() -> c_int {
    (keeping_errno(global::trim) > 0).into()
}

/// Most of glibc's parameters have no counterpart here. Success, because some programs insist on it.
pub(super) fn set_option(parameter: c_int, value: c_int) -> c_int {
    match parameter {
        libc::M_TRIM_THRESHOLD => pool::set_idle_floor(value.try_into().unwrap_or(usize::MAX)),
        libc::M_MMAP_MAX => pool::hold_floor_for_all_sizes(value == 0),
        _ => {}
    }
    1
}

/// `struct mallinfo` and `struct mallinfo2`, which differ only in the width of their fields.
#[derive(Default)]
#[repr(C)]
pub(super) struct HeapInfo<N> {
    arena: N,
    not_kept: [N; 6],
    uordblks: N,
    fordblks: N,
    keepcost: N,
}

pub(super) fn heap_info<N: Default>(narrow: fn(usize) -> N) -> HeapInfo<N> {
    let all = keeping_errno(|| {
        each_pools_stats().map(Figures::of).fold(Figures::default(), Figures::plus)
    });
    let (arena, uordblks, fordblks) = (narrow(all.held), narrow(all.live), narrow(all.idle()));
    HeapInfo { arena, uordblks, fordblks, ..HeapInfo::default() }
}

pub(super) fn print_stats() {
    let print = |name: fmt::Arguments<'_>, stats: Stats| {
        let (live, peak, held) = (stats.live_bytes(), stats.peak_bytes(), stats.held_bytes());
        process::warn(format_args!("{name}: {live} bytes live, {peak} at the peak, {held} held"));
    };
    keeping_errno(|| {
        for stats in global::stats() {
            print(format_args!("node {}", stats.node()), stats);
        }
        if let Some(stats) = global::unplaced_stats() {
            print(format_args!("unplaced"), stats);
        }
    });
}

/// `malloc_info`'s document, with a `heap` for each pool. No lock is held while `out` is called.
pub(super) fn write_xml(out: &mut dyn Write) -> fmt::Result {
    // Idle memory is all reported as one free chunk, and no block is counted as mapped by itself.
    let write_totals = |out: &mut dyn Write, figures: Figures, mapped: &str| {
        let (Figures { held, held_peak, .. }, idle) = (figures, figures.idle());
        let chunks = u8::from(idle > 0);
        write!(
            out,
            "<total type=\"fast\" count=\"0\" size=\"0\"/>\n\
             <total type=\"rest\" count=\"{chunks}\" size=\"{idle}\"/>\n\
             {mapped}\
             <system type=\"current\" size=\"{held}\"/>\n\
             <system type=\"max\" size=\"{held_peak}\"/>\n\
             <aspace type=\"total\" size=\"{held}\"/>\n\
             <aspace type=\"mprotect\" size=\"{held}\"/>\n"
        )
    };
    writeln!(out, "<malloc version=\"1\">")?;
    let mut all = Figures::default();
    for (number, figures) in each_pools_stats().map(Figures::of).enumerate() {
        writeln!(out, "<heap nr=\"{number}\">\n<sizes>\n</sizes>")?;
        write_totals(out, figures, "")?;
        writeln!(out, "</heap>")?;
        all = all.plus(figures);
    }
    write_totals(out, all, "<total type=\"mmap\" count=\"0\" size=\"0\"/>\n")?;
    writeln!(out, "</malloc>")
}
