//! Large pages, odd node ids, and no NUMA at all.

use super::*;
use crate::testing::fake_kernel::FakeKernel;
use crate::types::ErrorKind;

/// The fake kernel panics at any call that is not on whole pages.
#[test]
fn pages_of_16_and_64_kib_are_never_split() {
    for page_size in [16 * KIB, 64 * KIB] {
        for (policy, visited) in
            [(Policy::Strict, false), (Policy::Strict, true), (Policy::Preferred, false)]
        {
            let mut rig = Rig::new(machine(page_size, &[0]), config().policy(policy));
            if visited {
                rig.add_audited_visitor();
            }
            exercise(&rig, rig.pool(0), 400);
            rig.finish();
        }
    }
}

#[test]
fn sparse_ids_above_63_need_no_node_0() {
    let rig = Rig::new(machine(4 * KIB, &[3, 64, 200, 1023]), config());
    for node in [1023, 200, 64, 3] {
        let block = take(rig.pool(node), MIB);
        assert_eq!(rig.kernel.bound_node(block.address()), Some(NodeId::new(node)));
        rig.audit([&block]);
    }
    assert_eq!(rig.state.pool(0).unwrap_err().kind(), ErrorKind::UnknownNode);
    rig.finish();
}

#[test]
fn missing_memoryless_and_forbidden_nodes_give_three_errors() {
    let kernel = FakeKernel::with_memory(4 * KIB);
    kernel.set_nodes(&[(0, "0", GIB), (1, "1", 0), (2, "2", GIB)]);
    kernel.set_file("/proc/self/status", "Mems_allowed_list:\t0\n");
    let rig = Rig::new(kernel, config());
    let kinds = [1, 2, 3].map(|node| rig.state.pool(node).unwrap_err().kind());
    let expected = [ErrorKind::MemorylessNode, ErrorKind::NodeNotAllowed, ErrorKind::UnknownNode];
    assert_eq!(kinds, expected);
}

#[test]
fn a_kernel_without_numa_is_one_node_with_the_machines_headroom() {
    let kernel = FakeKernel::with_memory(4 * KIB);
    kernel.set_file("/proc/meminfo", "MemTotal: 1048576 kB\nMemFree: 65536 kB\n");
    kernel.refuse(Errno::ENOSYS, |call| matches!(call, Call::Bind(_)));
    let rig = Rig::new(kernel, config());
    assert_eq!(rig.pool(0).policy(), Policy::FirstTouch);
    exercise(&rig, rig.pool(0), 50);
    assert_eq!(refusal(rig.pool(0), 100 * MIB), Cause::NodeFull);
    rig.finish();
}
