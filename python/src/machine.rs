//! Nodes, their figures and their limits.

use std::collections::BTreeMap;
use std::ptr;
use std::str::FromStr;

use numapool::{Amount, Error, NodeId, Placement, Stats, workers};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString};

use crate::errors::from_error;
use crate::state;

/// Reads a number of bytes, or text such as `512M`.
pub(crate) fn size_from<T: FromStr<Err = Error>>(
    size: &Bound<'_, PyAny>,
    from_bytes: fn(usize) -> T,
) -> PyResult<T> {
    if let Ok(text) = size.cast::<PyString>() {
        return text.to_str()?.parse().map_err(from_error);
    }
    let message = || format!("{size:?} is not a size; give whole bytes, or text such as '512M'");
    if size.is_instance_of::<PyBool>() || !size.hasattr("__index__")? {
        return Err(PyTypeError::new_err(message()));
    }
    size.extract().map(from_bytes).map_err(|_| PyValueError::new_err(message()))
}

/// Every node of the machine, in order of id.
#[pyfunction]
pub(crate) fn topology(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyDict>>> {
    let topology = state()?.topology();
    let usable = topology.memory_nodes();
    let describe = |node: &numapool::topology::Node| {
        let distance = |to: NodeId| Some((to.get(), topology.distance(node.id(), to)?));
        let distances = topology.nodes().iter().filter_map(|to| distance(to.id()));
        let row = PyDict::new(py);
        row.set_item("id", node.id().get())?;
        row.set_item("cpus", Vec::from_iter(node.cpus().iter()))?;
        row.set_item("allowed_cpus", Vec::from_iter(node.allowed_cpus().iter()))?;
        row.set_item("memory_bytes", node.memory_bytes())?;
        row.set_item("memory_usable", usable.contains(node.id()))?;
        row.set_item("distances", BTreeMap::from_iter(distances))?;
        Ok(row)
    };
    topology.nodes().iter().map(describe).collect()
}

/// The figures of each node whose memory this process may use, in order of id.
#[pyfunction]
pub(crate) fn stats(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyDict>>> {
    let state = state()?;
    let used = state.stats();
    let describe = |node: NodeId| {
        let stats = used.iter().find(|stats| stats.node() == node);
        let row = PyDict::new(py);
        row.set_item("id", node.get())?;
        row.set_item("live_bytes", stats.map_or(0, Stats::live_bytes))?;
        row.set_item("peak_bytes", stats.map_or(0, Stats::peak_bytes))?;
        row.set_item("held_bytes", stats.map_or(0, Stats::held_bytes))?;
        row.set_item("limit_bytes", stats.and_then(Stats::limit_bytes))?;
        row.set_item("allocations", stats.map_or(0, Stats::allocations))?;
        row.set_item("failures", stats.map_or(0, Stats::failures))?;
        row.set_item("waiters", stats.map_or(0, Stats::waiters))?;
        Ok(row)
    };
    state.topology().memory_nodes().iter().map(describe).collect()
}

/// Lowers every node's peak to what is live now.
#[pyfunction]
pub(crate) fn reset_peaks() -> PyResult<()> {
    state().map(|state| state.pools().for_each(|pool| pool.reset_peaks()))
}

/// Gives the memory of freed arrays back to the kernel now, and returns how many bytes.
#[pyfunction]
pub(crate) fn trim(py: Python<'_>) -> PyResult<usize> {
    state().map(|state| py.detach(|| state.trim()))
}

#[pyfunction]
pub(crate) fn set_limit(
    py: Python<'_>,
    node: u32,
    limit: Option<&Bound<'_, PyAny>>,
) -> PyResult<()> {
    let (state, limit) = (state()?, limit.map(|it| size_from(it, Amount::Bytes)).transpose()?);
    // With a pool, the limit shows in the figures.
    py.detach(|| state.pool(node).and_then(|_| state.set_limit(node, limit))).map_err(from_error)
}

#[pyfunction]
pub(crate) fn node_of(device: &str) -> PyResult<u32> {
    state()?.node_of(device).map(NodeId::get).map_err(from_error)
}

/// The node whose memory is nearest to the CPU that runs the calling thread.
#[pyfunction]
pub(crate) fn local_node() -> PyResult<u32> {
    let nearest = state()?.topology().nearest_memory(workers::current_node());
    nearest.map(NodeId::get).map_err(from_error)
}

#[pyfunction]
pub(crate) fn pin(node: u32) -> PyResult<()> {
    // The state must first have seen all the CPUs that the process was given.
    state()?;
    workers::pin_current(node).map(workers::PinGuard::keep).map_err(from_error)
}

/// The pages on each node. The memory is not read, so any range is safe.
#[pyfunction]
pub(crate) fn placement(
    py: Python<'_>,
    start: usize,
    len: usize,
) -> PyResult<BTreeMap<u32, usize>> {
    let placement = py.detach(|| Placement::of_raw(ptr::without_provenance(start), len));
    Ok(placement.map_err(from_error)?.by_node().map(|(node, pages)| (node.get(), pages)).collect())
}
