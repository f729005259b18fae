//! Sandboxes that deny the NUMA system calls, and cpusets that change.

use numa_tests::Machine::{OddNodes, TwoNodes};
use numa_tests::guest::{self, Cgroup};
use numa_tests::pages::Census;
use numa_tests::{Child, Exit, MIB, Test, nodes, sys};
use numapool::{Cause, ErrorKind, Placement, Policy, PoolConfig, ProcessState, WhenFull};

use crate::block::{Block, impatient_state, mixture, until_refused};

pub fn tests() -> Vec<Test> {
    vec![
        Test::harmless(first_touch_places_pages_under_dockers_filter, &[TwoNodes]),
        Test::harmless(first_touch_places_pages_where_the_calls_are_missing, &[TwoNodes]),
        Test::harmless(demanding_binding_gives_an_error, &[TwoNodes]),
        Test::harmless(first_touch_refuses_a_cpuless_node, &[OddNodes]),
        Test::guest_only(first_touch_refuses_to_overfill, &[TwoNodes]),
        Test::guest_only(a_node_that_leaves_the_cpuset_is_refused, &[TwoNodes]),
    ]
}

/// The sandboxed child runs on one node and allocates on each. This process asks where it landed.
fn judge_from_outside(errno: i32) {
    let (here, there) = nodes::two_with_cpus_and_memory();
    let sandboxed = Child::start(|judge| {
        sys::deny_calls(sys::DENIED_BY_DOCKER, errno);
        assert_eq!(Placement::of(&[0]).unwrap_err().kind(), ErrorKind::BindingDenied);
        let state = ProcessState::new().unwrap();
        sys::move_to_node(here);
        let cpus = sys::affinity();
        // The second visit to `there` reuses addresses that a trim gave back.
        for node in [there, here, there] {
            let pool = state.pool(node).unwrap();
            assert_eq!(pool.policy(), Policy::FirstTouch);
            let mut blocks = mixture(pool);
            blocks.push(Block::written(pool, 32 * MIB).unwrap());
            assert_eq!(sys::affinity(), cpus, "the thread was left on other CPUs");

            judge.send(blocks.len());
            for block in &blocks {
                judge.send(block.range().start);
                judge.send(block.range().end);
            }
            judge.receive().unwrap();
            drop(blocks);
            pool.trim();
        }
    });
    let next = || sandboxed.link.receive().expect("the sandboxed process ended early");
    for node in [there, here, there] {
        let ranges = (0..next()).map(|_| next()..next());
        Census::of_process(sandboxed.pid(), ranges).assert_share_on(node, 99.0);
        sandboxed.link.send(0);
    }
    assert_eq!(sandboxed.wait(), Exit::Success);
}

fn first_touch_places_pages_under_dockers_filter() {
    judge_from_outside(libc::EPERM);
}

fn first_touch_places_pages_where_the_calls_are_missing() {
    judge_from_outside(libc::ENOSYS);
}

fn demanding_binding_gives_an_error() {
    let (_, node) = nodes::two_with_cpus_and_memory();
    let demand = || ProcessState::with_config(PoolConfig::new().require_binding(true)).unwrap();
    assert_eq!(demand().pool(node).unwrap().policy(), Policy::Strict);

    sys::deny_calls(sys::DENIED_BY_DOCKER, libc::EPERM);
    let error = demand().pool(node).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BindingDenied, "{error}");
}

/// No CPU could touch the pages there, so any success would be a silent misplacement.
fn first_touch_refuses_a_cpuless_node() {
    let node = nodes::cpuless().unwrap();
    sys::deny_calls(sys::DENIED_BY_DOCKER, libc::EPERM);
    let state = impatient_state();
    let error = Block::written(state.pool(node).unwrap(), MIB).unwrap_err();
    assert_eq!(error.cause(), Cause::Placement, "{error}");
}

fn first_touch_refuses_to_overfill() {
    sys::deny_calls(sys::DENIED_BY_DOCKER, libc::EPERM);
    // Small pages go to another node at the low watermark; huge ones stay longer.
    let config = PoolConfig::new().when_full(WhenFull::Fail).huge_pages(false);
    let state = ProcessState::with_config(config).unwrap();
    let pool = state.pool(1).unwrap();
    // Raises the low watermark as far as fragmentation can, after the pool has read it.
    let factor = 15_000 * nodes::zoneinfo(1, "high") / nodes::zoneinfo(1, "managed");
    guest::set("/proc/sys/vm/watermark_scale_factor", &factor.to_string());
    let (blocks, error) = until_refused(pool, 4 * MIB, 256 * MIB);
    assert_eq!(error.cause(), Cause::NodeFull, "{error}");
    let (granted, on_node) = (blocks.len() * 4 * MIB, nodes::meminfo(1, "AnonPages"));
    assert!((120 * MIB..on_node + 4 * MIB).contains(&granted), "{granted} bytes, {on_node} there");
}

fn a_node_that_leaves_the_cpuset_is_refused() {
    let cgroup = Cgroup::new("shrinking");
    cgroup.enter();
    let state = impatient_state();
    let pool = state.pool(1).unwrap();
    Block::written(pool, MIB).unwrap().census().assert_all_on(1);
    pool.trim();

    cgroup.set("cpuset.mems", "0");
    assert_eq!(Block::written(pool, 8 * MIB).unwrap_err().cause(), Cause::Placement);
    cgroup.set("cpuset.mems", "0-1");
    Block::written(pool, 8 * MIB).unwrap().census().assert_all_on(1);
}
