//! Accounts that follow a `with` block.
//!
//! A thread may run many asyncio tasks, so it does not stay inside an account. The account travels
//! with NumPy's handler instead, and is entered for each allocation.

use numapool::{Account as Inner, ByteSize};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::errors::from_error;
use crate::machine::size_from;
use crate::scope::Blocks;

/// Counts, and may limit, the arrays of one request or tenant: those that NumPy makes inside
/// `with account:`. They stay charged to it, and to its `parent`, until they are freed.
///
/// `limit` is in bytes, or text such as `"512M"`. An array that would pass it is refused.
#[pyclass(frozen, module = "numapool")]
pub(crate) struct Account {
    inner: Inner,
    blocks: Blocks,
}

#[pymethods]
impl Account {
    #[new]
    #[pyo3(signature = (name, *, limit = None, parent = None))]
    fn new(name: &str, limit: Option<&Bound<'_, PyAny>>, parent: Option<&Self>) -> PyResult<Self> {
        let mut builder = Inner::builder(name);
        if let Some(limit) = limit {
            builder = builder.limit(size_from(limit, ByteSize::new)?.get());
        }
        if let Some(parent) = parent {
            builder = builder.parent(&parent.inner);
        }
        Ok(Self { inner: builder.build().map_err(from_error)?, blocks: Blocks::default() })
    }

    /// Its name, cut to 96 bytes.
    #[getter]
    fn name(&self) -> String {
        self.inner.name()
    }

    /// Its own limit, if it has one.
    #[getter]
    fn limit_bytes(&self) -> Option<usize> {
        self.inner.limit_bytes()
    }

    /// Its figures, with those of the accounts below it.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = self.inner.stats();
        let figures = PyDict::new(py);
        figures.set_item("live_bytes", stats.live_bytes())?;
        figures.set_item("peak_bytes", stats.peak_bytes())?;
        figures.set_item("total_bytes", stats.total_bytes())?;
        figures.set_item("allocations", stats.allocations())?;
        let by_node = stats.nodes().iter().map(|(node, usage)| (node.get(), usage.live_bytes()));
        figures.set_item("live_bytes_by_node", by_node.into_py_dict(py)?)?;
        Ok(figures)
    }

    /// Refuses every further array, here and in the accounts below. Any thread may call it.
    fn stop(&self) {
        self.inner.stop();
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let Self { inner, blocks } = this.get();
        blocks.enter(this.py(), |route| route.account = Some(inner.clone()))?;
        Ok(this)
    }

    #[pyo3(signature = (_kind, raised, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        raised: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        self.blocks.exit(raised)
    }

    fn __repr__(&self) -> String {
        let live = ByteSize::new(self.inner.stats().live_bytes());
        format!("<numapool.Account {:?}: {live} live>", self.inner.name())
    }
}
