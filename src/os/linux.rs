//! The real kernel's memory and file calls.

use std::ffi::{CStr, c_int, c_uint};
use std::time::Duration;

use super::sys::{self, MAXNODE, syscall};
use super::{Access, Advice, Binding, Errno, Existing, Extent, Kernel, NodeMask};
use super::{c_runtime, process, text};
use crate::types::NodeId;

const MPOL_MF_STRICT: c_uint = 1;
const MPOL_MF_MOVE: c_uint = 2;
const MADV_DONTNEED_LOCKED: c_int = 24;
const SYS_SET_MEMPOLICY_HOME_NODE: libc::c_long = 450;

pub(crate) struct Linux;

/// Strict overcommit holds back 1/32 of a process's address space, even of parts without access.
fn strict_commit_limit() -> Option<usize> {
    if process::overcommit_mode() != 2 {
        return None;
    }
    let [kib] = text::read_fields(&Linux, c"/proc/meminfo", ["CommitLimit:"]).ok()?;
    kib?.checked_mul(1024)
}

// SAFETY: each method is the system call of the same meaning.
unsafe impl Kernel for Linux {
    fn page_size(&self) -> usize {
        c_runtime::auxiliary_value(libc::AT_PAGESZ)
    }

    fn address_space_limit(&self) -> Option<usize> {
        let limits =
            [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|kind| sys::soft_limit(kind as c_int));
        limits.into_iter().flatten().map(|soft| soft as usize).chain(strict_commit_limit()).min()
    }

    fn read(&self, path: &CStr, sink: &mut dyn FnMut(&[u8])) -> Result<(), Errno> {
        // That file may be what says whether calls are minimal.
        if path != process::ENVIRONMENT_FILE && sys::is_minimal() {
            return Err(Errno::EPERM);
        }
        sys::read_file(path, sink)
    }

    fn subdirectories(&self, path: &CStr, found: &mut dyn FnMut(&[u8])) -> Result<(), Errno> {
        if sys::is_minimal() {
            return Err(Errno::EPERM);
        }
        sys::subdirectories(path, found)
    }

    fn map(&self, bytes: usize, access: Access) -> Result<Extent, Errno> {
        let protection = match access {
            Access::None => libc::PROT_NONE,
            Access::ReadWrite => libc::PROT_READ | libc::PROT_WRITE,
        };
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        sys::map(bytes, protection, flags, -1)
    }

    // Shared, because after a fork a write to a private page needs a spare huge page for the copy.
    // Without one the child gets SIGBUS, whichever of the two processes wrote.
    fn map_hugetlb(&self, bytes: usize) -> Result<Extent, Errno> {
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB;
        sys::map(bytes, libc::PROT_NONE, flags, -1)
    }

    fn bind(&self, extent: Extent, binding: Binding<'_>, existing: Existing) -> Result<(), Errno> {
        let only = |node: NodeId| NodeMask::from_iter([node.get()]);
        // Static nodes, or a change of cpuset would renumber the mask onto other nodes.
        let (mode, nodes) = match binding {
            Binding::Unbound => (libc::MPOL_DEFAULT, NodeMask::EMPTY),
            Binding::Prefer(node) => (libc::MPOL_PREFERRED, only(node)),
            Binding::Bind(node) => (libc::MPOL_BIND | libc::MPOL_F_STATIC_NODES, only(node)),
            Binding::PreferWithin(_, nodes) => {
                (libc::MPOL_BIND | libc::MPOL_F_STATIC_NODES, nodes.clone())
            }
            Binding::Interleave(nodes) => {
                (libc::MPOL_INTERLEAVE | libc::MPOL_F_STATIC_NODES, nodes.clone())
            }
        };
        if nodes.is_empty() && mode != libc::MPOL_DEFAULT {
            // The kernel would take an empty preference to mean "local" and report success.
            return Err(Errno::EINVAL);
        }
        let flags = match existing {
            Existing::Ignore => 0,
            Existing::Verify => MPOL_MF_STRICT,
            Existing::Move => MPOL_MF_STRICT | MPOL_MF_MOVE,
        };
        let (start, len, mask) = (extent.start, extent.len, nodes.0.as_ptr());
        // SAFETY: the mask holds MAXNODE - 1 bits, and placement never changes contents.
        unsafe { syscall!(libc::SYS_mbind, start, len, mode, mask, MAXNODE, flags) }?;
        if let Binding::PreferWithin(node, _) = binding {
            // SAFETY: takes no pointers. Before Linux 5.17 it fails, and the kernel then prefers
            // the member of the set nearest to the CPU that touches a page.
            let _ = unsafe { syscall!(SYS_SET_MEMPOLICY_HOME_NODE, start, len, node.get()) };
        }
        Ok(())
    }

    unsafe fn unmap(&self, extent: Extent) -> Result<(), Errno> {
        // SAFETY: the caller owns the extent and is done with it.
        unsafe { syscall!(libc::SYS_munmap, extent.start, extent.len) }.map(drop)
    }

    unsafe fn reset(&self, extent: Extent) -> Result<(), Errno> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
        // SAFETY: the extent is the caller's, who has given up its contents.
        unsafe { syscall!(libc::SYS_mmap, extent.start, extent.len, libc::PROT_NONE, flags, -1i32) }
            .map(drop)
    }

    unsafe fn make_writable(&self, extent: Extent) -> Result<(), Errno> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the mapping is the caller's, and access only widens.
        unsafe { syscall!(libc::SYS_mprotect, extent.start, extent.len, protection) }.map(drop)
    }

    unsafe fn advise(&self, extent: Extent, advice: Advice) -> Result<(), Errno> {
        let advice = match advice {
            Advice::HugePages => libc::MADV_HUGEPAGE,
            Advice::NoHugePages => libc::MADV_NOHUGEPAGE,
            Advice::Populate => libc::MADV_POPULATE_WRITE,
            Advice::Discard => libc::MADV_DONTNEED,
            Advice::DiscardLocked => MADV_DONTNEED_LOCKED,
        };
        // SAFETY: only a discard changes contents, and the caller has given those up.
        unsafe { syscall!(libc::SYS_madvise, extent.start, extent.len, advice) }.map(drop)
    }
}

/// Asks where each of `pages` is, without touching it: a node id, or a negative errno for a page
/// that has no memory of its own yet.
pub(crate) fn page_nodes(pages: &[usize], nodes: &mut [c_int]) -> Result<(), Errno> {
    let mut naps = 0..50;
    page_nodes_waiting(pages, nodes, |_| naps.next().is_some())
}

/// The kernel calls a page absent while it migrates, to compact memory for one. A cached page that is not
/// mapped looks the same and stays so, hence `is_worth_waiting_for`.
pub(crate) fn page_nodes_waiting(
    pages: &[usize],
    nodes: &mut [c_int],
    mut is_worth_waiting_for: impl FnMut(usize) -> bool,
) -> Result<(), Errno> {
    page_nodes_of(0, pages, nodes)?;
    for (&page, node) in pages.iter().zip(nodes) {
        while *node == -libc::ENOENT && is_resident(page) {
            page_nodes_of(0, &[page], std::slice::from_mut(node))?;
            if *node != -libc::ENOENT {
                break;
            }
            if !is_worth_waiting_for(page) {
                // It may have arrived just now.
                page_nodes_of(0, &[page], std::slice::from_mut(node))?;
                break;
            }
            process::nap(Duration::from_micros(200));
        }
    }
    Ok(())
}

fn is_resident(page: usize) -> bool {
    let mut status = [0];
    sys::resident_pages(page, &mut status).is_ok() && status[0] & 1 == 1
}

/// Asks once where each of `pages` is in another process, or with 0 in this one.
pub(crate) fn page_nodes_of(pid: u32, pages: &[usize], nodes: &mut [c_int]) -> Result<(), Errno> {
    let count = pages.len().min(nodes.len());
    let (no_targets, pages, nodes) = (0, pages.as_ptr(), nodes.as_mut_ptr());
    // SAFETY: both arrays have `count` entries, and without targets nothing is moved.
    unsafe { syscall!(libc::SYS_move_pages, pid, count, pages, no_targets, nodes) }.map(drop)
}
