//! Each pool's counters, and the shared segment through which other processes read them.

mod counters;
#[allow(unsafe_code)]
pub(crate) mod segment;

pub(crate) use counters::{Counters, PoolKind, raise};
