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
