//! numapool as the global allocator.

use numapool::NumaAlloc;
use numapool_benches::{heap::Global, worker};

#[global_allocator]
static ALLOCATOR: NumaAlloc = NumaAlloc::new();

fn main() -> std::process::ExitCode {
    worker::main(Global(|| _ = NumaAlloc::trim()), &worker::arguments())
}
