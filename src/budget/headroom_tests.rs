//! Threads that check for room at the same time must not all be promised the same bytes.

use std::sync::{Barrier, mpsc};

use super::Bookings;
use super::headroom::Headroom;
use crate::os::Errno;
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

#[test]
fn cma_is_no_room_and_what_it_has_given_is_not_taken_off_again() {
    // In MiB: the node's free memory and cache, the area's size and free part, its hugetlb pages; the room.
    for [free, cache, cma, free_cma, hugetlb, room] in [
        [200, 0, 64, 64, 0, 136],
        [200, 0, 0, 64, 0, 136],
        [200, 0, 64, 0, 0, 200],
        [50, 200, 64, 24, 0, 186],
        [50, 200, 64, 24, 1024, 186],
        [3000, 0, 4096, 0, 4096, 3000],
        [50, 3000, 4096, 0, 4096, 3050],
        [1074, 3000, 4096, 1024, 2048, 2026],
    ] {
        let (kernel, node) = (FakeKernel::new(4096), "/sys/devices/system/node/node0");
        kernel.set_nodes(&[(0, "0", 8 * GIB)]);
        let fields = [("MemTotal", 8192), ("MemFree", free), ("Inactive(file)", cache)];
        let lines = fields.map(|(key, mib)| format!("Node 0 {key}: {} kB\n", mib << 10));
        kernel.set_file(&format!("{node}/meminfo"), lines.concat());
        let zone = format!("Node 0, zone DMA\n cma {}\n nr_free_cma {}\n", cma << 8, free_cma << 8);
        kernel.set_file("/proc/zoneinfo", zone);
        let set_aside = format!("{node}/hugepages/hugepages-1048576kB/nr_hugepages");
        kernel.set_file(&set_aside, (hugetlb >> 10).to_string());

        let bookings = Box::leak(Box::new(Bookings::new()));
        let headroom = Headroom::new(kernel, bookings, NodeId::new(0), 0).unwrap();
        let most = (room - 16) * MIB;
        let answers = [most, most + MIB].map(|bytes| refusal(&headroom, bytes));
        assert_eq!(answers, [None, Some(Cause::NodeFull)], "with room for {room} MiB");
        assert_eq!(headroom.capacity(), 8 * GIB - 16 * MIB, "hugetlb buffers may use the area");
    }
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

#[test]
fn one_nodes_check_does_not_wait_for_anothers_files() {
    let bookings = Box::leak(Box::new(Bookings::new()));
    let [slow, quick] = [0, 1].map(|node| {
        let kernel = FakeKernel::new(4096);
        kernel.set_nodes(&[(0, "0", GIB), (1, "1", GIB)]);
        (kernel, Headroom::new(kernel, bookings, NodeId::new(node), 0).unwrap())
    });
    let ((is_reading, reading), (let_go, go_on)) = (mpsc::channel(), mpsc::channel::<()>());
    slow.0.set_fault(move |_| {
        let _ = (is_reading.send(()), go_on.recv());
        None
    });
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(refusal(&slow.1, 600 * MIB), None));
        reading.recv().unwrap();
        assert_eq!(refusal(&quick.1, 600 * MIB), None);
        drop(let_go);
    });
}

#[test]
fn racing_threads_get_exactly_the_room_there_is() {
    let [node, _] = two_nodes(FakeKernel::new(4096));
    let step = Barrier::new(8);
    for _ in 0..50 {
        let book = || {
            let mut booking = node.booking();
            step.wait();
            let is_granted = booking.renew(300 * MIB, 0).is_ok();
            step.wait();
            is_granted
        };
        let granted = std::thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(book)).map(|it| it.join().unwrap())
        });
        assert_eq!(granted.iter().filter(|&&it| it).count(), 3);
    }
}

#[test]
fn without_a_free_descriptor_a_part_of_the_last_room_can_be_had() {
    let kernel = FakeKernel::new(4096);
    let [node, _] = two_nodes(kernel);
    assert_eq!(refusal(&node, MIB), None);
    kernel.refuse(Errno::EMFILE, |_| true);
    assert_eq!([(); 3].map(|()| refusal(&node, 100 * MIB)), [None, None, Some(Cause::System)]);
}
