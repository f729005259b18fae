//! Whole programs on numapool: through `libnumapool.so`, `numapool run` and `GlobalAlloc`.

mod c_library;
#[allow(unsafe_code)]
mod global_alloc;
mod real_programs;
mod run;
mod support;
#[cfg(all(feature = "rayon", feature = "tokio"))]
mod thread_pools;

#[global_allocator]
static ALLOCATOR: numapool::NumaAlloc = numapool::NumaAlloc::new();
