//! Asks the kernel where pages are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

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
        for node in sys::nodes_of_pages(pid, &Vec::from_iter(pages)).expect("move_pages") {
            match node {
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
