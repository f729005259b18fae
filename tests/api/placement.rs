//! Asking the kernel where pages are. What needs several nodes is in `numa-tests`.

use nix::unistd::{SysconfVar, sysconf};
use numapool::{Buffer, ErrorKind, Placement, Policy};

use crate::support::{MIB, assert_error, open, steady};

fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap() as usize
}

/// `None` in a sandbox that denies the question, once that is seen to be reported as such.
fn placement_of(bytes: &[u8]) -> Option<Placement> {
    match Placement::of(bytes) {
        Ok(placement) => Some(placement),
        denied => {
            eprintln!("move_pages is denied here, so only its error was tested");
            assert_error(denied, ErrorKind::BindingDenied, "will not say where pages are");
            None
        }
    }
}

#[test]
fn strict_pages_are_on_the_node_before_they_are_written() {
    let (_state, pool) = open(steady());
    let buffer = Buffer::<u8>::zeroed_aligned(pool, 9 * MIB, page_size()).unwrap();
    let Some(placement) = placement_of(&buffer) else { return };
    assert_eq!(placement.by_node().collect::<Vec<_>>(), [(pool.node(), 9 * MIB / page_size())]);
    assert_eq!((placement.untouched_pages(), placement.percent_on(pool.node())), (0, 100.0));
    assert_eq!((placement.pages_on(4000), placement.percent_on(4000)), (0, 0.0));
}

#[test]
fn lazy_pages_count_as_untouched_until_written() {
    let (_state, pool) = open(steady().policy(Policy::Bind).huge_pages(false));
    let page = page_size();
    let mut buffer = Buffer::<u8>::zeroed_aligned(pool, 400 * page, page).unwrap();
    buffer[..100 * page].fill(1);
    let Some(placement) = placement_of(&buffer) else { return };
    let untouched = if pool.policy() == Policy::Bind { 300 } else { 0 };
    assert_eq!((placement.pages(), placement.untouched_pages()), (400, untouched));
    assert_eq!(placement.percent_on(pool.node()), (400 - untouched) as f64 / 4.0);
    assert_eq!(placement_of(&buffer), Some(placement), "asking touched pages");
}

#[test]
fn every_page_under_a_slice_counts() {
    let (_state, pool) = open(steady());
    let page = page_size();
    let buffer = Buffer::<u8>::zeroed_aligned(pool, 3 * page, page).unwrap();
    for (range, pages) in [(5..5, 0), (0..1, 1), (0..page, 1), (page - 1..page + 1, 2)] {
        assert!(placement_of(&buffer[range]).is_none_or(|found| found.pages() == pages));
    }
    assert_eq!(Placement::of(&[(); 10]).unwrap().percent_on(0), 100.0);
}

#[test]
fn a_range_past_the_address_space_is_refused() {
    for (start, bytes) in [(4096, usize::MAX), (usize::MAX, 2), (0, usize::MAX)] {
        let outcome = Placement::of_raw(std::ptr::without_provenance(start), bytes);
        assert_error(outcome, ErrorKind::InvalidInput, "address space");
    }
}
