//! The room left under every cgroup that encloses this process, in v1 and v2.
//!
//! Limits, and the cgroup that the process is in, may change at any time, so each reading starts
//! afresh. What the kernel could reclaim is slow to count, and is counted only when room is short.

mod directory;
mod mount;
mod protection;
#[cfg(test)]
mod tests;

use std::ffi::CStr;

use directory::Directory;
pub(crate) use mount::CgroupMount;

use super::{Errno, Kernel, NodeMask, slab, text};
use crate::types::KIB;

/// v1 writes "no limit" as a number just under `i64::MAX`.
const UNLIMITED: usize = 1 << 62;

/// The tightest of the enclosing cgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CgroupMemory {
    /// The lowest limit. `memory.high` is one, because a process that passes it all but stops.
    pub(crate) limit: usize,
    /// The least room under a limit, counting what the kernel can reclaim.
    pub(crate) available: usize,
}

impl CgroupMemory {
    fn tighter(self, other: Self) -> Self {
        Self { limit: self.limit.min(other.limit), available: self.available.min(other.available) }
    }
}

/// One look at the hierarchy, on behalf of a process that is about to grow.
struct Reading<'a> {
    mount: &'a CgroupMount,
    /// The directory of the process's own cgroup.
    own: &'a [u8],
    growth: usize,
}

impl CgroupMount {
    /// Reads every ancestor; `None` if none has a limit. What can be reclaimed is left out wherever
    /// `enough` bytes are free without it.
    pub(crate) fn memory(
        &self,
        kernel: &dyn Kernel,
        enough: usize,
    ) -> Result<Option<CgroupMemory>, Errno> {
        self.memory_for_growth(kernel, 0, enough)
    }

    /// As [`memory`](Self::memory), for a process that is about to take `growth` bytes. That can
    /// push its own page cache out of the protection of `memory.min`.
    pub(crate) fn memory_for_growth(
        &self,
        kernel: &dyn Kernel,
        growth: usize,
        enough: usize,
    ) -> Result<Option<CgroupMemory>, Errno> {
        self.with_own_directory(kernel, &mut |mount, own| {
            let reading = Reading { mount, own: own.path(), growth };
            reading.climb(&mut own.clone(), enough, CgroupMemory::tighter)
        })
    }

    /// Of the cgroups that enclose another process, the one with the least room. `file` is the
    /// process's `cgroup` in `/proc`.
    pub(crate) fn fullest_around(
        &self,
        kernel: &dyn Kernel,
        file: &CStr,
    ) -> Result<Option<CgroupMemory>, Errno> {
        let Some(own) = self.directory_of(kernel, file)? else { return Ok(None) };
        let fuller = |a, b| std::cmp::min_by_key(a, b, |it: &CgroupMemory| it.available);
        let reading = Reading { mount: self, own: own.path(), growth: 0 };
        reading.climb(&mut own.clone(), usize::MAX, fuller)
    }

    /// How much of the page cache and slab on `nodes` some cgroup's `memory.min` keeps from reclaim.
    pub(crate) fn protected_on(
        &self,
        kernel: &dyn Kernel,
        nodes: &NodeMask,
        growth: usize,
    ) -> Result<usize, Errno> {
        if self.is_v1 {
            return Ok(0);
        }
        self.with_own_directory(kernel, &mut |mount, own| {
            Reading { mount, own: own.path(), growth }.protected_on(&mut mount.top(kernel), nodes)
        })
    }
}

/// A v2 cgroup's clean page cache, and its slab of the kinds that reclaim can free. Locked and
/// shared memory are on other lists. Dirty pages are left out: reclaim may not wait for the disk.
fn cache_and_slab(cgroup: &mut Directory<'_>) -> Result<(usize, usize), Errno> {
    let keys = ["active_file", "inactive_file", "file_dirty", "file_writeback", "slab_reclaimable"];
    let [active, inactive, dirty, writeback, slab] =
        cgroup.stat(keys)?.map(Option::unwrap_or_default);
    Ok((active.saturating_add(inactive).saturating_sub(dirty).saturating_sub(writeback), slab))
}

impl Reading<'_> {
    /// Combines the limits of `level` and of all its ancestors.
    fn climb(
        &self,
        level: &mut Directory<'_>,
        enough: usize,
        combine: fn(CgroupMemory, CgroupMemory) -> CgroupMemory,
    ) -> Result<Option<CgroupMemory>, Errno> {
        let mut tightest = None;
        loop {
            let memory = match self.mount.is_v1 {
                true => self.level_v1(level, enough)?,
                false => self.level_v2(level, enough)?,
            };
            tightest = tightest.into_iter().chain(memory).reduce(combine);
            if self.mount.is_top(level) {
                return Ok(tightest);
            }
            level.go_up();
        }
    }

    fn level_v2(
        &self,
        level: &mut Directory<'_>,
        enough: usize,
    ) -> Result<Option<CgroupMemory>, Errno> {
        let max = level.bytes("memory.max")?;
        // The root has neither file.
        let high = if max.is_some() { level.bytes("memory.high")? } else { None };
        let Some(limit) = lowest_limit([max, high]) else { return Ok(None) };
        let used = level.bytes("memory.current")?.unwrap_or(0);
        let with = |reclaimable| limit.saturating_sub(used.saturating_sub(reclaimable));
        let mut available = with(0);
        if available < enough {
            level.refresh_stat()?;
            let (cache, slab) = cache_and_slab(level)?;
            let protected = self.protected_under(level)?;
            available = with(cache.saturating_sub(protected));
            if available < enough {
                let slab = slab::freeable_in_cgroup(level.kernel, slab);
                available = with(cache.saturating_add(slab).saturating_sub(protected));
            }
        }
        Ok(Some(CgroupMemory { limit, available }))
    }

    /// v1 has no protection, and its reclaim waits for dirty pages to be written.
    fn level_v1(
        &self,
        level: &mut Directory<'_>,
        enough: usize,
    ) -> Result<Option<CgroupMemory>, Errno> {
        let [hidden, hidden_with_swap] =
            match self.mount.hides_ancestors && self.mount.is_top(level) {
                true => level.stat(["hierarchical_memory_limit", "hierarchical_memsw_limit"])?,
                false => [None; 2],
            };
        let own = level.bytes("memory.limit_in_bytes")?;
        let Some(limit) = lowest_limit([own, hidden]) else { return Ok(None) };
        let mut used = level.bytes("memory.usage_in_bytes")?.unwrap_or(0);
        // The limit on memory and swap together is never the lower, but it may be the nearer.
        let own = level.bytes("memory.memsw.limit_in_bytes")?;
        if let Some(with_swap) = lowest_limit([own, hidden_with_swap]) {
            let used_with_swap = level.bytes("memory.memsw.usage_in_bytes")?.unwrap_or(0);
            used = used.max(used_with_swap.saturating_sub(with_swap.saturating_sub(limit)));
        }
        if limit.saturating_sub(used) < enough {
            let cache = level.stat(["total_active_file", "total_inactive_file"])?;
            used = cache.into_iter().flatten().fold(used, usize::saturating_sub);
        }
        if limit.saturating_sub(used) < enough {
            used = used.saturating_sub(slab::freeable_in_cgroup(level.kernel, slab_v1(level)?));
        }
        Ok(Some(CgroupMemory { limit, available: limit.saturating_sub(used) }))
    }
}

fn lowest_limit(limits: [Option<usize>; 2]) -> Option<usize> {
    limits.into_iter().flatten().min().filter(|&limit| limit < UNLIMITED)
}

/// v1 gives one figure for all of a cgroup's kernel memory. What the whole machine's other kinds
/// cannot account for must be reclaimable slab.
fn slab_v1(cgroup: &mut Directory<'_>) -> Result<usize, Errno> {
    let kernel_memory = cgroup.bytes("memory.kmem.usage_in_bytes")?.unwrap_or(0);
    let keys = ["SReclaimable:", "SUnreclaim:", "PageTables:", "KernelStack:", "Percpu:"];
    let machine = text::read_fields(cgroup.kernel, c"/proc/meminfo", keys).unwrap_or_default();
    let [slab, others @ ..] = machine.map(|kib| kib.unwrap_or(0).saturating_mul(KIB));
    Ok(others.into_iter().fold(kernel_memory, usize::saturating_sub).min(slab))
}
