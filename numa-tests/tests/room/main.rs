//! Under the strict policy a program is refused and never killed, and gets all that glibc's would.
//!
//! Each test sets a scene and runs one program in it twice: on `libnumapool.so`, and on glibc's
//! `malloc` as the control, which shows that the scene is what the test takes it for.

mod cgroup_v1;
mod limits;
mod program;
mod reclaim;
mod unknown_nodes;

use std::process::ExitCode;

fn main() -> ExitCode {
    if program::run_if_asked() {
        return ExitCode::SUCCESS;
    }
    let modules = [limits::tests, reclaim::tests, cgroup_v1::tests, unknown_nodes::tests];
    numa_tests::main(modules.iter().flat_map(|tests| tests()).collect())
}
