//! Each kind of page is really used, or its absence is reported. A SIGBUS fails the test.

use nix::sys::mman::{MlockAllFlags, mlockall, munlockall};
use numa_tests::Machine::TwoNodes;
use numa_tests::guest::{self, Cgroup};
use numa_tests::pages::assert_on;
use numa_tests::{Child, Exit, MIB, Test, sys};
use numapool::{BigBufferBuilder, Pages, ProcessState};

use super::{KINDS, assert_nothing_is_charged, on_the_last_node};

pub fn tests() -> Vec<Test> {
    vec![
        Test::guest_only(transparent_pages_are_used_only_when_asked_for, &[TwoNodes]),
        Test::guest_only(explicit_pages_come_from_each_node, &[TwoNodes]),
        Test::guest_only(a_node_without_explicit_pages_falls_back, &[TwoNodes]),
        Test::guest_only(a_hugetlb_cgroup_limit_falls_back, &[TwoNodes]),
        Test::guest_only(a_fork_needs_no_spare_explicit_page, &[TwoNodes]),
    ]
}

/// One of this process's figures, in bytes.
fn own(field: &str) -> usize {
    let text = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let (_, rest) = text.split_once(&format!("{field}:")).unwrap();
    rest.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

fn hugetlb_bytes() -> usize {
    own("Private_Hugetlb") + own("Shared_Hugetlb")
}

/// What one page of page table covers: 2, 32 or 512 MiB.
fn transparent_size() -> usize {
    sys::page_size() / 8 * sys::page_size()
}

fn transparent_pages_are_used_only_when_asked_for() {
    let state = ProcessState::new().unwrap();
    let bytes = transparent_size().clamp(8 * MIB, 32 * MIB);
    let make = |pages| on_the_last_node(BigBufferBuilder::new(&state).pages(pages), &[0], bytes);
    guest::set_huge_pages(true);
    if transparent_size() > bytes {
        // The guest cannot be relied on to have a free one.
        let backing = make(Pages::Transparent).unwrap().backing;
        assert_eq!(backing.pages(), Pages::Base);
        return assert!(backing.fallback().unwrap().contains("too small"), "{backing}");
    }
    drop(make(Pages::Base));
    let before = own("AnonHugePages");
    let _base = make(Pages::Base).unwrap();
    assert!(own("AnonHugePages") < before + bytes);
    let huge = make(Pages::Transparent).unwrap();
    assert!(own("AnonHugePages") >= before + bytes);
    assert_eq!((huge.backing.pages(), huge.backing.fallback()), (Pages::Transparent, None));

    for (machine_wants, process_wants) in [(true, false), (false, true)] {
        guest::set_huge_pages(machine_wants);
        nix::sys::prctl::set_thp_disable(!process_wants).unwrap();
        let backing = make(Pages::Transparent).unwrap().backing;
        assert_eq!(backing.pages(), Pages::Base);
        assert!(backing.to_string().contains("transparent_hugepage/enabled"), "{backing}");
    }
}

fn explicit(state: &ProcessState) -> BigBufferBuilder<'_> {
    BigBufferBuilder::new(state).pages(Pages::Explicit).threads(2)
}

fn explicit_pages_come_from_each_node() {
    [0, 1].into_iter().for_each(|node| guest::set_hugetlb_pages(node, 4));
    let state = ProcessState::new().unwrap();
    // A writable mapping would now be filled at once, from the caller's node.
    mlockall(MlockAllFlags::MCL_FUTURE).unwrap();
    for make in KINDS {
        let made = make(explicit(&state), &[0, 1], 8 * MIB).unwrap();
        assert_eq!((made.backing.pages(), made.backing.fallback()), (Pages::Explicit, None));
        made.assert_placed();
        assert_eq!(hugetlb_bytes(), made.bytes_on(0) + made.bytes_on(1));
    }

    munlockall().unwrap();
    let mut buffer = explicit(&state).node(0).zeroed::<u8>(2 * MIB + 1).unwrap();
    buffer[2 * MIB] = 9;
    buffer.move_to(state.pool(1).unwrap()).unwrap();
    assert_on(1, &buffer);
    assert_eq!((buffer[2 * MIB], hugetlb_bytes()), (9, 4 * MIB));
    assert_eq!(state.pool(1).unwrap().stats().held_bytes(), 4 * MIB);
}

fn assert_every_kind_falls_back(words: &str) {
    guest::set_huge_pages(true);
    let state = ProcessState::new().unwrap();
    let next_best = if transparent_size() == 2 * MIB { Pages::Transparent } else { Pages::Base };
    for make in KINDS {
        let made = make(explicit(&state), &[0, 1], 4 * MIB).unwrap();
        assert_eq!((made.backing.pages(), hugetlb_bytes()), (next_best, 0));
        assert!(made.backing.fallback().unwrap().contains(words), "{}", made.backing);
        made.assert_placed();
    }
    assert_nothing_is_charged(&state);
    assert!(state.stats().iter().all(|stats| stats.failures() == 0));
}

/// The kernel reserves from the whole machine's pool, so `mmap` alone would not notice.
fn a_node_without_explicit_pages_falls_back() {
    guest::set_hugetlb_pages(0, 8);
    guest::set_hugetlb_pages(1, 1);
    assert_every_kind_falls_back("node 1 has 1 of 2 MiB free and needs 2");
}

/// The limit shows only at the fault.
fn a_hugetlb_cgroup_limit_falls_back() {
    [0, 1].into_iter().for_each(|node| guest::set_hugetlb_pages(node, 4));
    Cgroup::new("few-huge-pages").set("hugetlb.2MB.max", "2M").enter();
    assert_every_kind_falls_back("hugetlb limit");
}

fn a_fork_needs_no_spare_explicit_page() {
    guest::set_hugetlb_pages(1, 2);
    let state = ProcessState::new().unwrap();
    let mut buffer = explicit(&state).node(1).zeroed::<u8>(4 * MIB).unwrap();
    assert_eq!(buffer.backing().pages(), Pages::Explicit);
    let child = Child::start(|parent| {
        parent.receive();
        assert_eq!(std::hint::black_box(&buffer)[0], 1);
        buffer[3 * MIB] = 2;
    });
    buffer[0] = 1;
    assert_eq!(child.wait(), Exit::Success);
    assert_eq!(std::hint::black_box(&buffer)[3 * MIB], 2);
    assert_on(1, &buffer);
}
