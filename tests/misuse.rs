//! Frees that must abort, each in a process of its own.
#![allow(unsafe_code)]

#[path = "../src/testing/child.rs"]
mod child;

use std::alloc::Layout;
use std::os::unix::process::ExitStatusExt;
use std::ptr::NonNull;
use std::thread;

use nix::sys::resource::{Resource, setrlimit};
use numapool::{Allocator, NodePool, ProcessState};

const SMALL: usize = 48;
/// Large, but still kept in a thread's cache when freed.
const CACHED: usize = 64 << 10;
const HUGE: usize = 4 << 20;

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

fn allocate(pool: NodePool, size: usize) -> usize {
    pool.allocate(layout(size)).unwrap().as_ptr().expose_provenance()
}

fn pointer(address: usize) -> NonNull<u8> {
    NonNull::new(std::ptr::with_exposed_provenance_mut(address)).unwrap()
}

fn free(pool: NodePool, address: usize) {
    // SAFETY: none, for the last call of each test; the allocator must abort instead.
    unsafe { pool.free(pointer(address)) };
}

fn freed(pool: NodePool, size: usize) -> usize {
    let block = allocate(pool, size);
    free(pool, block);
    block
}

/// Gives this thread a cache that has room for blocks of `size`.
fn warm_up(pool: NodePool, size: usize) {
    [(); 4].map(|()| allocate(pool, size)).into_iter().for_each(|block| free(pool, block));
}

/// Names the address that the abort must be about, so that no earlier abort can pass for it.
fn announce(address: usize) -> usize {
    eprintln!("expecting {address:#x}");
    address
}

fn assert_aborts(misuse: fn(NodePool)) {
    let body = || {
        setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
        misuse(ProcessState::global().unwrap().local_pool().unwrap());
    };
    let Some(output) = child::rerun(|it| it, body) else { return };
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{}: {stderr}", output.status);
    let (address, message) = stderr.strip_prefix("expecting ").unwrap().split_once('\n').unwrap();
    let expected = format!("numapool: double free or foreign pointer: {address} ");
    assert!(message.starts_with(&expected), "{stderr}");
}

macro_rules! aborts {
    ($($(#[$condition:meta])? fn $name:ident($pool:ident) $body:block)*) => {$(
        #[test]
        $(#[$condition])?
        fn $name() {
            assert_aborts(|$pool| $body);
        }
    )*};
}

aborts! {
    fn a_double_free_of_a_large_block_aborts(pool) {
        free(pool, announce(freed(pool, HUGE)));
    }

    fn a_double_free_of_a_cached_large_block_aborts(pool) {
        warm_up(pool, CACHED);
        free(pool, announce(freed(pool, CACHED)));
    }

    fn a_double_free_from_another_thread_aborts(pool) {
        warm_up(pool, CACHED);
        let block = announce(freed(pool, CACHED));
        thread::spawn(move || free(pool, block)).join().unwrap();
    }

    fn a_double_free_after_a_trim_aborts(pool) {
        let block = freed(pool, HUGE);
        pool.trim();
        free(pool, announce(block));
    }

    fn resizing_a_freed_block_aborts(pool) {
        let block = pointer(announce(freed(pool, HUGE)));
        // SAFETY: none; the allocator must abort instead.
        let _ = unsafe { pool.reallocate(block, layout(HUGE), layout(2 * HUGE)) };
    }

    fn a_pointer_into_the_first_page_of_a_large_block_aborts(pool) {
        free(pool, announce(allocate(pool, CACHED) + 16));
    }

    fn a_pointer_to_where_a_merged_block_began_aborts(pool) {
        let both = freed(pool, 2 * HUGE);
        let halves = [allocate(pool, HUGE), allocate(pool, HUGE)];
        halves.into_iter().for_each(|half| free(pool, half));
        assert_eq!((allocate(pool, 2 * HUGE), halves[1]), (both, both + HUGE));
        free(pool, announce(halves[1]));
    }

    fn a_pointer_from_another_allocator_aborts(pool) {
        warm_up(pool, SMALL);
        free(pool, announce(vec![0u8; SMALL].leak().as_ptr().addr()));
    }

    fn a_pointer_beyond_the_address_space_aborts(pool) {
        free(pool, announce(usize::MAX - 4095));
    }

    fn a_small_double_free_aborts_at_the_latest_when_the_cache_is_emptied(pool) {
        warm_up(pool, SMALL);
        free(pool, announce(freed(pool, SMALL)));
        pool.trim();
    }

    #[cfg(feature = "hardened")]
    fn hardened_aborts_at_a_small_double_free(pool) {
        warm_up(pool, SMALL);
        free(pool, announce(freed(pool, SMALL)));
    }

    #[cfg(feature = "hardened")]
    fn hardened_aborts_at_a_small_double_free_from_another_thread(pool) {
        warm_up(pool, SMALL);
        let block = announce(freed(pool, SMALL));
        thread::spawn(move || free(pool, block)).join().unwrap();
    }

    #[cfg(feature = "hardened")]
    fn hardened_aborts_at_a_pointer_into_a_small_block(pool) {
        warm_up(pool, SMALL);
        free(pool, announce(allocate(pool, SMALL) + 16));
    }

    #[cfg(feature = "hardened")]
    fn hardened_aborts_at_a_misaligned_pointer(pool) {
        warm_up(pool, SMALL);
        free(pool, announce(allocate(pool, SMALL) + 1));
    }
}
