//! The calls of `include/numapool.h`, where they are documented.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::malloc::{fail, keeping_errno, obtain, release};
use super::summary::describe;
use crate::os::{self, Errno};
use crate::pool::{self, MIN_ALIGN, Request};
use crate::registry::global;
use crate::trace::samples::{self, DEFAULT_INTERVAL, Dump};
use crate::types::{Amount, ErrorKind, NodeId};
use crate::workers::{self, PinGuard};

const NO_NODE: c_int = -1;

fn node_id(node: c_int) -> Option<NodeId> {
    u32::try_from(node).ok().map(NodeId::new)
}

fn status(call: impl FnOnce() -> Result<(), Errno>) -> c_int {
    keeping_errno(call).inspect_err(|errno| errno.set()).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn numapool_alloc_on_node(size: usize, node: c_int) -> *mut c_void {
    // The machine's description takes memory, so it is the second opinion.
    let is_allowed = |&node: &NodeId| {
        global::is_allowed(node)
            || workers::machine().and_then(|machine| machine.require_memory(node)).is_ok()
    };
    let Some(node) = keeping_errno(|| node_id(node).filter(is_allowed)) else {
        return fail(Errno::EINVAL);
    };
    obtain(|| global::allocate_on(node, Request::new(size, MIN_ALIGN)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn numapool_free(block: *mut c_void) {
    // SAFETY: the header asks the same of the caller.
    unsafe { release(block) }
}

#[unsafe(no_mangle)]
extern "C" fn numapool_node_of(address: *const c_void) -> c_int {
    let mut node = [NO_NODE];
    if keeping_errno(|| os::page_nodes(&[address.addr()], &mut node)).is_ok() && node[0] >= 0 {
        return node[0];
    }
    let placed = pool::owner(address.addr()).filter(|pool| pool.source().policy().is_some());
    placed.map_or(NO_NODE, |pool| pool.node().get() as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn numapool_pin(node: c_int) -> c_int {
    status(|| {
        let pinned = workers::pin_current(node_id(node).ok_or(Errno::EINVAL)?);
        pinned.map(PinGuard::keep).map_err(|error| match error.kind() {
            ErrorKind::System | ErrorKind::Topology => Errno::EPERM,
            _ => Errno::EINVAL,
        })
    })
}

#[derive(Default)]
#[repr(C)]
struct Watermarks {
    live_bytes: u64,
    peak_bytes: u64,
    held_bytes: u64,
    held_peak_bytes: u64,
}

fn watermarks(node: c_int) -> Result<Watermarks, Errno> {
    let stats = if node == NO_NODE {
        global::unplaced_stats()
    } else {
        let node = node_id(node).ok_or(Errno::EINVAL)?;
        let stats = global::stats().find(|stats| stats.node() == node);
        if stats.is_none() {
            workers::machine().and_then(|machine| machine.node(node)).or(Err(Errno::EINVAL))?;
        }
        stats
    };
    Ok(stats.map_or_else(Watermarks::default, |stats| Watermarks {
        live_bytes: stats.live_bytes() as u64,
        peak_bytes: stats.peak_bytes() as u64,
        held_bytes: stats.held_bytes() as u64,
        held_peak_bytes: stats.held_peak_bytes() as u64,
    }))
}

/// Fills a caller's struct, which may be of an earlier or a later version than ours.
///
/// # Safety
///
/// `out` must be null or have `size` bytes, and `T` must have no padding.
unsafe fn write_struct<T>(
    out: *mut u8,
    size: usize,
    make: impl FnOnce() -> Result<T, Errno>,
) -> c_int {
    status(|| {
        if out.is_null() {
            return Err(Errno::EINVAL);
        }
        let value = make()?;
        // SAFETY: the caller's promise covers both writes.
        unsafe {
            out.write_bytes(0, size);
            out.copy_from_nonoverlapping((&raw const value).cast(), size.min(size_of::<T>()));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn numapool_get_watermarks(node: c_int, out: *mut u8, size: usize) -> c_int {
    // SAFETY: the header asks the same of the caller.
    unsafe { write_struct(out, size, || watermarks(node)) }
}

#[unsafe(no_mangle)]
extern "C" fn numapool_set_limit(node: c_int, bytes: u64) -> c_int {
    let limit = (bytes != u64::MAX).then_some(Amount::Bytes(bytes as usize));
    status(|| global::set_limit(node_id(node).ok_or(Errno::EINVAL)?, limit).or(Err(Errno::EINVAL)))
}

#[repr(C)]
struct Refusal {
    node: i64,
    requested_bytes: u64,
    limit_bytes: u64,
    live_bytes: u64,
    held_bytes: u64,
    cause: [c_char; 32],
    message: [c_char; 440],
}

/// Cut short if need be, and always ended by a zero.
fn c_text<const N: usize>(text: &[u8]) -> [c_char; N] {
    std::array::from_fn(|index| text.get(index).filter(|_| index < N - 1).map_or(0, |&it| it as _))
}

/// Allocates nothing, since the caller has just run out of memory.
#[unsafe(no_mangle)]
unsafe extern "C" fn numapool_last_refusal(out: *mut u8, size: usize) -> c_int {
    let refusal = || {
        let error = global::last_refusal().ok_or(Errno::ENOENT)?;
        Ok(Refusal {
            node: error.node().map_or(NO_NODE.into(), |node| node.get().into()),
            requested_bytes: error.requested_bytes() as u64,
            limit_bytes: error.limit_bytes().map_or(u64::MAX, |limit| limit as u64),
            live_bytes: error.live_bytes() as u64,
            held_bytes: error.held_bytes() as u64,
            cause: c_text(error.cause().name().as_bytes()),
            message: c_text(describe(&error).as_bytes()),
        })
    };
    // SAFETY: the header asks the same of the caller.
    unsafe { write_struct(out, size, refusal) }
}

#[unsafe(no_mangle)]
extern "C" fn numapool_profile_start(interval: usize) -> c_int {
    status(|| samples::turn_on(if interval == 0 { DEFAULT_INTERVAL } else { interval }))
}

#[unsafe(no_mangle)]
extern "C" fn numapool_profile_stop() {
    keeping_errno(samples::stop);
}

/// # Safety
///
/// `path` must be null or a C string.
unsafe fn ask_for(dump: &Dump, path: *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_bytes());
    status(|| samples::ask_for(dump, path))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn numapool_profile_on_refusal(path: *const c_char) -> c_int {
    // SAFETY: the header asks the same of the caller.
    unsafe { ask_for(&samples::ON_REFUSAL, path) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn numapool_profile_at_exit(path: *const c_char) -> c_int {
    // SAFETY: the header asks the same of the caller.
    unsafe { ask_for(&samples::AT_EXIT, path) }
}
