//! Asks the kernel which nodes the sampled blocks' pages are on.
//!
//! A block is probed at one page in each of its equal parts. That page is picked by a hash, since
//! an even stride would meet only one node of an interleaved block.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::model::Located;
use crate::observe::numa_maps::Line;
use crate::observe::procfs;
use crate::os::{self, Kernel, Linux};
use crate::trace::samples::Block;

const BYTES_PER_PROBE: u64 = 64 << 10;
const MOST_PROBES_PER_BLOCK: u64 = 1024;
/// Vast heaps get fewer for each block, so that the reader stays small whatever the process claims.
const MOST_PROBES: usize = 1 << 22;
/// The kernel holds the process's lock on its mappings for parts of each call.
const PROBES_PER_CALL: usize = 1024;

/// For each probe of [`probes`], the node; `None` for a page that is untouched or swapped out.
pub(super) fn locate(pid: u32, blocks: &[Block]) -> (Located, Vec<Option<u32>>) {
    let pages: Vec<_> = blocks.iter().flat_map(|block| probes(block, blocks.len())).collect();
    let by_page = by_page(pid, &pages).map(|nodes| (Located::ByPage, nodes));
    by_page.or_else(|| Some((Located::ByMapping, by_mapping(pid, &pages)?))).unwrap_or_default()
}

pub(super) fn probes(block: &Block, of_blocks: usize) -> impl ExactSizeIterator<Item = usize> {
    let most = ((MOST_PROBES / of_blocks) as u64).clamp(1, MOST_PROBES_PER_BLOCK);
    let count = (block.size / BYTES_PER_PROBE).clamp(1, most);
    let (part, page_size) = ((block.size / count).max(1), Linux.page_size());
    (0..count as usize).map(move |index| {
        let start = block.address.wrapping_add(index as u64 * part);
        start.wrapping_add(hash(start) % part) as usize / page_size * page_size
    })
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn by_page(pid: u32, pages: &[usize]) -> Option<Vec<Option<u32>>> {
    // The main thread may have ended.
    let thread = procfs::live_threads(pid).next()?.file_name()?.to_str()?.parse().ok()?;
    let mut nodes = vec![0; pages.len()];
    for (pages, nodes) in pages.chunks(PROBES_PER_CALL).zip(nodes.chunks_mut(PROBES_PER_CALL)) {
        os::page_nodes_of(thread, pages, nodes).ok()?;
    }
    Some(nodes.into_iter().map(|node| node.try_into().ok()).collect())
}

/// For containers, which deny `move_pages`. A page is taken to be like the rest of its mapping.
fn by_mapping(pid: u32, pages: &[usize]) -> Option<Vec<Option<u32>>> {
    let maps = procfs::read_about_memory(pid, "numa_maps").ok()?;
    let mappings: Vec<_> = String::from_utf8_lossy(&maps).lines().filter_map(mapping_in).collect();
    let node_of = |&page: &usize| {
        let (_, counts) = mappings[..mappings.partition_point(|it| it.0 <= page)].last()?;
        let mut rank = (hash(page) as usize).checked_rem(counts.iter().map(|it| it.1).sum())?;
        counts.iter().find_map(|&(node, count)| {
            let is_here = rank < count;
            rank = rank.saturating_sub(count);
            is_here.then_some(node)
        })
    };
    Some(pages.iter().map(node_of).collect())
}

/// The start of the mapping in a line of `numa_maps`, and its bytes on each node.
fn mapping_in(line: &str) -> Option<(usize, Vec<(u32, usize)>)> {
    let start = usize::from_str_radix(Line(line).words().next()?, 16).ok()?;
    Some((start, Line(line).nodes().collect()))
}
