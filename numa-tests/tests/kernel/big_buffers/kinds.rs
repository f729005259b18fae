//! Each kind of buffer is where it says, and its users are beside it.

use std::sync::{Arc, Mutex};

use nix::sys::mman::{MlockAllFlags, mlockall};
use numa_tests::Machine::{ManyNodes, OddNodes, TwoNodes};
use numa_tests::pages::{assert_on, range_of};
use numa_tests::{Child, Exit, MIB, Test, nodes, sys};
use numapool::{
    BigBufferBuilder, Buffer, Cause, ErrorKind, NodePart, Pages, Policy, PoolConfig, ProcessState,
    WhenFull,
};

use super::{KINDS, SPREAD_KINDS, assert_nothing_is_charged, assert_placed_in, interleaved};

pub fn tests() -> Vec<Test> {
    vec![
        Test::harmless(every_kind_is_placed_and_charged, &[TwoNodes, OddNodes]),
        Test::guest_only(nodes_past_the_first_word_of_a_mask_get_their_share, &[ManyNodes]),
        Test::harmless(stripes_share_one_mapping_and_are_each_visited, &[TwoNodes]),
        Test::guest_only(threads_find_the_nearest_copy_and_part, &[OddNodes]),
        Test::guest_only(each_cpu_of_a_node_gets_a_chunk_of_its_part, &[TwoNodes]),
        Test::harmless(a_move_is_confirmed_under_every_policy, &[TwoNodes]),
        Test::harmless(first_touch_places_every_kind, &[TwoNodes]),
        Test::guest_only(first_touch_places_every_kind_after_mlockall, &[TwoNodes]),
        Test::guest_only(first_touch_leaves_out_a_cpuless_node_unless_told, &[OddNodes]),
    ]
}

/// Not whole numbers of huge pages, so that shares meet inside one.
const SHARE: usize = 3 * MIB;
const SHARE_FOR_TWO_THREADS: usize = 9 * MIB;

fn every_kind_is_placed_and_charged() {
    let (nodes, state) = (nodes::with_memory(), ProcessState::new().unwrap());
    for (pages, share) in [(Pages::Base, SHARE), (Pages::Transparent, SHARE_FOR_TWO_THREADS)] {
        for make in KINDS {
            let builder = BigBufferBuilder::new(&state).pages(pages).threads(2);
            let made = make(builder, &nodes, share).unwrap();
            made.assert_placed();
            assert_eq!(made.backing.policy(), Policy::Strict);
            for stats in state.stats() {
                let share = made.bytes_on(stats.node().get());
                assert_eq!((stats.live_bytes(), stats.held_bytes()), (share, share));
            }
        }
    }
    assert_nothing_is_charged(&state);
}

fn nodes_past_the_first_word_of_a_mask_get_their_share() {
    let state = ProcessState::new().unwrap();
    for make in SPREAD_KINDS {
        make(BigBufferBuilder::new(&state), &[1, 63, 64, 69], MIB).unwrap().assert_placed();
    }
}

fn stripes_share_one_mapping_and_are_each_visited() {
    let (state, seen) = (ProcessState::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&seen);
    let visit = move |region: numapool::Region| {
        let start = region.as_ptr().addr();
        log.lock().unwrap().push((region.node().get(), start..start + region.bytes()));
        Ok(())
    };
    state.add_visitor(visit, drop).unwrap();
    let builder = BigBufferBuilder::new(&state).pages(Pages::Base);
    let made = interleaved(builder, &nodes::with_memory(), MIB).unwrap();
    let mut seen = seen.lock().unwrap();
    seen.sort_by_key(|(_, range)| range.start);
    assert!(seen.len() >= 32 && *seen == made.ranges, "{seen:x?}");

    let (start, end) = (seen[0].1.start, seen[seen.len() - 1].1.end);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let mut bounds = maps.lines().map(|line| {
        let mut numbers = line.split(['-', ' ']).map(|it| usize::from_str_radix(it, 16).unwrap());
        (numbers.next().unwrap(), numbers.next().unwrap())
    });
    assert!(bounds.any(|(from, to)| from <= start && end <= to), "{maps}");
}

fn threads_find_the_nearest_copy_and_part() {
    let state = ProcessState::new().unwrap();
    let builder = BigBufferBuilder::new(&state);
    let by_default = builder.replicated(&[1u8; 9000]).unwrap();
    assert_eq!(by_default.nodes().to_string(), "0,2");
    let chosen = builder.clone().nodes([0, 3]).replicated(&[1u8; 9000]).unwrap();
    for (cpu_node, nearest, nearest_chosen) in [(0, 0, 0), (1, 2, 3), (2, 2, 3)] {
        sys::run_on_node(cpu_node, || {
            assert_on(nearest, by_default.local());
            assert_on(nearest_chosen, chosen.local());
            assert_eq!(chosen.local_node().get(), nearest_chosen);
            assert_on(nearest, &builder.zeroed::<u8>(1).unwrap());
        });
    }
    let error = builder.clone().nodes([0, 1]).replicated(&[1]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::MemorylessNode);

    // Elements of 12 bytes do not divide a page.
    let mut parts = builder.nodes([0, 2, 3]).partitioned::<[u32; 3]>(100_000).unwrap();
    let cpus = [0, 2, 2].map(nodes::cpus_of);
    assert_eq!(parts.for_each_part(|part| judge(part).1).unwrap(), cpus);
}

/// The part's node, and the CPUs of the thread that got it.
fn judge<T>(part: NodePart<'_, T>) -> (u32, Vec<u32>) {
    assert_on(part.node().get(), &part);
    (part.node().get(), sys::affinity())
}

fn each_cpu_of_a_node_gets_a_chunk_of_its_part() {
    let state = ProcessState::new().unwrap();
    let mut parts = BigBufferBuilder::new(&state).partitioned::<u8>(MIB).unwrap();
    let expected = [0, 0, 1, 1].map(|node| (node, nodes::cpus_of(node)));
    assert_eq!(parts.for_each_chunk(judge).unwrap(), expected);
}

fn a_move_is_confirmed_under_every_policy() {
    let (here, there) = nodes::two_with_cpus_and_memory();
    for policy in [Policy::Strict, Policy::Preferred, Policy::Bind, Policy::FirstTouch] {
        let config = PoolConfig::new().policy(policy).when_full(WhenFull::Spill);
        let state = ProcessState::with_config(config).unwrap();
        // Not before, or the process would seem to have been given only these CPUs.
        sys::move_to_node(here);
        let pool = |node| state.pool(node).unwrap();
        let mut big = BigBufferBuilder::new(&state).zeroed::<usize>(MIB / 4).unwrap();
        big.iter_mut().enumerate().for_each(|(index, word)| *word = index);
        let mut block = Buffer::from_slice(pool(here), &big).unwrap();
        let mut tiny = Buffer::filled(pool(here), 3, 5u8).unwrap();
        for (to, from) in [(there, here), (here, there)] {
            big.move_to(pool(to)).unwrap();
            block.move_to(pool(to)).unwrap();
            tiny.move_to(pool(to)).unwrap();
            assert_placed_in(
                0,
                &[(to, range_of(&big)), (to, range_of(&block)), (to, range_of(&tiny))],
            );
            let live = [to, from].map(|node| pool(node).stats().live_bytes());
            assert_eq!((big.node().get(), live), (to, [4 * MIB + 16, 0]));
        }
        assert!(big.iter().copied().eq(0..MIB / 4) && *block == *big && *tiny == [5; 3]);
    }
}

/// The sandboxed child cannot ask where its pages are, so this process does.
fn judge_first_touch_from_outside(share: usize, prepare: fn()) {
    let (here, there) = nodes::two_with_cpus_and_memory();
    let sandboxed = Child::start(|judge| {
        sys::deny_calls(sys::DENIED_BY_DOCKER, libc::EPERM);
        let state = ProcessState::new().unwrap();
        sys::move_to_node(here);
        let cpus = sys::affinity();
        prepare();
        for make in KINDS {
            let made =
                make(BigBufferBuilder::new(&state).threads(2), &[here, there], share).unwrap();
            assert_eq!(
                (made.backing.policy(), sys::affinity()),
                (Policy::FirstTouch, cpus.clone())
            );
            judge.send(made.ranges.len());
            for (node, range) in &made.ranges {
                [*node as usize, range.start, range.end].into_iter().for_each(|it| judge.send(it));
            }
            judge.receive().unwrap();
        }
    });
    let next = || sandboxed.link.receive().expect("the sandboxed process ended early");
    for _ in KINDS {
        let ranges: Vec<_> = (0..next()).map(|_| (next() as u32, next()..next())).collect();
        assert_placed_in(sandboxed.pid(), &ranges);
        sandboxed.link.send(0);
    }
    assert_eq!(sandboxed.wait(), Exit::Success);
}

fn first_touch_places_every_kind() {
    judge_first_touch_from_outside(SHARE_FOR_TWO_THREADS, || {});
}

/// Opening a mapping then fills all of it at once.
fn first_touch_places_every_kind_after_mlockall() {
    judge_first_touch_from_outside(SHARE, || mlockall(MlockAllFlags::MCL_FUTURE).unwrap());
}

fn first_touch_leaves_out_a_cpuless_node_unless_told() {
    sys::deny_calls(sys::DENIED_BY_DOCKER, libc::EPERM);
    let state = ProcessState::new().unwrap();
    let builder = BigBufferBuilder::new(&state);
    assert_eq!(builder.interleaved::<u8>(MIB).unwrap().nodes().to_string(), "0,2");
    let error = builder.nodes([0, 3]).replicated(&[1]).unwrap_err();
    assert_eq!(error.alloc_error().unwrap().cause(), Cause::Placement, "{error}");
    assert_nothing_is_charged(&state);
}
