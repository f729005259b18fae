//! The preload takes no memory that glibc would not. Each case of `c/footprint.c` runs on both.

use std::path::Path;
use std::process::Command;

use numapool::workers;

use crate::support::{Scratch, bounded, succeed, usable_node};

/// Under glibc, and under the preload.
fn figures(case: &str) -> [usize; 2] {
    let _pinned = workers::pin_current(usable_node()).unwrap();
    let scratch = Scratch::new();
    let program = scratch.compile("footprint.c", "footprint", &[]);
    let figure = |mut command: Command| succeed(command.arg(case)).trim().parse().unwrap();
    let figures = [bounded(&program), scratch.preloaded(&program)].map(figure);
    println!("{case}: glibc {}, numapool {}", figures[0], figures[1]);
    figures
}

/// The MiB that so many of the kernel's pages take beyond what they would at 4 KiB.
fn for_larger_pages(pages: usize) -> usize {
    let page_size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).unwrap().unwrap();
    (pages * (page_size as usize - 4096)) >> 20
}

macro_rules! under {
    ($($case:ident: $bound:expr,)*) => {$(
        #[test]
        fn $case() {
            let [glibc, ours] = figures(stringify!($case));
            // Where the kernel gives every program huge pages, glibc's own figures are higher.
            assert!(ours < glibc.max($bound), "{ours}, against glibc's {glibc}");
        }
    )*};
}

under! {
    calloc_is_barely_written: 32,
    calloc_is_only_read: 32,
    scratch_buffers_keep_growing: 180,
    realloc_doubles_between_other_blocks: 640,
    realloc_moves_what_is_barely_written: 32,
    one_page_of_each_block_is_written: 48 + for_larger_pages(2000),
    a_sparse_table_follows_dense_blocks: 48,
    a_zeroed_table_follows_a_dense_block: 160,
    a_vast_block_makes_way_for_a_mapping: 230,
    a_vast_block_makes_way_for_a_sparse_one: 230,
    scratch_buffers_keep_growing_without_trimming: 180,
    address_space_is_limited_later: 64,
    address_space_is_limited: 154,
    the_limit_on_address_space_is_vast: 16,
    // Each has a page of stack, and one for its cache.
    thousands_of_threads_allocate_a_little: 140 + for_larger_pages(2 * 5000),
    thousands_of_threads_end: 48,
    threads_free_in_their_last_destructor_round: 16,
    a_trim_leaves_holes: 8,
    a_heap_that_is_to_be_kept: 4,
}

#[test]
fn dense_blocks_still_get_huge_pages() {
    let has_one_node = numapool::Topology::detect().unwrap().nodes().len() == 1;
    if has_one_node && Path::new("/sys/kernel/mm/transparent_hugepage").exists() {
        assert!(figures("dense_blocks_fill_the_heap")[1] > 96);
    }
}

/// glibc is no control here, since its moves copy nothing.
#[test]
fn buffers_that_grow_by_small_steps_are_seldom_copied() {
    assert!(figures("two_buffers_creep_in_turn")[1] < 2 * 128);
}
