//! The conformance suite on everything public that allocates.

#[allow(unsafe_code)]
mod global;
mod pools;
mod scopes;
mod suite;

// What the suite asks of the module that includes it.
use numapool::{AllocError, Allocator, Cause, Stats};
