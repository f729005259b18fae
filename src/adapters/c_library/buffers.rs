//! Shared replicas and interleaved buffers for C. They count in the process's global `ProcessState`.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;

use super::callbacks::{self, Pointer};
use super::errors::{Failure, require_memory};
use super::machine;
use crate::buffers::{BigBufferBuilder, Interleaved, SharedReplicas, SharedReplicasBuilder};
use crate::os::Mutex;
use crate::registry::ProcessState;
use crate::types::{ErrorKind, NodeId};

pub(super) type Replicas = SharedReplicas<u8>;
pub(super) type Fill = Option<extern "C" fn(Pointer, *mut u8, usize) -> c_int>;

const OR_NEAREST: c_uint = 1;

/// The caller's list, and the count that came with it.
type Nodes<'a> = (Option<&'a [c_int]>, usize);

/// `None` for the default nodes.
fn chosen((nodes, count): Nodes<'_>) -> Result<Option<Vec<NodeId>>, Failure> {
    let null = Failure::invalid("`nodes` is NULL; pass a list, or a count of 0 for the default");
    let nodes = (count != 0).then(|| nodes.ok_or(null)).transpose()?;
    nodes.map(|nodes| nodes.iter().copied().map(machine::node_id).collect()).transpose()
}

fn state() -> Result<&'static ProcessState, Failure> {
    require_memory()?;
    Ok(ProcessState::global()?)
}

pub(super) fn builder(
    nodes: Nodes<'_>,
    flags: c_uint,
) -> Result<SharedReplicasBuilder<'static>, Failure> {
    if flags & !OR_NEAREST != 0 {
        return Err(Failure::invalid("`flags` is unknown; give 0 or NUMAPOOL_REPLICAS_OR_NEAREST"));
    }
    let builder = SharedReplicasBuilder::new(state()?).or_nearest(flags != 0);
    Ok(chosen(nodes)?.into_iter().fold(builder, SharedReplicasBuilder::nodes))
}

pub(super) fn of_file(
    builder: SharedReplicasBuilder<'_>,
    path: Option<&CStr>,
) -> Result<Box<Replicas>, Failure> {
    let path = path.ok_or(Failure::invalid("the path is NULL; pass that of a file"))?;
    let path = OsStr::from_bytes(path.to_bytes());
    builder.file(path).map(Box::new).map_err(|error| {
        let lookup = (error.kind() == ErrorKind::File).then(|| std::fs::metadata(path));
        let errno = lookup.and_then(|lookup| lookup.err()?.raw_os_error());
        errno.into_iter().fold(error.into(), Failure::with_errno)
    })
}

pub(super) fn named(
    builder: SharedReplicasBuilder<'_>,
    (name, size): (Option<&CStr>, usize),
    fill: Fill,
    context: Pointer,
) -> Result<Box<Replicas>, Failure> {
    let name = name.and_then(|name| name.to_str().ok());
    let name = name.ok_or(Failure::invalid("the name is NULL or not UTF-8; pass one that is"))?;
    let fill = fill.ok_or(Failure::invalid("`fill` is NULL; pass a function"))?;
    let mut errno = None;
    let replicas = builder.named(name, size, |data: &mut [u8]| {
        callbacks::outcome(fill(context, data.as_mut_ptr(), data.len()))
            .inspect_err(|error| errno = error.raw_os_error())
    });
    replicas
        .map(Box::new)
        .map_err(|error| errno.into_iter().fold(error.into(), Failure::with_errno))
}

pub(super) fn require(replicas: Option<&Replicas>) -> Result<&Replicas, Failure> {
    replicas.ok_or(Failure::invalid("the replicas are NULL; check the call that made them"))
}

pub(super) fn copy_on(replicas: Option<&Replicas>, node: c_int) -> Result<*const u8, Failure> {
    let missing =
        Failure::invalid("that node has no copy; numapool_replicas_local has the nearest");
    let copy = require(replicas)?.on(machine::node_id(node)?);
    copy.map(<[u8]>::as_ptr).ok_or(missing.with_errno(libc::ENOENT))
}

/// By address.
static INTERLEAVED: Mutex<BTreeMap<usize, Interleaved<u8>>> = Mutex::new(BTreeMap::new());

pub(super) fn interleave(size: usize, nodes: Nodes<'_>) -> Result<*mut u8, Failure> {
    let builder = BigBufferBuilder::new(state()?);
    let builder = chosen(nodes)?.into_iter().fold(builder, BigBufferBuilder::nodes);
    let mut buffer = builder.interleaved(size.max(1))?;
    let start: *mut u8 = buffer.as_mut_ptr();
    INTERLEAVED.with(|buffers| buffers.insert(start.addr(), buffer));
    Ok(start)
}

pub(super) fn free_interleaved(address: usize) -> Result<(), Failure> {
    let unknown = "that is not the start of a live buffer from numapool_alloc_interleaved";
    let is_known = address == 0 || INTERLEAVED.with(|buffers| buffers.remove(&address)).is_some();
    is_known.then_some(()).ok_or(Failure::invalid(unknown))
}
