//! What a failed system call means for the request that caused it.

use super::Errno;
use crate::types::{Cause, Refusal};

/// For `mmap`, `mprotect` and `mbind`.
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
