//! Heap samples: each sampled block's stack, kept where another process can read it.
#![allow(dead_code, unused_imports, unused_variables)]

mod raw;

use std::path::Path;

pub(crate) use raw::{Block, Estimate, Frame, Losses, Object, Occasion, RawProfile, Site};

use crate::types::{Error, ErrorKind, NodeId};

pub(crate) const DEFAULT_INTERVAL: usize = 512 << 10;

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

fn not_built() -> Error {
    Error::new(ErrorKind::Unsupported, "the store of samples is not built yet")
}

/// Returns whether the sample was kept.
pub(crate) fn record(sample: Sampled<'_>) -> bool {
    false
}

/// Returns whether the block was a sample.
pub(crate) fn forget(address: usize) -> bool {
    false
}

/// A request has finally been refused.
pub(crate) fn note_refusal() {}

/// Turns sampling on, or changes its interval, which must be from 1 byte to 1 TiB.
pub(crate) fn start(interval: usize) -> Result<(), Error> {
    Err(not_built())
}

/// Takes no more samples. Those already taken stay until their blocks are freed.
pub(crate) fn stop() {}

/// Sets where the first refusal leaves a dump. `%p` stands for the process id.
pub(crate) fn dump_on_refusal(path: Option<&Path>) -> Result<(), Error> {
    Err(not_built())
}

/// Sets where `exit` leaves a dump. `%p` stands for the process id.
pub(crate) fn dump_at_exit(path: Option<&Path>) -> Result<(), Error> {
    Err(not_built())
}

impl RawProfile {
    /// `None` if sampling has never been on.
    pub(crate) fn of_this_process() -> Option<Self> {
        None
    }

    /// `None` if sampling has never been on there.
    pub(crate) fn of_process(pid: u32) -> Result<Option<Self>, Error> {
        Err(not_built())
    }

    /// Whether a file that starts with these bytes, 16 or more, is a dump.
    pub(crate) fn is_dump(start: &[u8]) -> bool {
        false
    }

    pub(crate) fn from_dump(dump: impl std::io::Read) -> Result<Self, Error> {
        Err(not_built())
    }
}
