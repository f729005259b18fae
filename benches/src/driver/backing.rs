//! Gives every run the same kind of free memory to start from.
//!
//! A hypervisor may take back what its guest has not used for a few seconds, and the next touch of
//! such a page costs several times more. That cost would fall on whichever allocator happened to
//! follow a smaller one.

use std::{io, ptr};

use crate::Outcome;

/// Touches and frees `mib` MiB, which the kernel then hands out first.
pub fn refresh(mib: usize) -> Outcome<()> {
    let bytes = mib.max(1) << 20;
    let (access, kind) = (libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping, which nothing but these calls sees.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0);
        if start == libc::MAP_FAILED {
            return Err(format!("cannot map {mib} MiB: {}", io::Error::last_os_error()).into());
        }
        libc::madvise(start, bytes, libc::MADV_HUGEPAGE);
        (0..bytes).step_by(4096).for_each(|at| start.cast::<u8>().add(at).write_volatile(1));
        libc::munmap(start, bytes);
    }
    Ok(())
}
