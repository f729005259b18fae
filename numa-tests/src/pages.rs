//! Asks the kernel where pages are.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use crate::sys;

/// Where the pages under some address ranges are. Each page counts once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Pages by node.
    pub on_node: BTreeMap<u32, usize>,
    /// Pages that were never written.
    pub absent: usize,
}

impl Census {
    /// Counts pages of this process.
    pub fn of(ranges: impl IntoIterator<Item = Range<usize>>) -> Self {
        Self::of_process(0, ranges)
    }

    /// Counts pages of the process `pid`.
    pub fn of_process(pid: i32, ranges: impl IntoIterator<Item = Range<usize>>) -> Self {
        let size = sys::page_size();
        let pages: BTreeSet<usize> = ranges
            .into_iter()
            .flat_map(|range| (range.start / size * size..range.end).step_by(size))
            .collect();
        let mut census = Self::default();
        let pages = Vec::from_iter(pages);
        let nodes = sys::nodes_of_pages(pid, &pages).expect("move_pages");
        let pagemap = File::open(if pid == 0 {
            "/proc/self/pagemap".into()
        } else {
            format!("/proc/{pid}/pagemap")
        })
        .unwrap();
        for (page, node) in pages.into_iter().zip(nodes) {
            match node.or_else(|| node_after_migration(pid, &pagemap, page)) {
                Some(node) => *census.on_node.entry(node).or_default() += 1,
                None => census.absent += 1,
            }
        }
        census
    }

    /// All pages, the absent ones included.
    pub fn total(&self) -> usize {
        self.absent + self.on_node.values().sum::<usize>()
    }

    /// The pages on `node`.
    pub fn on(&self, node: u32) -> usize {
        self.on_node.get(&node).copied().unwrap_or(0)
    }

    /// Fails unless there are pages and at least `percent` of them are on `node`.
    #[track_caller]
    pub fn assert_share_on(&self, node: u32, percent: f64) {
        assert!(self.total() > 0, "no pages were counted");
        assert!(
            self.on(node) as f64 * 100.0 >= self.total() as f64 * percent,
            "wanted {percent}% of the pages on node {node}, found {self:?}"
        );
    }

    /// Fails unless there are pages and every one is on `node`.
    #[track_caller]
    pub fn assert_all_on(&self, node: u32) {
        self.assert_share_on(node, 100.0);
    }
}

/// `move_pages` calls a page absent while compaction moves it. The page map tells the two apart.
fn node_after_migration(pid: i32, pagemap: &File, page: usize) -> Option<u32> {
    const PRESENT: u64 = 1 << 63;
    const MIGRATING_OR_SWAPPED: u64 = 1 << 62;
    const MAPPED_HERE_ALONE: u64 = 1 << 56;
    let deadline = Instant::now() + Duration::from_secs(5);
    let mut entry = [0; 8];
    loop {
        pagemap.read_exact_at(&mut entry, (page / sys::page_size() * 8) as u64).unwrap();
        let entry = u64::from_ne_bytes(entry);
        if entry & (PRESENT | MIGRATING_OR_SWAPPED) == 0 {
            return None;
        }
        if let [Some(node)] = sys::nodes_of_pages(pid, &[page]).unwrap()[..] {
            return Some(node);
        }
        // The shared page of zeros is present, yet on no node.
        if entry & (MIGRATING_OR_SWAPPED | MAPPED_HERE_ALONE) == 0 {
            return None;
        }
        assert!(Instant::now() < deadline, "the page at {page:#x} is swapped out");
        thread::sleep(Duration::from_millis(1));
    }
}

/// The addresses that `items` covers.
pub fn range_of<T>(items: &[T]) -> Range<usize> {
    let pointers = items.as_ptr_range();
    pointers.start.addr()..pointers.end.addr()
}

/// Fails unless every page under `items` is on `node`.
#[track_caller]
pub fn assert_on<T>(node: u32, items: &[T]) {
    Census::of([range_of(items)]).assert_all_on(node);
}
