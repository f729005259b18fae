//! A heap profile as plain data, before any address has a name.

use std::ops::AddAssign;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::types::NodeId;

/// Every index in it is in range, whatever it was read from. Its text and figures are untrusted.
#[derive(Clone, Debug)]
pub(crate) struct RawProfile {
    pub(crate) pid: u32,
    pub(crate) occasion: Occasion,
    /// The mean bytes between samples when sampling was last on.
    pub(crate) interval: u64,
    pub(crate) is_sampling: bool,
    /// When sampling was first turned on. Older blocks are not in the profile.
    pub(crate) started: SystemTime,
    pub(crate) taken: SystemTime,
    pub(crate) sites: Vec<Site>,
    /// The samples that have not been freed.
    pub(crate) blocks: Vec<Block>,
    pub(crate) objects: Vec<Object>,
    pub(crate) losses: Losses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// Read from a running process.
    Asked,
    Refusal,
    Exit,
}

/// What samples stand for, already scaled up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Estimate {
    pub(crate) blocks: f64,
    pub(crate) bytes: u64,
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.blocks += other.blocks;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// The samples that share a stack, a node, an asker and an account.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    /// Innermost first, from inside the allocator. Empty for samples whose stack found no room.
    pub(crate) frames: Vec<Frame>,
    /// The walk ended before the thread's first function.
    pub(crate) is_cut_short: bool,
    /// The pool's node; `None` for memory that is left to the kernel's placement.
    pub(crate) node: Option<NodeId>,
    /// Where the thread that asked was running.
    pub(crate) asker: NodeId,
    /// The program chose `node` itself.
    pub(crate) is_node_named: bool,
    /// Empty for none.
    pub(crate) account: String,
    pub(crate) live: Estimate,
    /// Freed or not.
    pub(crate) total: Estimate,
    /// What was live when the estimate for all of `node` was at its highest.
    pub(crate) at_peak: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    /// Inside the call instruction: one before the return address.
    pub(crate) address: u64,
    /// An index into `objects`; `None` for code that the loader does not know, such as a JIT's.
    pub(crate) object: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub(crate) address: u64,
    pub(crate) size: u64,
    /// An index into `sites`.
    pub(crate) site: usize,
    pub(crate) stands_for: Estimate,
}

/// A program or shared library that a stack has passed through. It may have been unloaded since,
/// so two can overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Object {
    /// As the process saw it, so relative to its root. Empty if unknown.
    pub(crate) path: PathBuf,
    /// Empty if it has none.
    pub(crate) build_id: Vec<u8>,
    /// An address less this is the address in the file's symbols and debug information.
    pub(crate) bias: u64,
    /// Where its code starts and ends in memory.
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Where `start` is in the file.
    pub(crate) file_offset: u64,
}

/// What the store had no room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Losses {
    /// Samples that are in no figure.
    pub(crate) dropped_samples: u64,
    /// What they stood for.
    pub(crate) dropped_bytes: u64,
    /// Samples that are counted, but in a site without stack or account.
    pub(crate) samples_without_stack: u64,
    /// Sites with nothing live, whose `total` has moved to a site without their account or stack.
    pub(crate) merged_sites: u64,
}
