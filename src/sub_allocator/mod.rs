//! One node's regions: reserve address space, commit it with `mbind`, verify it, show it to the
//! visitors, and give it back.
//!
//! A [`Source`] does this for a pool, without allocating or unwinding. [`SubAllocator`] is its
//! public handle.

mod claim;
mod handle;
#[allow(unsafe_code)]
pub(crate) mod memory_file;
mod placement;
mod source;
mod stripes;
mod visitors;

pub(crate) use claim::{Claim, Crew, Paging};
pub use handle::{OwnedRegion, SubAllocator};
pub(crate) use placement::Target;
pub(crate) use source::{ALWAYS_MAPPED, HUGE_PAGE, Source, SourceSettings, bytes_of};
pub(crate) use stripes::Stripes;
pub(crate) use visitors::{Visitor, Visitors};
