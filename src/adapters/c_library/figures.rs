//! Watermarks and refusals, as the structs of `include/numapool.h`.

use std::ffi::c_int;

use bytemuck::{Pod, Zeroable};

use super::errors::{Failure, describe};
use super::machine::{self, NO_NODE};
use crate::os::StaticRef;
use crate::pool::Pool;
use crate::registry::global;
use crate::stats::{Meter, Stats};
use crate::types::{Amount, NodeId};

const NO_LIMIT: u64 = u64::MAX;

pub(super) fn limit_from_c(bytes: u64) -> Option<Amount> {
    (bytes != NO_LIMIT).then_some(Amount::Bytes(bytes as usize))
}

fn limit_for_c(limit: Option<usize>) -> u64 {
    limit.map_or(NO_LIMIT, |bytes| bytes as u64)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Watermarks {
    live_bytes: u64,
    peak_bytes: u64,
    held_bytes: u64,
    held_peak_bytes: u64,
    allocations: u64,
    frees: u64,
    remote_frees: u64,
    refusals: u64,
    waits: u64,
    spills_out: u64,
    spills_in: u64,
}

impl From<Stats> for Watermarks {
    fn from(stats: Stats) -> Self {
        Self {
            live_bytes: stats.live_bytes() as u64,
            peak_bytes: stats.peak_bytes() as u64,
            held_bytes: stats.held_bytes() as u64,
            held_peak_bytes: stats.held_peak_bytes() as u64,
            allocations: stats.allocations(),
            frees: stats.frees(),
            remote_frees: stats.remote_frees(),
            refusals: stats.failures(),
            waits: stats.waits(),
            spills_out: stats.spills_out(),
            spills_in: stats.spills_in(),
        }
    }
}

/// All zeros for a node that exists and that `find` has no figures for.
pub(super) fn watermarks(
    node: c_int,
    find: impl FnOnce(NodeId) -> Option<Stats>,
) -> Result<Watermarks, Failure> {
    match find(machine::node_id(node)?) {
        Some(stats) => Ok(stats.into()),
        None => machine::existing(node).map(|_| Watermarks::zeroed()),
    }
}

pub(super) fn heaps_watermarks(node: c_int) -> Result<Watermarks, Failure> {
    match node {
        NO_NODE => Ok(global::unplaced_stats().map_or_else(Watermarks::zeroed, Into::into)),
        _ => watermarks(node, |node| global::stats().find(|stats| stats.node() == node)),
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Refusal {
    node: i64,
    requested_bytes: u64,
    limit_bytes: u64,
    live_bytes: u64,
    held_bytes: u64,
    cause: [u8; 32],
    /// 440 bytes, in a shape that `Pod` covers.
    message: [[u8; 20]; 22],
}

/// Cuts it short if need be, so that the last of the zeros stays.
fn copy_text(text: &[u8], zeros: &mut [u8]) {
    let len = text.len().min(zeros.len() - 1);
    zeros[..len].copy_from_slice(&text[..len]);
}

/// The figures of the pool that refused last. The heap's are found without this.
static LAST_TO_REFUSE: StaticRef<Meter> = StaticRef::empty();

pub(super) fn note_refusal_by(pool: &Pool) {
    LAST_TO_REFUSE.set(Some(pool.budget().root().meter()));
}

/// Allocates nothing, since the caller has just run out of memory.
pub(super) fn last_refusal() -> Result<Refusal, Failure> {
    let none = Failure::invalid("no request has been refused").with_errno(libc::ENOENT);
    let error = global::last_refusal(LAST_TO_REFUSE.get()).ok_or(none)?;
    let mut refusal = Refusal {
        node: machine::number(error.node()).into(),
        requested_bytes: error.requested_bytes() as u64,
        limit_bytes: limit_for_c(error.limit_bytes()),
        live_bytes: error.live_bytes() as u64,
        held_bytes: error.held_bytes() as u64,
        ..Refusal::zeroed()
    };
    copy_text(error.cause().name().as_bytes(), &mut refusal.cause);
    copy_text(describe(&error).as_bytes(), refusal.message.as_flattened_mut());
    Ok(refusal)
}
