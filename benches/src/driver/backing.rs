//! Gives every run the same kind of free memory to start from.
//!
//! A hypervisor may take back what its guest has not used for a few seconds, and the next touch of
//! such a page costs several times more. That cost would fall on whichever allocator happened to
//! follow a smaller one.

use std::ptr;

use crate::Outcome;

/// Touches and frees `mib` MiB, which the kernel then hands out first. A child does it, because the
/// peak of this process would count as the peak of every program that it starts later.
pub fn refresh(mib: usize) -> Outcome<()> {
    let mut status = 0;
    // SAFETY: the child makes only system calls, and never returns.
    let has_ended = unsafe {
        match libc::fork() {
            0 => libc::_exit((!touch(mib.max(1) << 20)).into()),
            child => child > 0 && libc::waitpid(child, &raw mut status, 0) == child,
        }
    };
    match has_ended && status == 0 {
        true => Ok(()),
        false => Err(format!("cannot touch {mib} MiB; free some memory and try again").into()),
    }
}

fn touch(bytes: usize) -> bool {
    let (access, kind) = (libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping, which nothing but these calls sees.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0);
        if start == libc::MAP_FAILED {
            return false;
        }
        libc::madvise(start, bytes, libc::MADV_HUGEPAGE);
        (0..bytes).step_by(4096).for_each(|at| start.cast::<u8>().add(at).write_volatile(1));
    }
    true
}

#[test]
fn a_refresh_does_not_count_in_a_later_programs_peak() {
    refresh(128).unwrap();
    let finished = crate::spawn::run(std::process::Command::new("true")).unwrap();
    assert!(finished.peak_mib < 64.0, "{} MiB", finished.peak_mib);
}
