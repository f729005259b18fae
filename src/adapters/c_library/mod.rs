//! What `libnumapool.so` exports. Built only under `--cfg numapool_preload`, which is not a feature
//! because `--all-features` must never replace a program's `malloc`.

#[allow(unsafe_code)]
mod accounts;
#[allow(unsafe_code)]
mod header;
#[allow(unsafe_code)]
mod malloc;
mod malloc_extras;
// Elsewhere the C++ runtime's own operators reach the heap through `malloc`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[allow(unsafe_code)]
mod operators;
#[allow(unsafe_code)]
mod own_heap;
#[allow(unsafe_code)]
mod summary;
mod summary_file;
