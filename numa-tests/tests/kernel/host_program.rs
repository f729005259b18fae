//! Policies and limits that the program or its launcher set before numapool came to it.

use std::fs;

use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::sys::resource::{Resource, setrlimit};
use numa_tests::Machine::TwoNodes;
use numa_tests::pages::{self, Census};
use numa_tests::{MIB, Test, guest, nodes, sys};
use numapool::{Buffer, Cause, ErrorKind, PoolConfig, ProcessState, WhenFull};

use crate::block::{Block, census, impatient_state, mixture, until_refused};

pub fn tests() -> Vec<Test> {
    vec![
        Test::harmless(an_inherited_bind_is_respected, &[TwoNodes]),
        Test::harmless(the_threads_own_policy_is_left_alone, &[TwoNodes]),
        Test::guest_only(after_mlockall_pages_are_placed_and_returned, &[TwoNodes]),
        Test::guest_only(after_mlockall_a_full_node_is_refused, &[TwoNodes]),
        Test::guest_only(under_an_address_space_limit, &[TwoNodes]),
        Test::guest_only(under_strict_overcommit, &[TwoNodes]),
    ]
}

/// A figure in kB from a file such as `/proc/meminfo`, in bytes.
fn figure(path: &str, field: &str) -> usize {
    let text = fs::read_to_string(path).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
}

/// `mbind` could escape `numactl --membind`, so only numapool stands in the way.
fn an_inherited_bind_is_respected() {
    let (excluded, bound) = nodes::two_with_cpus_and_memory();
    sys::bind_memory_to(bound);
    let config = PoolConfig::new().limit(32 * MIB).when_full(WhenFull::Spill);
    let state = ProcessState::with_config(config).unwrap();
    assert_eq!(state.pool(excluded).unwrap_err().kind(), ErrorKind::NodeNotAllowed);

    sys::move_to_node(excluded);
    let pool = state.local_pool().unwrap();
    census(&mixture(pool)).assert_all_on(bound);
    let (blocks, error) = until_refused(pool, 8 * MIB, 64 * MIB);
    census(&blocks).assert_all_on(bound);
    assert_eq!(error.cause(), Cause::Limit, "{error}");
}

fn the_threads_own_policy_is_left_alone() {
    let (here, there) = nodes::two_with_cpus_and_memory();
    let state = ProcessState::new().unwrap();
    sys::move_to_node(here);
    let cpus = sys::affinity();
    let _blocks = mixture(state.pool(there).unwrap());
    assert_eq!(sys::affinity(), cpus);
    pages::assert_on(here, &vec![1_u8; 8 * MIB][MIB..]);
}

fn lock_all_memory() {
    mlockall(MlockAllFlags::MCL_CURRENT | MlockAllFlags::MCL_FUTURE).unwrap();
}

/// Here a new mapping is filled before `mbind` can act, and `MADV_DONTNEED` fails.
fn after_mlockall_pages_are_placed_and_returned() {
    sys::move_to_node(0);
    lock_all_memory();
    let state = ProcessState::new().unwrap();
    let pool = state.pool(1).unwrap();
    let resident_before = figure("/proc/self/status", "VmRSS:");
    for _ in 0..2 {
        let blocks = mixture(pool);
        census(&blocks).assert_all_on(1);
        let growth = figure("/proc/self/status", "VmRSS:") - resident_before;
        assert!(growth < 32 * MIB, "10 MiB of blocks made {growth} bytes resident");

        let ranges: Vec<_> = blocks.iter().map(Block::range).collect();
        drop(blocks);
        pool.trim();
        assert_eq!((pool.stats().held_bytes(), Census::of(ranges).on(1)), (0, 0));
    }
    let zeros = Buffer::<u64>::zeroed(pool, MIB).unwrap();
    assert!(zeros.iter().all(|&word| word == 0));
}

fn after_mlockall_a_full_node_is_refused() {
    sys::move_to_node(0);
    lock_all_memory();
    let state = impatient_state();
    let (blocks, error) = until_refused(state.pool(1).unwrap(), 8 * MIB, 400 * MIB);
    assert_eq!(error.cause(), Cause::NodeFull, "{error}");
    assert!(blocks.len() * 8 * MIB >= 160 * MIB - nodes::watermark_boost(), "{error}");
    census(&blocks).assert_all_on(1);
}

/// The kernel grants about 128 MiB more. Most of that must be usable, first on one node and
/// then on the other, and the rest an error.
fn assert_address_space_runs_out_cleanly() {
    let state = impatient_state();
    for node in [0, 1] {
        let pool = state.pool(node).unwrap();
        census(&mixture(pool)).assert_all_on(node);
        let (mut blocks, error) = until_refused(pool, 4 * MIB, 160 * MIB);
        let granted = blocks.len() * 4 * MIB;
        // The checks below need a little memory themselves.
        blocks.truncate(blocks.len() / 2);
        pool.trim();
        assert_eq!(error.cause(), Cause::AddressSpace, "{error}");
        assert!(granted >= 96 * MIB, "{error}");
        println!("{} MiB granted", granted / MIB);
        census(&blocks).assert_all_on(node);
        drop(blocks);
        pool.trim();
    }
}

fn under_an_address_space_limit() {
    let limit = (figure("/proc/self/status", "VmSize:") + 128 * MIB) as u64;
    setrlimit(Resource::RLIMIT_AS, limit, limit).unwrap();
    assert_address_space_runs_out_cleanly();
}

fn under_strict_overcommit() {
    // Only in this mode is the committed figure exact.
    guest::set("/proc/sys/vm/overcommit_memory", "2");
    let limit = figure("/proc/meminfo", "Committed_AS:") + 128 * MIB;
    // Setting the limit in bytes clears the ratio, so the ratio is noted for restoring first.
    guest::set("/proc/sys/vm/overcommit_ratio", "50");
    guest::set("/proc/sys/vm/overcommit_kbytes", &(limit / 1024).to_string());
    assert_address_space_runs_out_cleanly();
}
