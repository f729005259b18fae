//! Whichever `malloc` the process has: glibc's, or a preloaded one.
#![allow(unsafe_code)]

use numapool_benches::{heap::Global, worker};

fn trim() {
    // SAFETY: takes no pointers.
    unsafe { libc::malloc_trim(0) };
}

fn main() -> std::process::ExitCode {
    worker::main(Global(trim), &worker::arguments())
}
