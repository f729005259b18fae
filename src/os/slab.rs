//! How much "reclaimable" slab the kernel could really free.
//!
//! That slab is mostly cached names (dentries) and their inodes. Reclaim frees the unused ones, but
//! not those of open files or of files in tmpfs, and counting these as room would end in a kill.
//! The kernel tells the two apart only for the whole machine. So we assume the worst: that every
//! name in use is in the node or cgroup that we ask about.

use std::ffi::CStr;

use super::{Kernel, text};
use crate::types::KIB;

/// A dentry, a name of the greatest length and a large inode.
const MOST_PER_NAME: usize = 2 * KIB;
/// A node gets memory back only in whole slabs, and one name in use keeps those that it lies in.
const PINNED_ON_NODE_PER_NAME: usize = 16 * KIB;

/// The part of a cgroup's `slab` bytes that counts as room. A cgroup is charged by the object.
pub(crate) fn freeable_in_cgroup(kernel: &dyn Kernel, slab: usize) -> usize {
    freeable(kernel, slab, MOST_PER_NAME).unwrap_or(0)
}

/// The part of a node's `slab` bytes that counts as room.
pub(crate) fn freeable_on_node(kernel: &dyn Kernel, slab: usize) -> usize {
    freeable(kernel, slab, PINNED_ON_NODE_PER_NAME).unwrap_or(0)
}

fn freeable(kernel: &dyn Kernel, slab: usize, pinned_per_name: usize) -> Option<usize> {
    if slab == 0 {
        return None;
    }
    let [names, listed_as_unused] = first_two_numbers(kernel, c"/proc/sys/fs/dentry-state")?;
    // A name stays on the unused list when its file is opened, until reclaim comes across it.
    let [open_files, _] = first_two_numbers(kernel, c"/proc/sys/fs/file-nr")?;
    let unused = listed_as_unused.saturating_sub(open_files);
    let pinned = names.saturating_sub(unused).saturating_mul(pinned_per_name);
    Some(slab.saturating_sub(pinned).min(unused.saturating_mul(MOST_PER_NAME)))
}

fn first_two_numbers(kernel: &dyn Kernel, path: &CStr) -> Option<[usize; 2]> {
    let mut pair = None;
    text::for_each_line(kernel, path, &mut |line| {
        let mut numbers = text::words(line).map_while(text::number);
        pair = numbers.next().zip(numbers.next());
    })
    .ok()?;
    pair.map(Into::into)
}
