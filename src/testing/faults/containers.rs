//! Sandboxes and kernels in which `mbind` is denied or missing.

use super::*;
use crate::os::{Existing, Kernel};
use crate::types::ErrorKind;

fn is_mbind(call: Call) -> bool {
    matches!(call, Call::Bind(_))
}

fn two_nodes(config: PoolConfig) -> Rig {
    Rig::new(machine(4 * KIB, &[0, 1]), config)
}

#[test]
fn without_mbind_every_policy_falls_back_to_first_touch_and_says_so() {
    for errno in [Errno::EPERM, Errno::ENOSYS] {
        for policy in [Policy::Strict, Policy::Preferred, Policy::Bind] {
            let rig = two_nodes(config().policy(policy));
            rig.kernel.refuse(errno, is_mbind);
            assert_eq!(rig.pool(1).policy(), Policy::FirstTouch);
            exercise(&rig, rig.pool(1), 30);
            assert!(rig.kernel.calls().contains(&Call::Advise(crate::os::Advice::Populate)));
            rig.finish();
        }
    }
}

#[test]
fn the_fallback_from_strict_still_refuses_a_full_node() {
    let rig = two_nodes(config());
    rig.kernel.refuse(Errno::EPERM, is_mbind);
    rig.kernel.set_node_memory(1, GIB, MIB, 0);
    assert_eq!(refusal(rig.pool(1), MIB), Cause::NodeFull);
}

#[test]
fn first_touch_leaves_room_for_a_boost_only_where_pages_could_go_elsewhere() {
    let has_room = |nodes: &[u32], is_denied: bool| {
        let rig = Rig::new(machine(4 * KIB, nodes), config());
        if is_denied {
            rig.kernel.refuse(Errno::EPERM, is_mbind);
        }
        // A high watermark of 40 MiB may be boosted by 60.
        let [high, managed] = [40 * MIB, 120 * MIB].map(|bytes| bytes / rig.kernel.page_size());
        let zone =
            format!("Node 0, zone Normal\n high {high}\n managed {managed}\n protection: (0, 0)\n");
        rig.kernel.set_file("/proc/zoneinfo", zone);
        rig.kernel.set_node_memory(0, GIB, 70 * MIB, 0);
        Stamped::new(rig.pool(0), MIB).is_ok()
    };
    assert!(!has_room(&[0, 1], true));
    assert!(has_room(&[0, 1], false));
    assert!(has_room(&[0], true));
}

#[test]
fn a_sandbox_that_closes_midway_is_reported_too() {
    let mut rig = two_nodes(config());
    rig.add_audited_visitor();
    let pool = rig.pool(1);
    let before = take(pool, 2 * MIB);
    assert_eq!(pool.policy(), Policy::Strict);
    // Between two pieces of one commit.
    let mut verified = 0;
    rig.kernel.set_fault(move |call| {
        verified += usize::from(call == Call::Bind(Existing::Verify));
        (verified > 1 && is_mbind(call)).then_some(Errno::EPERM)
    });
    let after = take(pool, 10 * MIB);
    assert_eq!(pool.policy(), Policy::FirstTouch);
    rig.audit([&before, &after]);
    drop((before, after));
    rig.finish();
}

#[test]
fn a_demand_for_binding_gets_an_error_instead_of_the_fallback() {
    for errno in [Errno::EPERM, Errno::ENOSYS] {
        let rig = two_nodes(config().require_binding(true));
        let early = rig.pool(0);
        drop(take(early, KIB));
        rig.kernel.refuse(errno, is_mbind);
        let error = rig.state.pool(1).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BindingDenied);
        assert!(error.to_string().contains("SYS_NICE"), "{error}");
        assert_eq!((refusal(early, 4 * MIB), early.policy()), (Cause::Placement, Policy::Strict));
        rig.finish();
    }
}

#[test]
fn first_touch_refuses_a_node_that_it_cannot_run_on() {
    let rig = two_nodes(config());
    rig.kernel.set_file("/sys/devices/system/node/node1/cpulist", "\n");
    rig.kernel.refuse(Errno::EPERM, is_mbind);
    assert_eq!(refusal(rig.pool(1), MIB), Cause::Placement);
    rig.finish();
}
