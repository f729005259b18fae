//! Memory that other processes of the same user can read, at no cost in file descriptors.
//!
//! Any descriptor of ours could be one that the program uses or counts, and Yama keeps siblings
//! out of `/proc/PID/mem`. So this is a System V segment that is removed as soon as it is attached:
//! it goes with the process, and until then Linux lets others attach it by the id that
//! `/proc/PID/maps` shows.

use std::ffi::{CStr, c_int};
use std::ops::Range;

use super::{Descriptor, Errno, Extent, Kernel, Linux, sys};

/// A segment has a key only until it is attached. A process that is killed in that moment leaves it
/// behind, and the next to want the key removes it, so leftovers cannot pile up.
pub(crate) const KEYS: Range<c_int> = 0x6e70_6f00..0x6e70_6f20;

/// The low bits of a segment's id are its index in the system's table.
const INDEX_BITS: c_int = 0x7fff;

/// Maps `bytes` of zeros. Where no System V segment can be had, it is a memory file called `name`,
/// which only those who may trace the process can read.
pub(crate) fn map(name: &CStr, bytes: usize) -> Result<Extent, Errno> {
    map_segment(bytes).or_else(|_| {
        let file = Descriptor::in_memory(name, bytes)?;
        sys::map(bytes, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file.number())
    })
}

/// The size that is asked for tells our segments from another program's with the same key.
fn marked_size(bytes: usize) -> usize {
    bytes - 7
}

fn map_segment(bytes: usize) -> Result<Extent, Errno> {
    // Other programs need segments too: leave them half of the ids and nearly all of the pages.
    let (most_segments, most_pages) = sys::segment_limits()?;
    let our_share = (most_segments / 2).min(most_pages / 16 / bytes.div_ceil(Linux.page_size()));
    for key in KEYS {
        let flags = libc::IPC_CREAT | libc::IPC_EXCL | 0o600;
        let id = match sys::get_segment(key, marked_size(bytes), flags) {
            Err(Errno::EEXIST) => {
                remove_leftover(key, bytes);
                continue;
            }
            outcome => outcome?,
        };
        let is_within_share = ((id & INDEX_BITS) as usize) < our_share;
        let start = if is_within_share { sys::attach_segment(id, 0) } else { Err(Errno::ENOSPC) };
        sys::remove_segment(id);
        match start {
            Ok(start) => {
                let _ = sys::set_segment_mode(id, 0o400);
                return Ok(Extent { start, len: bytes });
            }
            // Another process took it for a leftover.
            Err(Errno::EINVAL | Errno::EIDRM) => {}
            Err(errno) => return Err(errno),
        }
    }
    Err(Errno::EEXIST)
}

/// If its maker is alive after all, it has either attached it already or tries the next key.
fn remove_leftover(key: c_int, bytes: usize) {
    if let Ok(id) = sys::get_segment(key, 0, 0)
        && sys::segment_status(id).is_ok_and(|status| status.shm_segsz == marked_size(bytes))
    {
        sys::remove_segment(id);
    }
}

/// Fills `buffer` from the start of the segment of `bytes` that process `maker` made. In another IPC namespace
/// the id means nothing, or another segment, and this fails.
pub(crate) fn read(id: c_int, maker: u32, bytes: usize, buffer: &mut [u8]) -> Result<(), Errno> {
    let status = sys::segment_status(id)?;
    if status.shm_cpid as u32 != maker || status.shm_segsz != marked_size(bytes) {
        return Err(Errno::ENOENT);
    }
    sys::copy_segment(id, buffer)
}
