//! The two C libraries. `--cfg numapool_c` builds the calls of `include/numapool.h`, which are all of
//! `libnumapool-api`, and `--cfg numapool_preload` adds `malloc` for `libnumapool.so`. Neither is a
//! feature, because `--all-features` must never replace a program's `malloc`.
//!
//! Both are built with `panic = "abort"`, so no panic unwinds into C.

mod accounts;
mod blocks;
#[allow(unsafe_code)]
mod boundary;
mod buffers;
mod callbacks;
mod errors;
#[allow(unsafe_code)]
mod exports;
mod figures;
#[allow(unsafe_code)]
mod free;
mod machine;
#[cfg(numapool_preload)]
#[allow(unsafe_code)]
mod malloc;
#[cfg(numapool_preload)]
mod malloc_extras;
// Elsewhere the C++ runtime's own operators reach the heap through `malloc`.
#[cfg(all(numapool_preload, any(target_arch = "x86_64", target_arch = "aarch64")))]
#[allow(unsafe_code)]
mod operators;
#[allow(unsafe_code)]
mod own_heap;
mod pools;
mod profiles;
#[cfg(numapool_preload)]
#[allow(unsafe_code)]
mod summary;
#[cfg(numapool_preload)]
mod summary_file;
