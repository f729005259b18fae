//! Asks the kernel where pages are.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use crate::os::{self, Errno, Kernel, Linux};
use crate::types::{Error, ErrorKind, NodeId};

const PAGES_PER_CALL: usize = 1024;

/// Where the pages under a range of memory are, according to the kernel.
///
/// ```
/// use numapool::{Buffer, Placement, ProcessState};
///
/// let state = ProcessState::new()?;
/// let pool = state.local_pool()?;
/// let buffer = Buffer::filled(pool, 1 << 20, 1u8)?;
///
/// // Default Docker denies the question, though not the placement.
/// if let Ok(placement) = Placement::of(&buffer) {
///     assert_eq!(placement.pages_on(pool.node()), placement.pages());
/// }
/// # Ok::<(), numapool::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    by_node: BTreeMap<NodeId, usize>,
    untouched: usize,
}

impl Placement {
    /// Asks about every page that `slice` lies on, without touching any. It waits up to a second
    /// for a page that the kernel is moving.
    ///
    /// Fails with [`ErrorKind::BindingDenied`] where `move_pages` is denied or missing.
    pub fn of<T>(slice: &[T]) -> Result<Self, Error> {
        Self::of_raw(slice.as_ptr().cast(), size_of_val(slice))
    }

    /// As [`of`](Self::of), for memory that may be uninitialised. It is never read, so any range
    /// is safe; pages that are not mapped count as untouched. Takes time in proportion to `bytes`.
    pub fn of_raw(start: *const u8, bytes: usize) -> Result<Self, Error> {
        let mut placement = Self::default();
        if bytes == 0 {
            return Ok(placement);
        }
        let end =
            start.addr().checked_add(bytes).filter(|_| bytes <= 1 << 48).ok_or_else(|| {
                let message =
                    format!("{bytes} bytes at {start:p} pass the end of the address space");
                Error::new(ErrorKind::InvalidInput, message)
            })?;
        let page_size = Linux.page_size();
        let mut pages = (start.addr() / page_size * page_size..end).step_by(page_size).peekable();
        let mut nodes = [0; PAGES_PER_CALL];
        let mut is_migrating = migration_watch(page_size);
        while pages.peek().is_some() {
            let batch: Vec<usize> = pages.by_ref().take(PAGES_PER_CALL).collect();
            os::page_nodes_waiting(&batch, &mut nodes, &mut is_migrating).map_err(query_error)?;
            for run in nodes[..batch.len()].chunk_by(|a, b| a == b) {
                *match u32::try_from(run[0]) {
                    Ok(node) => placement.by_node.entry(NodeId::new(node)).or_default(),
                    Err(_) => &mut placement.untouched,
                } += run.len();
            }
        }
        Ok(placement)
    }

    /// The number of pages asked about, in the kernel's base page size.
    pub fn pages(&self) -> usize {
        self.by_node.values().sum::<usize>() + self.untouched
    }

    /// The number of pages on `node`.
    pub fn pages_on(&self, node: impl Into<NodeId>) -> usize {
        self.by_node.get(&node.into()).copied().unwrap_or(0)
    }

    /// The share of all pages, from 0 to 100, that is on `node`. It is 100 for no pages.
    pub fn percent_on(&self, node: impl Into<NodeId>) -> f64 {
        match self.pages() {
            0 => 100.0,
            pages => 100.0 * self.pages_on(node) as f64 / pages as f64,
        }
    }

    /// The number of pages that have no memory of their own: never written, or swapped out.
    pub fn untouched_pages(&self) -> usize {
        self.untouched
    }

    /// Each node that has any of the pages, with their number, in order of node.
    pub fn by_node(&self) -> impl Iterator<Item = (NodeId, usize)> + '_ {
        self.by_node.iter().map(|(&node, &pages)| (node, pages))
    }
}

/// Tells whether a cached page that is called absent may be migrating. One in the swap cache looks the
/// same, so once a page has stayed that way for a second the answer is no for all.
fn migration_watch(page_size: usize) -> impl FnMut(usize) -> bool {
    const PRESENT: u64 = 1 << 63;
    const MIGRATING_OR_SWAPPED: u64 = 1 << 62;
    // A page that is present has arrived since it was called absent. But some are always both, such as
    // device memory, hence the bound.
    let mut arrivals = 0..50;
    let pagemap = LazyCell::new(|| File::open("/proc/thread-self/pagemap").ok());
    let (mut awaited, mut has_given_up) = (None::<(usize, Instant)>, false);
    move |page| {
        let mut entry = [0; 8];
        let mut read = |file: &File| file.read_exact_at(&mut entry, (page / page_size * 8) as u64);
        let is_known = pagemap.as_ref().is_some_and(|file| read(file).is_ok());
        let entry = u64::from_ne_bytes(entry);
        if has_given_up || is_known && entry & MIGRATING_OR_SWAPPED == 0 {
            return entry & PRESENT != 0 && arrivals.next().is_some();
        }
        awaited.take_if(|(earlier, _)| *earlier != page);
        let (_, since) = awaited.get_or_insert((page, Instant::now()));
        has_given_up = since.elapsed() > Duration::from_secs(1);
        !has_given_up
    }
}

fn query_error(errno: Errno) -> Error {
    let (kind, remedy) = match errno {
        Errno::EPERM => (ErrorKind::BindingDenied, "; allow move_pages in the seccomp profile"),
        Errno::ENOSYS => (ErrorKind::BindingDenied, "; it needs a kernel with NUMA support"),
        _ => (ErrorKind::System, ""),
    };
    let error = io::Error::from(errno);
    Error::new(kind, format!("the kernel will not say where pages are: {error}{remedy}"))
}
