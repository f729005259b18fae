//! Whole programs on numapool: through `libnumapool.so`, `numapool run` and `GlobalAlloc`.

mod accounts;
mod c_api;
mod c_library;
#[path = "../../src/testing/child.rs"]
mod child;
mod decay;
mod footprint;
#[allow(unsafe_code)]
mod forks;
#[allow(unsafe_code)]
mod global_alloc;
mod host;
mod limits;
mod live_view;
mod memory_log;
mod profile;
mod real_programs;
mod report_page;
mod run;
mod sampling;
mod support;
#[cfg(all(feature = "rayon", feature = "tokio"))]
mod thread_pools;
mod which_process;

#[global_allocator]
static ALLOCATOR: numapool::NumaAlloc = numapool::NumaAlloc::new();
