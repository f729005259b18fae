//! Wrappers that work over any [`Allocator`](crate::Allocator), and accounts, which wrap any work.

pub mod account;
#[allow(unsafe_code)]
mod buffer_pool;
#[allow(unsafe_code)]
mod retry;
#[allow(unsafe_code)]
mod scope;

pub use buffer_pool::{BufferPool, PooledBuffer};
pub use retry::Retry;
pub use scope::{Scope, ScopeBytes, ScopeStats};
