//! Heap samples: each sampled block's stack, kept where another process can read it.
//!
//! The pools pick the blocks, and call [`record`] and [`forget`] from inside `malloc` and `free`.
//! `docs/sampling.md` has the method and its limits.

#[cfg(any(test, feature = "pprof"))]
mod decode;
mod dump;
mod key;
#[allow(unsafe_code)]
mod layout;
#[allow(unsafe_code)]
mod objects;
#[cfg(any(test, feature = "pprof"))]
mod raw;
#[cfg(any(test, feature = "pprof"))]
mod read;
mod rule;
mod section;
mod store;
mod switches;
mod tables;
#[cfg(test)]
#[allow(unsafe_code)]
mod tests;
mod unwind;

use bytemuck::Zeroable;
#[cfg(numapool_c)]
pub(crate) use dump::{AT_EXIT, Dump, ON_REFUSAL, dump_now};
#[cfg(any(test, feature = "pprof"))]
pub(crate) use raw::{Block, Estimate, Frame, Object, Occasion, RawProfile, Site};
pub(crate) use switches::explained::{dump_on_refusal, start};
#[cfg(numapool_c)]
pub(crate) use switches::{
    ask_for,
    explained::{path_error, start_error},
    turn_on,
};
pub(crate) use switches::{start_from_environment, stop};

use self::key::{Key, Tags};
use self::layout::Store;
pub(crate) use crate::config::DEFAULT_SAMPLE_INTERVAL as DEFAULT_INTERVAL;
use crate::os::{MAX_NODES, StaticRef};
use crate::types::NodeId;

/// Empty until sampling is first turned on.
static STORE: StaticRef<Store> = StaticRef::empty();

/// With the image's address in hexadecimal, the name of an empty memory file that the process keeps
/// mapped. It leads a reader to the store in a program that has no symbols.
const SIGNPOST: &str = "numapool-samples-";

/// A block that the countdown has picked.
#[derive(Clone, Copy)]
pub(crate) struct Sampled<'a> {
    pub(crate) address: usize,
    pub(crate) size: usize,
    pub(crate) node: Option<NodeId>,
    pub(crate) asker: NodeId,
    pub(crate) is_node_named: bool,
    /// The account's name, at most 96 bytes; empty for none.
    pub(crate) account: &'a [u8],
    pub(crate) interval: usize,
}

impl Sampled<'_> {
    /// Fills in all of `key` but its frames.
    fn describe(&self, key: &mut Key, depth: usize, is_whole: bool) {
        let number = |node: NodeId| (node.get() as usize % MAX_NODES) as u16;
        let account_bytes = self.account.len().min(key.account.len());
        key.account[..account_bytes].copy_from_slice(&self.account[..account_bytes]);
        key.tags = Tags {
            node: self.node.map_or(0, |node| number(node) + 1),
            asker: number(self.asker),
            depth: depth as u8,
            is_cut_short: (!is_whole).into(),
            is_node_named: self.is_node_named.into(),
            account_bytes: account_bytes as u8,
        };
    }
}

impl Store {
    fn record(&self, sample: &Sampled<'_>) -> bool {
        self.prefetch_likely_rules();
        let mut key = Key::zeroed();
        let (depth, is_whole) = self.walk(&mut key.frames);
        sample.describe(&mut key, depth, is_whole);
        self.add(&key, sample.address as u64, sample.size as u64, sample.interval as u64)
    }
}

/// Returns whether the sample was kept. No lock of a pool may be held.
#[inline(never)]
pub(crate) fn record(sample: Sampled<'_>) -> bool {
    STORE.get().is_some_and(|store| store.record(&sample))
}

/// Returns whether the block was a sample. It must come before the block can be handed out again.
#[inline(never)]
pub(crate) fn forget(address: usize) -> bool {
    STORE.get().is_some_and(|store| store.remove(address as u64))
}

/// A request has finally been refused.
#[cold]
pub(crate) fn note_refusal() {
    STORE.get().inspect(|store| dump::ON_REFUSAL.write_once(store));
}
