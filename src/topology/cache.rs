//! CPU caches, of which only the last level matters here.

use crate::types::CpuSet;

/// A data or unified cache.
#[derive(Clone, Debug)]
pub(super) struct Cache {
    pub(super) level: usize,
    pub(super) bytes: usize,
    pub(super) cpus: CpuSet,
}

/// The total size of the outermost caches that serve any of `cpus`.
pub(super) fn last_level_bytes(caches: &[Cache], cpus: &CpuSet) -> Option<usize> {
    let serving = || caches.iter().filter(|cache| cache.cpus.iter().any(|cpu| cpus.contains(cpu)));
    let last_level = serving().map(|cache| cache.level).max()?;
    let outermost = serving().filter(|cache| cache.level == last_level);
    Some(outermost.fold(0, |total: usize, cache| total.saturating_add(cache.bytes)))
}
