//! Where a whole program's memory lands, through `GlobalAlloc` and through `LD_PRELOAD`.
//!
//! The heap reads its settings once, so each scenario runs in a new process of this same binary.

mod c_api;
#[allow(unsafe_code)]
mod heap;
mod inherited;
mod launch;
mod limits;
mod locality;
mod old_machines;
mod own_placement;
mod profile;
mod steering;
mod thread_pools;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: numapool::NumaAlloc = numapool::NumaAlloc::new();

fn main() -> ExitCode {
    let plans = [
        locality::plans(),
        steering::plans(),
        inherited::plans(),
        limits::plans(),
        old_machines::plans(),
        own_placement::plans(),
    ];
    let plans: Vec<_> = plans.into_iter().flatten().collect();
    if launch::run_if_asked(&plans) {
        return ExitCode::SUCCESS;
    }
    let mut tests: Vec<_> = plans.into_iter().flat_map(launch::Plan::into_tests).collect();
    tests.extend(
        [
            c_api::tests(),
            locality::tests(),
            inherited::tests(),
            limits::tests(),
            profile::tests(),
            thread_pools::tests(),
        ]
        .into_iter()
        .flatten(),
    );
    numa_tests::main(tests)
}
