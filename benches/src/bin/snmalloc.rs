//! snmalloc as the global allocator. It has no way to trim.

use numapool_benches::{heap::Global, worker};

#[global_allocator]
static ALLOCATOR: snmalloc_rs::SnMalloc = snmalloc_rs::SnMalloc;

fn main() -> std::process::ExitCode {
    worker::main(Global(|| {}), &worker::arguments())
}
