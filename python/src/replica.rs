//! One node's copy of a shared replica, as a read-only buffer.

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use numapool::{SharedReplicas, SharedReplicasBuilder};
use pyo3::exceptions::PyTimeoutError;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::errors::from_error;
use crate::state;
use crate::waiting::BETWEEN_SIGNAL_CHECKS;

/// Each view of it keeps it alive.
#[pyclass(frozen, weakref, module = "numapool._native")]
pub(crate) struct Replica(SharedReplicas<u8>);

#[pymethods]
impl Replica {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        node: u32,
        or_nearest: bool,
        timeout: f64,
    ) -> PyResult<Self> {
        let (started, reason) = (Instant::now(), OnceLock::new());
        let last_check = Mutex::new(started);
        let go_on = || {
            if started.elapsed().as_secs_f64() > timeout {
                let message = format!("{path:?} was not loaded after {timeout} s; allow longer");
                return Err(PyTimeoutError::new_err(message));
            }
            let mut last_check = last_check.lock().unwrap_or_else(PoisonError::into_inner);
            if last_check.elapsed() < BETWEEN_SIGNAL_CHECKS {
                return Ok(());
            }
            *last_check = Instant::now();
            Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))
        };
        let is_cancelled = || go_on().map_err(|error| reason.set(error)).is_err();
        let builder = SharedReplicasBuilder::new(state()?).node(node).or_nearest(or_nearest);
        let outcome = py.detach(|| builder.cancel_if(&is_cancelled).file(&path));
        outcome.map(Self).map_err(|error| reason.into_inner().unwrap_or_else(|| from_error(error)))
    }

    /// # Safety
    ///
    /// `view` must be the interpreter's to fill.
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        const READ_ONLY: c_int = 1;
        let bytes = this.get().0.local();
        let (start, len) = (bytes.as_ptr().cast_mut().cast(), bytes.len() as ffi::Py_ssize_t);
        // SAFETY: the view takes a reference to this object, whose bytes never move or change. A
        // request for a writable view is refused.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, READ_ONLY, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
