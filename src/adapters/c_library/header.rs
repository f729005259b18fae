//! The calls of `include/numapool.h`, where they are documented.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use super::malloc::{POLICY, fail, keeping_errno, obtain, release};
use crate::adapters::global::pools;
use crate::adapters::global::settings::Settings;
use crate::os::{self, Errno};
use crate::pool::{self, Layer, MIN_ALIGN, Request, Thread};
use crate::stack::Stats;
use crate::types::{ErrorKind, NodeId};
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
        Settings::get(POLICY).is_usable(node)
            || workers::machine().and_then(|machine| machine.require_memory(node)).is_ok()
    };
    let Some(node) = keeping_errno(|| node_id(node).filter(is_allowed)) else {
        return fail(Errno::EINVAL);
    };
    obtain(|| {
        let stack = pools::on_node(Settings::get(POLICY), node).ok();
        let block = stack.and_then(|stack| {
            let outcome = stack.allocate(Thread::current(), Request::new(size, MIN_ALIGN));
            outcome.inspect_err(|_| _ = stack.pool().counters().failures.fetch_add(1, Relaxed)).ok()
        });
        block.map_or(std::ptr::null_mut(), |block| block.as_ptr())
    })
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
    pool::owner(address.addr()).and_then(pools::node_of).map_or(NO_NODE, |node| node.get() as c_int)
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
    let pool = if node == NO_NODE {
        pools::existing_unplaced()
    } else {
        let node = node_id(node).ok_or(Errno::EINVAL)?;
        let pool = pools::existing(node).map(Layer::pool);
        if pool.is_none() {
            workers::machine().and_then(|machine| machine.node(node)).or(Err(Errno::EINVAL))?;
        }
        pool
    };
    Ok(pool.map(Stats::read).map_or_else(Watermarks::default, |stats| Watermarks {
        live_bytes: stats.live_bytes() as u64,
        peak_bytes: stats.peak_bytes() as u64,
        held_bytes: stats.held_bytes() as u64,
        held_peak_bytes: stats.held_peak_bytes() as u64,
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn numapool_get_watermarks(node: c_int, out: *mut u8, size: usize) -> c_int {
    status(|| {
        if out.is_null() {
            return Err(Errno::EINVAL);
        }
        let figures = watermarks(node)?;
        // SAFETY: the caller's struct has `size` bytes, and ours has no padding.
        unsafe {
            out.write_bytes(0, size);
            let known = size.min(size_of::<Watermarks>());
            out.copy_from_nonoverlapping((&raw const figures).cast(), known);
        }
        Ok(())
    })
}
