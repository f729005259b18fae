//! The calls of `include/numapool.h`, in its order. They are documented there.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

use super::accounts::{self, Token};
use super::blocks::{self, aligned, from_heap, from_node, from_pool, plain, zeroed};
use super::boundary::{export, items, room, text, write_struct};
use super::buffers::{self, Fill, Replicas};
use super::callbacks::{self, Context, OnAlloc, OnFree, OnPressure, Pointer, Release};
use super::errors::{self, answer, answer_quickly, keeping_errno, status};
use super::{figures, free, machine, pools, profiles};
use crate::adapters::NumaAlloc;
use crate::os::c_runtime::without_cancellation;
use crate::pool::LiveBlock;
use crate::trace::samples;
use crate::workers::{self, PinGuard};

type Address = *mut c_void;
type Pool = Option<&'static pools::Pool>;

/// # Safety
///
/// `block` must be null or a live block, which the caller gives up unless this fails.
unsafe fn resize(block: Address, size: usize) -> Address {
    if block.is_null() {
        return from_heap(plain(size));
    }
    // SAFETY: the block is live, and exactly one of these takes it.
    unsafe {
        #[cfg(numapool_preload)]
        if let Some(glibc) = free::foreign_heap(block) {
            return (glibc.realloc)(block, size);
        }
        if size == 0 {
            free::release(block);
            return ptr::null_mut();
        }
        blocks::resize(LiveBlock::at(block.expose_provenance()), size)
    }
}

// Errors and the machine.
export! {
    [numapool_last_error]() -> *const c_char = keeping_errno(errors::last_message);
    [numapool_last_refusal](out: *mut u8, size: usize) -> c_int =
        status(|| write_struct(room(out, size), figures::last_refusal));

    [numapool_nodes](which: c_int, out: *mut c_int, capacity: usize) -> c_int =
        answer(-1, || machine::list_nodes(which, room(out, capacity)));
    [numapool_node_cpus](node: c_int, out: *mut c_int, capacity: usize) -> c_int =
        answer(-1, || machine::list_cpus(node, room(out, capacity)));
    [numapool_get_node_info](node: c_int, out: *mut u8, size: usize) -> c_int =
        status(|| write_struct(room(out, size), || machine::node_info(node)));
    [numapool_distance](from: c_int, to: c_int) -> c_int =
        answer(-1, || machine::distance(from, to));
    [numapool_current_node]() -> c_int =
        machine::number(Some(keeping_errno(workers::current_node)));
    [numapool_node_of_device](name: *const c_char) -> c_int =
        answer(-1, || machine::node_of_device(text(name)));
    [numapool_node_of](address: usize) -> c_int =
        keeping_errno(|| machine::node_of_address(address));

    [numapool_pin](node: c_int) -> c_int = status(|| machine::pin(node).map(PinGuard::keep));
    [numapool_pin_enter](node: c_int) -> Option<Box<PinGuard>> =
        answer(None, || Ok(Some(Box::new(machine::pin(node)?))));
    [numapool_pin_leave](guard: Option<Box<PinGuard>>) -> () = keeping_errno(|| drop(guard));
    [numapool_node_enter](node: c_int, before: *mut c_int) -> c_int =
        status(|| machine::enter_node(node, room(before, 1)));
}

// The heap.
export! {
    [numapool_malloc](size: usize) -> Address = from_heap(plain(size));
    [numapool_calloc](count: usize, size: usize) -> Address = from_heap(zeroed(count, size));
    [numapool_aligned_alloc](align: usize, size: usize) -> Address =
        aligned(align, size, from_heap);
    [numapool_alloc_on_node](size: usize, node: c_int) -> Address = from_node(node, plain(size));
    [numapool_calloc_on_node](count: usize, size: usize, node: c_int) -> Address =
        from_node(node, zeroed(count, size));
    [numapool_aligned_alloc_on_node](align: usize, size: usize, node: c_int) -> Address =
        aligned(align, size, |request| from_node(node, request));
    [numapool_realloc](block: Address, size: usize) -> Address = resize(block, size);
    [numapool_free](block: Address) -> () = free::release(block);
    [numapool_usable_size](block: Address) -> usize = free::usable_size(block);

    [numapool_get_watermarks](node: c_int, out: *mut u8, size: usize) -> c_int =
        status(|| write_struct(room(out, size), || figures::heaps_watermarks(node)));
    [numapool_reset_peaks]() -> () = keeping_errno(NumaAlloc::reset_peaks);
    [numapool_set_limit](node: c_int, bytes: u64) -> c_int =
        status(|| Ok(NumaAlloc::set_limit(machine::node_id(node)?, figures::limit_from_c(bytes))?));
    [numapool_trim]() -> usize = keeping_errno(NumaAlloc::trim);
    [numapool_on_pressure](callback: OnPressure, context: Pointer) -> c_int =
        status(|| callbacks::watch_heap(callback, context));
}

// Pools.
export! {
    [numapool_pool_new](node: c_int, config: *const u8, size: usize) -> Pool =
        answer(None, || pools::create(node, items(config, size)).map(Some));
    [numapool_pool_release](pool: Pool) -> () = keeping_errno(|| pools::release(pool));
    [numapool_pool_alloc](pool: Pool, size: usize) -> Address = from_pool(pool, plain(size));
    [numapool_pool_calloc](pool: Pool, count: usize, size: usize) -> Address =
        from_pool(pool, zeroed(count, size));
    [numapool_pool_aligned_alloc](pool: Pool, align: usize, size: usize) -> Address =
        aligned(align, size, |request| from_pool(pool, request));
    [numapool_pool_node](pool: Pool) -> c_int =
        answer(-1, || Ok(machine::number(Some(pools::handle(pool)?.node()))));
    [numapool_pool_policy](pool: Pool) -> c_int = answer(-1, || pools::policy(pool));
    [numapool_pool_get_watermarks](pool: Pool, node: c_int, out: *mut u8, size: usize) -> c_int =
        status(|| write_struct(room(out, size), || pools::watermarks(pool, node)));
    [numapool_pool_reset_peaks](pool: Pool) -> () = keeping_errno(|| pools::reset_peaks(pool));
    [numapool_pool_set_limit](pool: Pool, node: c_int, bytes: u64) -> c_int =
        status(|| pools::set_limit(pool, node, bytes));
    [numapool_pool_trim](pool: Pool) -> usize =
        keeping_errno(|| pools::state(pool).map_or(0, |state| state.trim()));
    [numapool_pool_add_visitor](
        pool: Pool, on_alloc: OnAlloc, on_free: OnFree, context: Pointer, release: Release
    ) -> c_int =
        status(|| callbacks::add_visitor(pool, (on_alloc, on_free), Context(context, release)));
    [numapool_pool_on_pressure](
        pool: Pool, callback: OnPressure, context: Pointer, release: Release
    ) -> c_int = status(|| callbacks::watch_pool(pool, callback, Context(context, release)));
}

// Accounts and profiles.
export! {
    [numapool_account_new](name: *const c_char, limit: usize) -> Token =
        answer(0, || accounts::create(0, text(name), limit));
    [numapool_account_new_child](parent: Token, name: *const c_char, limit: usize) -> Token =
        answer(0, || accounts::create(parent, text(name), limit));
    [numapool_account_enter](account: Token) -> Token = keeping_errno(|| accounts::enter(account));
    [numapool_account_live_bytes](account: Token) -> usize =
        keeping_errno(|| accounts::figures(account, None).live);
    [numapool_account_peak_bytes](account: Token) -> usize =
        keeping_errno(|| accounts::figures(account, None).peak);
    [numapool_account_get_usage](account: Token, node: c_int, out: *mut u8, size: usize) -> c_int =
        status(|| write_struct(room(out, size), || accounts::usage(account, node)));
    [numapool_account_release](account: Token) -> () = keeping_errno(|| accounts::release(account));

    [numapool_profile_start](interval: usize) -> c_int = status(|| profiles::start(interval));
    [numapool_profile_stop]() -> () = keeping_errno(samples::stop);
    [numapool_profile_write](path: *const c_char) -> c_int = status(|| profiles::write(text(path)));
    [numapool_profile_on_refusal](path: *const c_char) -> c_int =
        status(|| profiles::ask_for(&samples::ON_REFUSAL, text(path)));
    [numapool_profile_at_exit](path: *const c_char) -> c_int =
        status(|| profiles::ask_for(&samples::AT_EXIT, text(path)));
}

// Buffers on several nodes.
export! {
    [numapool_alloc_interleaved](size: usize, nodes: *const c_int, count: usize) -> *mut u8 =
        answer(ptr::null_mut(), || buffers::interleave(size, (items(nodes, count), count)));
    [numapool_free_interleaved](buffer: usize) -> c_int =
        status(|| buffers::free_interleaved(buffer));

    [numapool_replicas_of_file](
        path: *const c_char, nodes: *const c_int, count: usize, flags: c_uint
    ) -> Option<Box<Replicas>> = answer(None, || {
        buffers::of_file(buffers::builder((items(nodes, count), count), flags)?, text(path)).map(Some)
    });
    [numapool_replicas_named](
        name: *const c_char, size: usize, fill: Fill, context: Pointer,
        nodes: *const c_int, count: usize, flags: c_uint
    ) -> Option<Box<Replicas>> = answer(None, || {
        let builder = buffers::builder((items(nodes, count), count), flags)?;
        buffers::named(builder, (text(name), size), fill, context).map(Some)
    });
    [numapool_replicas_local](replicas: Option<&Replicas>) -> *const u8 =
        answer_quickly(ptr::null(), || Ok(buffers::require(replicas)?.local().as_ptr()));
    [numapool_replicas_on](replicas: Option<&Replicas>, node: c_int) -> *const u8 =
        answer(ptr::null(), || buffers::copy_on(replicas, node));
    [numapool_replicas_size](replicas: Option<&Replicas>) -> usize =
        keeping_errno(|| replicas.map_or(0, |replicas| replicas.local().len()));
    [numapool_replicas_release](replicas: Option<Box<Replicas>>) -> () =
        keeping_errno(|| without_cancellation(|| drop(replicas)));
}
