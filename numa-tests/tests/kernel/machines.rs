//! The guests are what the other tests take them for.

use std::thread;

use numa_tests::Machine::{ManyNodes, OddNodes, PciDevice, TwoNodes};
use numa_tests::guest::{self, PageCache};
use numa_tests::pages::{Census, range_of};
use numa_tests::{MIB, Test, nodes, sys};

pub fn tests() -> Vec<Test> {
    vec![
        Test::guest_only(page_cache_defeats_first_touch, &[TwoNodes]),
        Test::guest_only(one_node_lacks_memory_and_one_lacks_cpus, &[OddNodes]),
        Test::guest_only(a_test_starts_with_the_free_memory_in_sight, &[TwoNodes, OddNodes]),
        Test::guest_only(seventy_nodes_have_room, &[ManyNodes]),
        Test::guest_only(one_disk_is_on_node_1_and_one_is_unplaced, &[PciDevice]),
    ]
}

/// If it did not, the tests with page cache would prove nothing.
fn page_cache_defeats_first_touch() {
    assert!((230 * MIB..=256 * MIB).contains(&nodes::meminfo(1, "MemTotal")));
    let _cache = PageCache::fill(1);
    sys::move_to_node(1);
    // Given a CPU, kswapd would race the writes, and the outcome would depend on the host's speed.
    guest::outrank_kernel_threads();
    let writers = [(); 2].map(|()| thread::spawn(|| vec![1_u8; 60 * MIB]));
    let blocks = writers.map(|writer| writer.join().unwrap());
    let census = Census::of(blocks.iter().map(|block| range_of(block)));
    assert!(census.on(0) > census.total() / 2, "{census:?}");
}

fn one_node_lacks_memory_and_one_lacks_cpus() {
    assert_eq!(nodes::with_memory(), [0, 2, 3]);
    assert_eq!(nodes::with_cpus(), [0, 1, 2]);
    assert!(nodes::distance(1, 2) < nodes::distance(1, 0).min(nodes::distance(1, 3)));
    assert!(nodes::distance(2, 3) < nodes::distance(2, 0));
}

/// The tests that fill a small node count on it.
fn a_test_starts_with_the_free_memory_in_sight() {
    for node in nodes::with_memory().split_off(1) {
        let hidden = nodes::on_per_cpu_lists(node);
        assert!(hidden < 6 * MIB, "{hidden} bytes of node {node}");
    }
}

fn seventy_nodes_have_room() {
    assert_eq!(nodes::with_memory(), Vec::from_iter(0..70));
    for node in 0..70 {
        assert!(nodes::meminfo(node, "MemFree") >= 48 * MIB, "node {node}");
    }
}

fn one_disk_is_on_node_1_and_one_is_unplaced() {
    let mut places: Vec<_> = nodes::disks().iter().map(|disk| disk.node).collect();
    places.sort();
    assert_eq!(places, [None, Some(1)]);
}
