//! Nodes, CPUs and devices for C, and the calls that steer a thread.

use std::ffi::{CStr, c_int};

use bytemuck::{Pod, Zeroable};

use super::boundary::{Room, write_ids};
use super::errors::{Failure, require_memory};
use crate::os::{self, c_runtime::without_cancellation};
use crate::pool::{self, Thread};
use crate::registry::global;
use crate::topology::{Node, Topology};
use crate::types::{ErrorKind, NodeId, NodeSet};
use crate::workers::{self, PinGuard};

pub(super) const NO_NODE: c_int = -1;

pub(super) fn node_id(node: c_int) -> Result<NodeId, Failure> {
    let negative = |_| Failure::invalid("the node is negative; numapool_nodes lists the nodes");
    u32::try_from(node).map(NodeId::new).map_err(negative)
}

pub(super) fn number(node: Option<NodeId>) -> c_int {
    node.map_or(NO_NODE, |node| node.get() as c_int)
}

fn machine() -> Result<&'static Topology, Failure> {
    require_memory()?;
    Ok(without_cancellation(workers::machine)?)
}

pub(super) fn existing(node: c_int) -> Result<&'static Node, Failure> {
    Ok(machine()?.node(node_id(node)?)?)
}

/// A node that the heap may take memory from.
pub(super) fn usable(node: c_int) -> Result<NodeId, Failure> {
    let node = node_id(node)?;
    // The machine's description takes memory, so it is the second opinion.
    if !global::is_allowed(node) {
        machine()?.require_memory(node)?;
    }
    Ok(node)
}

pub(super) fn list_nodes(which: c_int, out: Room<'_, c_int>) -> Result<c_int, Failure> {
    let machine = machine()?;
    let nodes: NodeSet = match which {
        0 => machine.nodes().iter().map(Node::id).collect(),
        1 => machine.memory_nodes(),
        2 => machine.worker_nodes(),
        _ => return Err(Failure::invalid("`which` is unknown; pass a NUMAPOOL_NODES_ constant")),
    };
    Ok(write_ids(out, nodes.iter().map(NodeId::get)))
}

pub(super) fn list_cpus(node: c_int, out: Room<'_, c_int>) -> Result<c_int, Failure> {
    Ok(write_ids(out, existing(node)?.allowed_cpus().iter()))
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct NodeInfo {
    memory_bytes: u64,
    last_level_cache_bytes: u64,
    nearest_memory: i32,
    is_device_memory: i32,
}

pub(super) fn node_info(node: c_int) -> Result<NodeInfo, Failure> {
    let (machine, node) = (machine()?, existing(node)?);
    Ok(NodeInfo {
        memory_bytes: node.memory_bytes().unwrap_or(0) as u64,
        last_level_cache_bytes: machine.last_level_cache_bytes(node.id()).unwrap_or(0) as u64,
        nearest_memory: number(machine.nearest_memory(node.id()).ok()),
        is_device_memory: node.is_device_memory().into(),
    })
}

pub(super) fn distance(from: c_int, to: c_int) -> Result<c_int, Failure> {
    let distance = machine()?.distance(existing(from)?.id(), existing(to)?.id());
    let unknown = Failure::invalid("the machine does not say how far apart its nodes are");
    distance.map(|distance| distance as c_int).ok_or(unknown.with_errno(libc::ENODATA))
}

pub(super) fn node_of_device(name: Option<&CStr>) -> Result<c_int, Failure> {
    let name = name.ok_or(Failure::invalid("the name is NULL; pass one such as \"eth0\""))?;
    Ok(number(Some(machine()?.locate(&name.to_string_lossy())?)))
}

pub(super) fn node_of_address(address: usize) -> c_int {
    let mut node = [NO_NODE];
    if os::page_nodes(&[address], &mut node).is_ok() && node[0] >= 0 {
        return node[0];
    }
    let placed = pool::owner(address).filter(|pool| pool.source().policy().is_some());
    number(placed.map(|pool| pool.node()))
}

pub(super) fn pin(node: c_int) -> Result<PinGuard, Failure> {
    require_memory()?;
    workers::pin_current(node_id(node)?).map_err(|error| match error.kind() {
        ErrorKind::System | ErrorKind::Topology => Failure::from(error).with_errno(libc::EPERM),
        _ => error.into(),
    })
}

/// Sends the thread's blocks to `node`, and tells where they went before.
pub(super) fn enter_node(node: c_int, before: Room<'_, c_int>) -> Result<(), Failure> {
    let (thread, node) = (Thread::current(), (node != NO_NODE).then(|| usable(node)).transpose()?);
    before.into_iter().flatten().for_each(|place| _ = place.write(number(thread.chosen_node())));
    thread.choose_node(node);
    Ok(())
}
