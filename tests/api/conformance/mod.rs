//! The conformance suite on everything public that allocates.

#[allow(unsafe_code)]
mod global;
mod parts;
mod pools;
mod scopes;
mod suite;
