//! One node's regions: reserve, commit with `mbind`, verify, decommit, release.
//!
//! Nothing here allocates or unwinds.

#[allow(unsafe_code)]
pub(crate) mod board;
#[allow(unsafe_code)]
mod claim;
mod counters;
mod headroom;
#[cfg(test)]
mod headroom_tests;
mod ledger;
#[allow(unsafe_code)]
pub(crate) mod metadata;
#[allow(unsafe_code)]
mod placement;
#[allow(unsafe_code)]
mod regions;
mod stripes;
mod visitors;

pub(crate) use claim::{Claim, Crew, Paging};
pub(crate) use counters::{Counters, PoolKind, raise};
pub(crate) use headroom::{Admissions, PROCESS_ADMISSIONS};
pub(crate) use ledger::{Ledger, RegionWatcher, watch_regions};
pub(crate) use regions::{HUGE_PAGE, SubAllocator, SubAllocatorSettings};
pub(crate) use stripes::Stripes;
pub(crate) use visitors::{Visitor, Visitors, call_user};

use crate::os::Errno;
use crate::vocabulary::{Cause, Refusal};

/// What a failed `mmap`, `mprotect` or `mbind` means for the request.
pub(crate) fn refusal_from(errno: Errno) -> Refusal {
    match errno {
        Errno::ENOMEM => Cause::AddressSpace.into(),
        Errno::EAGAIN => Cause::MemoryLock.into(),
        errno => system_failure(errno),
    }
}

pub(crate) fn system_failure(errno: Errno) -> Refusal {
    Refusal { cause: Cause::System, source: Some(errno.into()) }
}
