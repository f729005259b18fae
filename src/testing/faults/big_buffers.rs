//! Big buffers on an invented machine whose calls fail on demand.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::buffers::{BigBufferBuilder, Pages};
use crate::os::{Advice, Errno, Existing};
use crate::testing::fake_kernel::Call;
use crate::testing::rig::{self, Rig};
use crate::types::{Cause, Error, KIB, MIB, NodeId, Policy};

/// Sparse, and without node 0.
const NODES: [u32; 3] = [1, 8, 250];

type Make = fn(&BigBufferBuilder<'_>) -> Result<(), Error>;
const KINDS: [Make; 4] = [
    |builder| builder.clone().node(8).zeroed::<u8>(MIB).map(drop),
    |builder| builder.interleaved::<u8>(300 * KIB).map(drop),
    |builder| builder.partitioned::<u8>(MIB).map(drop),
    |builder| builder.replicated(&[7u8; 70_000]).map(drop),
];

fn rig(page_size: usize) -> Rig {
    let mut rig = Rig::new(rig::machine(page_size, &NODES), rig::config());
    rig.add_audited_visitor();
    NODES.iter().for_each(|&node| _ = rig.pool(node));
    rig
}

#[test]
fn whichever_call_fails_nothing_is_left_behind() {
    for (make, errno) in KINDS.into_iter().zip([Errno::ENOMEM, Errno::EIO].into_iter().cycle()) {
        let (rig, mut refusals) = (rig(64 * KIB), 0);
        for doomed in 0.. {
            let calls = Arc::new(AtomicUsize::new(0));
            let seen = Arc::clone(&calls);
            rig.kernel.set_fault(move |call| {
                (call != Call::Unmap && seen.fetch_add(1, Relaxed) == doomed).then_some(errno)
            });
            refusals += usize::from(make(&BigBufferBuilder::new(&rig.state)).is_err());
            rig.kernel.clear_fault();
            rig.audit([]);
            assert!(rig.state.stats().iter().all(|stats| stats.held_bytes() == 0));
            if calls.load(Relaxed) <= doomed {
                break;
            }
        }
        assert!(refusals > 3, "only {refusals} faults were noticed");
        rig.finish();
    }
}

#[test]
fn sparse_nodes_each_get_their_part() {
    let rig = rig(4 * KIB);
    let page = crate::os::Kernel::page_size(rig.kernel);
    let buffer = BigBufferBuilder::new(&rig.state).partitioned::<[u8; 3]>(300 * page).unwrap();
    for ((node, range), expected) in buffer.parts().zip(NODES) {
        assert_eq!((node.get(), range.len()), (expected, 100 * page));
        assert_eq!(rig.kernel.bound_node(buffer[range].as_ptr().addr()), Some(node));
        assert_eq!(rig.pool(expected).stats().held_bytes(), 300 * page);
    }
}

#[test]
fn marks_for_a_move_are_cleared_again() {
    let rig = rig(4 * KIB);
    let mut has_moved = false;
    rig.kernel.set_fault(move |call| {
        has_moved |= call == Call::Bind(Existing::Move);
        (call == Call::Bind(Existing::Verify) && !has_moved).then_some(Errno::EIO)
    });
    let buffer = BigBufferBuilder::new(&rig.state).node(8).zeroed::<u8>(MIB).unwrap();
    assert!(rig.kernel.calls().contains(&Call::Bind(Existing::Move)));
    assert!(buffer.iter().all(|&byte| byte == 0));
}

#[test]
fn pages_that_will_not_come_home_refuse_the_buffer() {
    let rig = rig(4 * KIB);
    rig.kernel.refuse(Errno::EIO, |call| call == Call::Bind(Existing::Verify));
    for make in KINDS {
        let error = make(&BigBufferBuilder::new(&rig.state)).unwrap_err();
        assert_eq!(error.alloc_error().unwrap().cause(), Cause::NodeFull);
    }
    rig.finish();
}

#[test]
fn one_full_node_refuses_all_copies_before_any_is_touched() {
    let rig = rig(4 * KIB);
    rig.kernel.set_node_memory(250, 1 << 30, 0, 0);
    let error = KINDS[3](&BigBufferBuilder::new(&rig.state)).unwrap_err();
    assert_eq!(error.alloc_error().unwrap().node(), Some(NodeId::new(250)));
    assert!(!rig.kernel.calls().contains(&Call::Advise(Advice::Populate)));
    assert!(rig.state.stats().iter().all(|stats| stats.held_peak_bytes() == 0));
}

#[test]
fn a_denied_mbind_and_missing_huge_pages_are_reported() {
    let rig = rig(4 * KIB);
    rig.kernel.set_file("/proc/meminfo", "Hugepagesize: 2048 kB\n");
    rig.kernel.refuse(Errno::EPERM, |call| matches!(call, Call::Bind(_)));
    let builder = BigBufferBuilder::new(&rig.state).pages(Pages::Explicit);
    let buffer = builder.interleaved::<u8>(6 * MIB).unwrap();
    let (backing, reason) = (buffer.backing(), buffer.backing().fallback().unwrap());
    assert_eq!((backing.policy(), backing.pages()), (Policy::FirstTouch, Pages::Base));
    assert!(reason.contains("nr_hugepages") && reason.contains("transparent_hugepage"), "{reason}");
}

#[test]
fn transparent_pages_obey_each_switch() {
    for (general, own_size, process, expected) in [
        ("always [madvise] never", "always [inherit] madvise never", 1, Pages::Transparent),
        ("always madvise [never]", "always [inherit] madvise never", 1, Pages::Base),
        ("always madvise [never]", "[always] inherit madvise never", 1, Pages::Transparent),
        ("[always] madvise never", "always inherit madvise [never]", 1, Pages::Base),
        ("[always] madvise never", "", 1, Pages::Transparent),
        ("[always] madvise never", "", 0, Pages::Base),
    ] {
        let rig = rig(4 * KIB);
        for (file, text) in [
            ("hpage_pmd_size", "2097152"),
            ("enabled", general),
            ("hugepages-2048kB/enabled", own_size),
        ] {
            rig.kernel.set_file(&format!("/sys/kernel/mm/transparent_hugepage/{file}"), text);
        }
        rig.kernel.set_file("/proc/self/status", format!("THP_enabled:\t{process}\n"));
        let builder = BigBufferBuilder::new(&rig.state).node(8).pages(Pages::Transparent);
        let buffer = builder.zeroed::<u8>(2 * MIB).unwrap();
        assert_eq!(buffer.backing().pages(), expected, "{general}; {own_size}; {process}");
        assert_eq!(buffer.backing().fallback().is_some(), expected == Pages::Base);
    }
}
