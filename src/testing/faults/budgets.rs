//! Limits, the node's headroom and cgroups.

use super::*;
use crate::os::Advice;
use crate::testing::fake_kernel::FakeKernel;
use crate::types::Amount;

/// What a node keeps back when the kernel asks for no more.
const RESERVE: usize = 16 * MIB;

/// Checks that `room` is all that one block can have.
#[track_caller]
fn assert_room(rig: &Rig, room: usize, cause: Cause) {
    let pool = rig.pool(0);
    pool.trim();
    assert_eq!(refusal(pool, room + 256 * KIB), cause);
    // The pool's own records are allowed for.
    drop(take(pool, room - room / 32));
}

#[test]
fn a_limit_in_bytes_or_as_a_share_can_be_filled_and_not_passed() {
    for limit in [Amount::Bytes(8 * MIB), Amount::Share(1.0 / 128.0)] {
        for size in [KIB, 64 * KIB, 2 * MIB] {
            let rig = one_node(config().limit(limit));
            let (blocks, cause) = fill(rig.pool(0), size);
            assert_eq!((blocks.len() * size, cause), (8 * MIB, Cause::Limit));
            assert_eq!(rig.pool(0).stats().held_peak_bytes(), 8 * MIB);
            rig.audit(&blocks);
            drop(blocks);
            rig.finish();
        }
    }
}

#[test]
fn a_share_of_a_node_of_unknown_size_is_never_taken_for_no_limit() {
    let kernel = machine(4 * KIB, &[1]);
    kernel.remove_file("/sys/devices/system/node/node1/meminfo");
    let lazy = config().policy(Policy::Preferred);
    let rig = Rig::new(kernel, lazy.clone().limit(Amount::Share(0.5)));
    assert!(rig.state.pool(1).is_err());
    drop(take(Rig::new(kernel, lazy.limit(MIB)).pool(1), KIB));

    kernel.set_node_memory(1, GIB, GIB, 0);
    assert_eq!(rig.pool(1).stats().limit_bytes(), Some(GIB / 2));
}

#[test]
fn what_can_never_fit_fails_without_waiting() {
    let patient = config().when_full(WhenFull::Wait(PATIENCE));
    let in_cgroup = one_node(patient.clone());
    set_cgroup(in_cgroup.kernel, 64 * MIB, 0, 0);
    let odd_limit = patient.clone().limit(2 * MIB + 8 * KIB);
    for (rig, size) in [
        (one_node(patient.clone().limit(4 * MIB)), 4 * MIB + 1),
        (Rig::new(machine(64 * KIB, &[0]), odd_limit), 2 * MIB + 8 * KIB),
        (one_node(patient.clone()), GIB),
        (one_node(patient.keep_free(Amount::Share(0.75))), GIB / 4),
        (in_cgroup, 64 * MIB),
    ] {
        assert_eq!(refusal(rig.pool(0), size), Cause::TooLarge, "{size}");
        assert_eq!(rig.pool(0).stats().waits(), 0, "{size}");
        rig.finish();
    }
}

#[test]
fn free_memory_in_small_pieces_is_traded_for_a_large_block() {
    let rig = one_node(config().limit(8 * MIB));
    let (blocks, _) = fill(rig.pool(0), 64 * KIB);
    let kept: Vec<_> = blocks.into_iter().step_by(2).collect();
    let large = take(rig.pool(0), 4 * MIB);
    rig.audit(kept.iter().chain([&large]));
}

#[test]
fn slabs_pinned_by_a_few_blocks_are_named_as_the_cause() {
    let rig = one_node(config().limit(4 * MIB));
    let (blocks, _) = fill(rig.pool(0), KIB);
    let kept: Vec<_> = blocks.into_iter().step_by(16).collect();
    assert_eq!(refusal(rig.pool(0), 2 * MIB), Cause::Fragmentation);
    rig.audit(&kept);
}

#[test]
fn page_cache_counts_as_room_on_the_node() {
    let rig = one_node(config());
    for (free, cache) in [(RESERVE + 8 * MIB, 0), (MIB, RESERVE + 7 * MIB)] {
        rig.kernel.set_node_memory(0, GIB, free, cache);
        assert_room(&rig, 8 * MIB, Cause::NodeFull);
    }
    rig.finish();
}

#[test]
fn a_full_node_is_refused_before_any_page_is_touched() {
    let rig = one_node(config());
    rig.kernel.set_node_memory(0, GIB, RESERVE, 0);
    assert_eq!([1, 4 * MIB].map(|size| refusal(rig.pool(0), size)), [Cause::NodeFull; 2]);
    assert!(!rig.kernel.calls().contains(&Call::MakeWritable));
    rig.finish();
}

#[test]
fn memory_to_keep_free_is_left_on_the_node() {
    for amount in [Amount::Bytes(256 * MIB), Amount::Share(0.25)] {
        let rig = one_node(config().keep_free(amount));
        rig.kernel.set_node_memory(0, GIB, 256 * MIB + RESERVE + 8 * MIB, 0);
        assert_room(&rig, 8 * MIB, Cause::NodeFull);
    }
}

#[test]
fn the_kernels_own_reserve_is_not_room() {
    let rig = one_node(config());
    let pages_per_mib = MIB / crate::os::Kernel::page_size(rig.kernel);
    let zone = |node: u32, low: usize, managed: usize, protection: usize| {
        let [low, managed, protection] = [low, managed, protection].map(|mib| mib * pages_per_mib);
        format!(
            "Node {node}, zone   Normal\n  pages free     9\n        min      1\n        \
             low      {low}\n        high     99999\n        managed  {managed}\n        \
             protection: (0, 5, {protection})\n"
        )
    };
    // The first zone can keep back no more than it has, and the last is another node's.
    let zones = [zone(0, 1, 15, 900), zone(0, 20, 1000, 5), zone(1, 500, 1000, 0)];
    rig.kernel.set_file("/proc/zoneinfo", zones.concat());
    // With pages of 16 KiB, the second zone is large enough for a boost of its watermarks.
    let margin = if pages_per_mib == 64 { 40 * MIB } else { 8 * MIB };
    rig.kernel.set_node_memory(0, GIB, (15 + 25) * MIB + margin + 8 * MIB, 0);
    assert_room(&rig, 8 * MIB, Cause::NodeFull);
}

/// Limits the parent of the process's cgroup.
fn set_cgroup(kernel: &FakeKernel, limit: usize, used: usize, cache: usize) {
    kernel.set_file("/proc/self/mountinfo", "30 24 0:26 / /cg rw - cgroup2 cgroup2 rw\n");
    kernel.set_file("/proc/self/cgroup", "0::/pod/app\n");
    kernel.set_file("/cg/pod/app/memory.max", "max\n");
    kernel.set_file("/cg/pod/memory.max", format!("{limit}\n"));
    kernel.set_file("/cg/pod/memory.current", format!("{used}\n"));
    kernel.set_file("/cg/pod/memory.stat", format!("anon 1\ninactive_file {cache}\n"));
}

#[test]
fn a_parent_cgroup_limits_growth_and_its_page_cache_is_room() {
    let rig = one_node(config());
    let margin = 8 * MIB;
    for (used, cache) in [(120 * MIB - margin, 0), (128 * MIB, 8 * MIB + margin)] {
        set_cgroup(rig.kernel, 128 * MIB, used, cache);
        assert_room(&rig, 8 * MIB, Cause::Cgroup);
    }
    set_cgroup(rig.kernel, GIB, 128 * MIB, 0);
    drop(take(rig.pool(0), 12 * MIB));
    rig.finish();
}

#[test]
fn idle_memory_on_other_nodes_is_given_up_for_a_full_cgroup() {
    let rig = Rig::new(machine(4 * KIB, &[0, 1]), config());
    set_cgroup(rig.kernel, 128 * MIB, 0, 0);
    drop(take(rig.pool(1), 4 * MIB));
    set_cgroup(rig.kernel, 128 * MIB, 128 * MIB, 0);
    assert_eq!(refusal(rig.pool(0), 4 * MIB), Cause::Cgroup);
    assert_eq!(rig.pool(1).stats().held_bytes(), 0);
    rig.finish();
}

#[test]
fn memory_that_comes_back_while_a_request_reclaims_is_not_missed() {
    let rig = Rig::new(machine(4 * KIB, &[0, 1]), config());
    set_cgroup(rig.kernel, 128 * MIB, 0, 0);
    let mut block = Some(take(rig.pool(0), 4 * MIB));
    drop(take(rig.pool(1), 4 * MIB));
    set_cgroup(rig.kernel, 128 * MIB, 128 * MIB, 0);
    // The reclaim finds nothing itself, and the block is freed in the middle of it.
    rig.kernel.set_fault(move |call| {
        (call == Call::Advise(Advice::Discard)).then(|| {
            drop(block.take());
            Errno::EIO
        })
    });
    drop(take(rig.pool(0), 4 * MIB));
    rig.kernel.clear_fault();
    rig.finish();
}

#[test]
fn an_address_space_limit_can_be_used_nearly_to_the_end() {
    let rig = one_node(config().policy(Policy::Preferred));
    rig.kernel.set_address_space_limit(32 * MIB);
    // Each round needs reservations of another size than the last one left behind.
    for size in [64 * KIB, 6 * MIB, 28 * MIB, MIB] {
        let (blocks, cause) = fill(rig.pool(0), size);
        assert_eq!(cause, Cause::AddressSpace);
        assert!(blocks.len() * size >= 28 * MIB, "{} of {size}", blocks.len());
        rig.audit(&blocks);
    }
    rig.finish();
}
