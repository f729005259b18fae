//! mimalloc 3 as the global allocator.
#![allow(unsafe_code)]

use numapool_benches::{heap::Global, worker};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

fn main() -> std::process::ExitCode {
    worker::main(Global(|| mi_collect(true)), &worker::arguments())
}
