//! The real kernel's memory and file calls.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr;
use std::time::Duration;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::{Access, Advice, Binding, Errno, Existing, Extent, Kernel, MAX_NODES, NodeMask, text};
use crate::types::NodeId;

const MPOL_MF_STRICT: c_uint = 1;
const MPOL_MF_MOVE: c_uint = 2;
const MADV_DONTNEED_LOCKED: c_int = 24;
const SYS_SET_MEMPOLICY_HOME_NODE: libc::c_long = 450;

/// The kernel reads one bit fewer than it is told to.
pub(super) const MAXNODE: usize = MAX_NODES + 1;

pub(crate) struct Linux;

/// Strict overcommit holds back 1/32 of a process's address space, even of parts without access.
fn strict_commit_limit() -> Option<usize> {
    if text::read_number(&Linux, c"/proc/sys/vm/overcommit_memory") != Ok(Some(2)) {
        return None;
    }
    let [kib] = text::read_fields(&Linux, c"/proc/meminfo", ["CommitLimit:"]).ok()?;
    kib?.checked_mul(1024)
}

fn map_anywhere(bytes: usize, protection: c_int, flags: c_int) -> Result<Extent, Errno> {
    // SAFETY: without MAP_FIXED the kernel picks addresses that nothing uses.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(Errno::last());
    }
    Ok(Extent { start: start.expose_provenance(), len: bytes })
}

// SAFETY: each method is the system call of the same meaning.
unsafe impl Kernel for Linux {
    fn page_size(&self) -> usize {
        // SAFETY: reads the auxiliary vector, which always has this entry.
        unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
    }

    fn address_space_limit(&self) -> Option<usize> {
        let rlimit = getrlimit(Resource::RLIMIT_AS).ok().filter(|&(soft, _)| soft != RLIM_INFINITY);
        rlimit.map(|(soft, _)| soft as usize).into_iter().chain(strict_commit_limit()).min()
    }

    // Raw calls, because libc's are cancellation points and may be wrapped by code that allocates.
    fn read(&self, path: &CStr, sink: &mut dyn FnMut(&[u8])) -> Result<(), Errno> {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: the path is a C string.
        let file = Errno::result(unsafe {
            libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags)
        })?;
        let mut buffer = [0u8; 512];
        let outcome = loop {
            // SAFETY: the kernel writes at most the buffer's length.
            let length =
                unsafe { libc::syscall(libc::SYS_read, file, buffer.as_mut_ptr(), buffer.len()) };
            match Errno::result(length) {
                Ok(0) => break Ok(()),
                Ok(length) => sink(&buffer[..length as usize]),
                Err(Errno::EINTR) => {}
                Err(errno) => break Err(errno),
            }
        };
        // SAFETY: the descriptor was opened above and is not used again.
        unsafe { libc::syscall(libc::SYS_close, file) };
        outcome
    }

    fn map(&self, bytes: usize, access: Access) -> Result<Extent, Errno> {
        let protection = match access {
            Access::None => libc::PROT_NONE,
            Access::ReadWrite => libc::PROT_READ | libc::PROT_WRITE,
        };
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        map_anywhere(bytes, protection, flags)
    }

    // Shared, because after a fork a write to a private page needs a spare huge page for the copy.
    // Without one the child gets SIGBUS, whichever of the two processes wrote.
    fn map_hugetlb(&self, bytes: usize) -> Result<Extent, Errno> {
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB;
        map_anywhere(bytes, libc::PROT_NONE, flags)
    }

    fn bind(&self, extent: Extent, binding: Binding<'_>, existing: Existing) -> Result<(), Errno> {
        let only = |node: NodeId| NodeMask::from_iter([node.get()]);
        // Static nodes, or a change of cpuset would renumber the mask onto other nodes.
        let (mode, nodes) = match binding {
            Binding::Prefer(node) => (libc::MPOL_PREFERRED, only(node)),
            Binding::Bind(node) => (libc::MPOL_BIND | libc::MPOL_F_STATIC_NODES, only(node)),
            Binding::PreferWithin(_, nodes) => {
                (libc::MPOL_BIND | libc::MPOL_F_STATIC_NODES, nodes.clone())
            }
            Binding::Interleave(nodes) => {
                (libc::MPOL_INTERLEAVE | libc::MPOL_F_STATIC_NODES, nodes.clone())
            }
        };
        if nodes.is_empty() {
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
        Errno::result(unsafe {
            libc::syscall(libc::SYS_mbind, start, len, mode as usize, mask, MAXNODE, flags as usize)
        })?;
        if let Binding::PreferWithin(node, _) = binding {
            // SAFETY: takes no pointers. Before Linux 5.17 it fails, and the kernel then prefers
            // the member of the set nearest to the CPU that touches a page.
            unsafe {
                libc::syscall(SYS_SET_MEMPOLICY_HOME_NODE, start, len, node.get() as usize, 0usize)
            };
        }
        Ok(())
    }

    unsafe fn unmap(&self, extent: Extent) -> Result<(), Errno> {
        // SAFETY: the caller owns the extent and is done with it.
        Errno::result(unsafe { libc::munmap(extent.as_ptr().cast(), extent.len) }).map(drop)
    }

    unsafe fn make_writable(&self, extent: Extent) -> Result<(), Errno> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the mapping is the caller's, and access only widens.
        Errno::result(unsafe { libc::mprotect(extent.as_ptr().cast(), extent.len, protection) })
            .map(drop)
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
        Errno::result(unsafe { libc::madvise(extent.as_ptr().cast(), extent.len, advice) })
            .map(drop)
    }
}

/// Asks where each of `pages` is, without touching it: a node id, or a negative errno for a page
/// that has no memory of its own yet.
pub(crate) fn page_nodes(pages: &[usize], nodes: &mut [c_int]) -> Result<(), Errno> {
    // The kernel calls a page absent while it migrates, to compact memory for one. A page in the
    // swap cache looks the same and stays so, hence the bound.
    let mut naps_left = 50;
    query_pages(pages, nodes)?;
    for (page, node) in pages.iter().zip(nodes) {
        while *node == -libc::ENOENT && naps_left > 0 && is_resident(*page) {
            query_pages(&[*page], std::slice::from_mut(node))?;
            if *node == -libc::ENOENT {
                naps_left -= 1;
                super::process::nap(Duration::from_micros(200));
            }
        }
    }
    Ok(())
}

fn is_resident(page: usize) -> bool {
    let mut status = 0u8;
    // SAFETY: the kernel writes one byte for the one page asked about, and reads none.
    unsafe {
        libc::mincore(ptr::without_provenance_mut(page), 1, &mut status) == 0 && status & 1 == 1
    }
}

fn query_pages(pages: &[usize], nodes: &mut [c_int]) -> Result<(), Errno> {
    let count = pages.len().min(nodes.len());
    let (this_process, no_targets) = (0usize, ptr::null::<c_void>());
    // SAFETY: both arrays have `count` entries, and without targets nothing is moved.
    Errno::result(unsafe {
        let (pages, nodes) = (pages.as_ptr(), nodes.as_mut_ptr());
        libc::syscall(libc::SYS_move_pages, this_process, count, pages, no_targets, nodes, 0usize)
    })
    .map(drop)
}
