//! The process-wide heap behind `GlobalAlloc` and `malloc`: a second, static set of the registry's
//! parts, with its own budgets, no visitors and no waiting.

#[allow(unsafe_code)]
pub(crate) mod calls;
#[allow(unsafe_code)]
mod numa_alloc;
pub(crate) mod pools;
mod routing;
pub(crate) mod settings;

pub use numa_alloc::{NodeGuard, NumaAlloc};
