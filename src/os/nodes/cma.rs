//! A node's contiguous memory area (CMA). The kernel counts its pages as free, but they can hold neither
//! page tables nor pinned pages, so it kills a process that needs those when no other pages are left.

use super::memory::{NodeMemory, memory};
use super::zones::{for_each_zone_line, numbers};
use crate::os::{Errno, Kernel, huge, text};
use crate::types::{GIB, NodeId};

#[derive(Clone, Copy, Default)]
pub(crate) struct Cma {
    pub(crate) total: usize,
    free: usize,
}

/// Reads a long file.
pub(crate) fn cma(kernel: &dyn Kernel, node: NodeId) -> Result<Cma, Errno> {
    let mut cma = Cma::default();
    for_each_zone_line(kernel, node, &mut |line| {
        let sum = match text::words(line).next() {
            Some(b"cma") => &mut cma.total,
            Some(b"nr_free_cma") => &mut cma.free,
            _ => return,
        };
        let pages = numbers(line).next().unwrap_or(0);
        *sum = sum.saturating_add(pages.saturating_mul(kernel.page_size()));
    })?;
    // Older kernels give only the free part.
    Ok(Cma { total: cma.total.max(cma.free), ..cma })
}

/// The node's memory, less the area's free pages and the page cache that may lie in its other ones.
pub(crate) fn memory_outside_cma(kernel: &dyn Kernel, node: NodeId) -> Result<NodeMemory, Errno> {
    let (all, cma) = (memory(kernel, node)?, cma(kernel, node)?);
    let mut in_use = cma.total - cma.free;
    // An area this large is made by `hugetlb_cma=`, and the pages that it has given hold no cache.
    if in_use >= GIB {
        in_use -= (in_use / GIB).min(huge::hugetlb_pages(kernel, node, GIB).unwrap_or(0)) * GIB;
    }
    let (free, cache) = (all.free.saturating_sub(cma.free), all.available - all.free);
    Ok(NodeMemory { free, available: free + cache.saturating_sub(in_use), ..all })
}
