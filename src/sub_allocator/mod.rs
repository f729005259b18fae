//! One node's regions: reserve, commit with `mbind`, verify, decommit, release.
//!
//! Nothing here allocates or unwinds.

#[allow(unsafe_code)]
mod claim;
#[allow(unsafe_code)]
mod placement;
#[allow(unsafe_code)]
mod regions;
mod stripes;
mod visitors;

pub(crate) use claim::{Claim, Crew, Paging};
pub(crate) use regions::{HUGE_PAGE, SubAllocator, SubAllocatorSettings};
pub(crate) use stripes::Stripes;
pub(crate) use visitors::{Visitor, Visitors, call_user};
