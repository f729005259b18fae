//! The page cache and slab that `memory.min` keeps from reclaim, and that are therefore no room.
//!
//! Protection holds against pressure from above: from an ancestor's limit, or from a full node. A
//! cgroup never has more of it than its parent, so a subtree whose top has none is not entered.

use super::directory::Directory;
use super::{Reading, cache_and_slab};
use crate::os::{Errno, NodeMask, text};

/// Below this many levels a subtree is taken to use all the protection that it has.
const MAX_DEPTH: usize = 3;

fn reclaimable(cgroup: &mut Directory<'_>) -> Result<usize, Errno> {
    cache_and_slab(cgroup).map(|(cache, slab)| cache.saturating_add(slab))
}

impl Reading<'_> {
    /// What is protected from the limit of `parent`.
    pub(super) fn protected_under(&self, parent: &Directory<'_>) -> Result<usize, Errno> {
        let mut total = 0usize;
        parent.for_each_child(&mut |child| {
            total = total.saturating_add(self.protected_in(child, MAX_DEPTH)?);
            Ok(())
        })?;
        Ok(total)
    }

    /// What is protected from a shortage on `nodes`, in the hierarchy from `top` down.
    pub(super) fn protected_on(
        &self,
        top: &mut Directory<'_>,
        nodes: &NodeMask,
    ) -> Result<usize, Errno> {
        let mut total = 0usize;
        let mut add = |cgroup: &mut Directory<'_>| {
            let protected = self.protected_in(cgroup, MAX_DEPTH)?;
            if protected > 0 {
                let on_nodes = reclaimable_on(cgroup, nodes)?.unwrap_or(protected);
                total = total.saturating_add(protected.min(on_nodes));
            }
            Ok(())
        };
        if self.mount.hides_ancestors { add(top) } else { top.for_each_child(&mut add) }?;
        Ok(total)
    }

    fn protected_in(&self, cgroup: &mut Directory<'_>, depth: usize) -> Result<usize, Errno> {
        let min = cgroup.bytes("memory.min")?.unwrap_or(0);
        if min == 0 {
            return Ok(0);
        }
        let all = reclaimable(cgroup)?;
        // Unless protection is recursive, a child gets only what it asks for itself.
        let looks_inside = depth > 0 && !self.mount.protects_recursively;
        let (mut is_leaf, mut exposed) = (true, 0usize);
        cgroup.for_each_child(&mut |child| {
            // Without the memory controller, a child is part of its parent.
            if child.bytes("memory.min")?.is_some() {
                is_leaf = false;
                if looks_inside {
                    let protected = self.protected_in(child, depth - 1)?;
                    exposed = exposed.saturating_add(reclaimable(child)?.saturating_sub(protected));
                }
            }
            Ok(())
        })?;
        if !is_leaf {
            return Ok(all.saturating_sub(exposed).min(min));
        }
        // Reclaim stops once use is down to `min`, and memory that cannot go fills that up first.
        let is_own = matches!(self.own.strip_prefix(cgroup.path()), Some([] | [b'/', ..]));
        let staying = cgroup.bytes("memory.current")?.unwrap_or(0).saturating_sub(all);
        Ok(min
            .saturating_sub(staying)
            .saturating_sub(if is_own { self.growth } else { 0 })
            .min(all))
    }
}

/// From `memory.numa_stat`, whose lines read `active_file N0=4096 N1=0`.
fn reclaimable_on(cgroup: &mut Directory<'_>, nodes: &NodeMask) -> Result<Option<usize>, Errno> {
    let (mut counts, mut total) = (false, 0usize);
    let mut take = |word: &[u8]| {
        let Some(figure) = word.strip_prefix(b"N") else {
            counts = matches!(word, b"active_file" | b"inactive_file" | b"slab_reclaimable");
            return;
        };
        let mut numbers = figure.split(|&byte| byte == b'=').filter_map(text::number);
        if counts && numbers.next().is_some_and(|node| nodes.contains(node as u32)) {
            total = total.saturating_add(numbers.next().unwrap_or(0));
        }
    };
    let read = cgroup.read("memory.numa_stat", |kernel, path| {
        text::for_each_piece(kernel, path, b" \n", &mut take)
    });
    Ok(read?.map(|()| total))
}
