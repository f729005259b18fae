//! Threads that check for room at the same time must not all be promised the same bytes.

use super::Bookings;
use super::headroom::Headroom;
use crate::testing::fake_kernel::FakeKernel;
use crate::types::{Cause, GIB, MIB, NodeId};

fn two_nodes(kernel: &'static FakeKernel) -> [Headroom; 2] {
    kernel.set_nodes(&[(0, "0", GIB), (70, "1", GIB)]);
    let bookings = Box::leak(Box::new(Bookings::new()));
    [0, 70].map(|node| Headroom::new(kernel, bookings, NodeId::new(node), 0).unwrap())
}

fn refusal(headroom: &Headroom, bytes: usize) -> Option<Cause> {
    headroom.booking().renew(bytes, 0).err().map(|refusal| refusal.cause)
}

#[test]
fn booked_bytes_are_not_room_on_their_node() {
    let [node, other] = two_nodes(FakeKernel::new(4096));
    let mut booking = node.booking();
    booking.renew(600 * MIB, 0).unwrap();
    assert_eq!(refusal(&node, 600 * MIB), Some(Cause::NodeFull));
    assert_eq!(refusal(&other, 600 * MIB), None);
    booking.renew(300 * MIB, 0).unwrap();
    assert_eq!(refusal(&node, 600 * MIB), None);
    drop(booking);
    assert_eq!(refusal(&node, 1000 * MIB), None);
}

#[test]
fn bookings_on_all_nodes_share_the_cgroup() {
    let kernel = FakeKernel::new(4096);
    kernel.set_file("/proc/self/mountinfo", "30 24 0:26 / /cg rw - cgroup2 cgroup2 rw\n");
    kernel.set_file("/cg/memory.max", GIB.to_string());
    kernel.set_file("/cg/memory.current", "0");
    let [node, other] = two_nodes(kernel);
    let mut booking = node.booking();
    booking.renew(600 * MIB, 0).unwrap();
    assert_eq!(refusal(&other, 600 * MIB), Some(Cause::Cgroup));
    drop(booking);
    assert_eq!(refusal(&other, 600 * MIB), None);
}

/// Node 0 is full, but for 24 MiB. `field` of its meminfo holds 512 MiB.
fn fill_node(kernel: &FakeKernel, field: &str) {
    let fields = [("MemTotal", GIB), ("MemFree", 24 * MIB), (field, 512 * MIB)];
    let lines = fields.map(|(key, bytes)| format!("Node 0 {key}: {} kB\n", bytes >> 10));
    kernel.set_file("/sys/devices/system/node/node0/meminfo", lines.concat());
}

fn mount_cgroups(kernel: &FakeKernel) {
    kernel.set_file("/proc/self/mountinfo", "30 24 0:26 / /cg rw - cgroup2 cgroup2 rw\n");
    kernel.set_file("/proc/self/cgroup", "0::/own\n");
}

#[test]
fn slab_is_room_only_as_far_as_its_names_are_unused() {
    for in_cgroup in [false, true] {
        let kernel = FakeKernel::new(4096);
        mount_cgroups(kernel);
        let [node, _] = two_nodes(kernel);
        if in_cgroup {
            kernel.set_file("/cg/own/memory.max", GIB.to_string());
            kernel.set_file("/cg/own/memory.current", GIB.to_string());
            kernel.set_file("/cg/own/memory.stat", format!("slab_reclaimable {}", 512 * MIB));
        } else {
            fill_node(kernel, "SReclaimable");
        }
        let full = Some(if in_cgroup { Cause::Cgroup } else { Cause::NodeFull });
        assert_eq!(refusal(&node, 64 * MIB), full, "nothing says that it is unused");
        for (unused, open, expected) in
            [(999_000, 0, None), (1000, 0, full), (999_000, 990_000, full)]
        {
            kernel.set_file("/proc/sys/fs/dentry-state", format!("1000000\t{unused}\t45\t0\n"));
            kernel.set_file("/proc/sys/fs/file-nr", format!("{open}\t0\t9999999\n"));
            assert_eq!(refusal(&node, 400 * MIB), expected, "{unused} unused, {open} open");
            assert_eq!(refusal(&node, 600 * MIB), full);
        }
    }
}

#[test]
fn another_cgroups_protected_cache_is_not_room_on_the_node() {
    let kernel = FakeKernel::new(4096);
    mount_cgroups(kernel);
    let [node, _] = two_nodes(kernel);
    fill_node(kernel, "Inactive(file)");
    assert_eq!(refusal(&node, 400 * MIB), None);
    kernel.set_file("/cg/database/memory.min", (300 * MIB).to_string());
    kernel.set_file("/cg/database/memory.stat", format!("inactive_file {}", 512 * MIB));
    assert_eq!(refusal(&node, 400 * MIB), Some(Cause::NodeFull));
    assert_eq!(refusal(&node, 200 * MIB), None);
}

#[test]
fn with_room_to_spare_only_limits_and_use_are_read() {
    let kernel = FakeKernel::new(4096);
    mount_cgroups(kernel);
    kernel.set_file("/cg/own/memory.max", GIB.to_string());
    let [node, _] = two_nodes(kernel);
    let before = kernel.calls().len();
    assert_eq!(refusal(&node, MIB), None);
    // The cgroup's name, its two limits and its use, the top's limit, and the node's meminfo.
    assert_eq!(kernel.calls().len() - before, 6);
}
