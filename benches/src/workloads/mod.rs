//! The timed workloads. Each returns nanoseconds per operation, where an operation is a free and
//! an allocation unless it says otherwise.

pub(crate) mod churn;
mod large;
#[cfg(feature = "compare")]
mod libraries;
pub(crate) mod threads;

use std::time::Instant;

use crate::heap::Heap;
use churn::Churn;

pub(crate) const KIB: u32 = 1 << 10;
pub(crate) const MIB: u32 = 1 << 20;
pub(crate) const SMALL: (u32, u32) = (16, KIB);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Small,
    Large,
    /// Real Rust libraries on the global allocator, or real programs on `malloc`.
    Program,
}

/// Each workload's name, its group, and what it does.
pub const WORKLOADS: [(&str, Group, &str); 18] = [
    ("small", Group::Small, "16 B to 1 KiB, 4,096 live, one thread"),
    ("small-2", Group::Small, "the same on two threads"),
    ("handoff", Group::Small, "one thread allocates, another frees"),
    ("server", Group::Small, "threads come and go and inherit each other's blocks"),
    ("crowd", Group::Small, "64 threads, 1,024 live blocks each"),
    ("shifting", Group::Small, "200,000 live blocks whose mix of sizes keeps shifting"),
    (
        "batches",
        Group::Small,
        "allocates 100 to 100,000 blocks of 16 to 256 B, then frees them all",
    ),
    (
        "bursts",
        Group::Small,
        "8 threads, 8 B to 16 KB spread evenly, freed in bursts, a share by another thread",
    ),
    (
        "strings",
        Group::Small,
        "short-lived blocks of 8 to 200 B, a quarter of which grow through `realloc`",
    ),
    ("medium-2", Group::Large, "4 KiB to 1 MiB, 256 live, two threads"),
    ("huge", Group::Large, "256 KiB to 64 MiB, 32 live, every page written"),
    ("vectors", Group::Large, "64 vectors that grow by half through `realloc`, up to 16 MiB"),
    ("zeroed", Group::Large, "zeroed, 64 KiB to 16 MiB, 32 live, every page written"),
    (
        "tensors",
        Group::Large,
        "5 to 25 MiB spread evenly, 20 live, each filled with zeros by the caller",
    ),
    (
        "appending",
        Group::Large,
        "two buffers grow in turn through `realloc`, 1 MiB at a time, to 512 MiB each",
    ),
    ("json", Group::Program, "serde_json parses, clones and prints a document"),
    ("syn", Group::Program, "syn parses and clones a Rust file"),
    ("regex", Group::Program, "regex-syntax translates Unicode patterns"),
];

pub(crate) fn run(heap: impl Heap, name: &str) -> Option<f64> {
    let small = Churn { threads: 1, live: 4096, sizes: SMALL, operations: 25_000_000 };
    Some(match name {
        "small" => small.run(heap),
        "small-2" => Churn { threads: 2, ..small }.run(heap),
        "handoff" => threads::handoff(heap),
        "server" => threads::server(heap),
        "crowd" => Churn { threads: 64, live: 1024, operations: 500_000, ..small }.run(heap) / 64.0,
        "shifting" => churn::shifting(heap),
        "batches" => churn::batches(heap),
        "medium-2" => {
            Churn { threads: 2, live: 256, sizes: (4 * KIB, MIB), operations: 1_000_000 }.run(heap)
        }
        "bursts" => threads::bursts(heap),
        "strings" => churn::strings(heap),
        "tensors" => large::tensors(heap),
        "appending" => large::appending(heap),
        "huge" => large::written(heap),
        "vectors" => large::vectors(heap),
        "zeroed" => large::zeroed(heap),
        #[cfg(feature = "compare")]
        "json" => libraries::json(),
        #[cfg(feature = "compare")]
        "syn" => libraries::syn(),
        #[cfg(feature = "compare")]
        "regex" => libraries::regex(),
        _ => return None,
    })
}

pub(crate) fn time_per(operations: usize, work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_nanos() as f64 / operations as f64
}
