//! numapool on a kernel with several nodes. Each module lists its own tests.

use std::process::ExitCode;

mod machines;

fn main() -> ExitCode {
    let modules = [machines::tests];
    numa_tests::main(modules.iter().flat_map(|tests| tests()).collect())
}
