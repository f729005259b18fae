//! numapool's errors as Python's, and the way round NumPy for those of its allocator hook.
//!
//! The hook can only return a null pointer, upon which NumPy raises a `MemoryError` of its own over
//! any other exception. So the real cause waits here until the `with` block ends.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::ptr;

use numapool::{AllocError, Error, ErrorKind};
use pyo3::exceptions::{PyMemoryError, PyOSError, PyPermissionError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    numapool,
    OutOfMemoryError,
    PyMemoryError,
    "A node, a cgroup, a limit or an account has no room. `cause` says which."
);

thread_local! {
    static LAST_REFUSAL: RefCell<Option<AllocError>> = const { RefCell::new(None) };
    /// Whether it came since a block was last entered or left.
    static IS_NEW: Cell<bool> = const { Cell::new(false) };
    /// What a signal handler raised while the hook waited. Those run only in the main thread.
    static INTERRUPTION: Cell<Option<PyErr>> = const { Cell::new(None) };
}

fn from_refusal(error: &AllocError) -> PyErr {
    Python::attach(|py| {
        let exception = OutOfMemoryError::new_err(error.to_string());
        let describe = |it: &Bound<'_, PyAny>| {
            it.setattr("cause", error.cause().name())?;
            it.setattr("node", error.node().map(|node| node.get()))?;
            it.setattr("requested_bytes", error.requested_bytes())
        };
        describe(exception.value(py)).err().unwrap_or(exception)
    })
}

pub(crate) fn from_error(error: Error) -> PyErr {
    use ErrorKind::*;
    if let Some(refusal) = error.alloc_error() {
        return from_refusal(refusal);
    }
    let message = error.to_string();
    match error.kind() {
        UnknownNode | MemorylessNode | NodeNotAllowed | CpulessNode | UnknownDevice
        | UnknownLocality | InvalidInput => PyValueError::new_err(message),
        BindingDenied => PyPermissionError::new_err(message),
        File | System | Topology => PyOSError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

pub(crate) fn note_refusal(error: AllocError) {
    let _ = LAST_REFUSAL.try_with(|last| last.replace(Some(error)));
    IS_NEW.set(true);
}

pub(crate) fn forget_refusal() {
    IS_NEW.set(false);
}

/// The latest array that was refused on this thread, as the error that names its cause.
#[pyfunction]
pub(crate) fn last_refusal() -> Option<PyErr> {
    LAST_REFUSAL.with_borrow(|last| last.as_ref().map(from_refusal))
}

/// Has the interpreter raise `error` at its next chance, even if NumPy's `MemoryError` is caught.
pub(crate) fn note_interruption(error: PyErr) {
    extern "C" fn raise(_: *mut c_void) -> c_int {
        let Some(error) = INTERRUPTION.take() else { return 0 };
        Python::attach(|py| error.restore(py));
        -1
    }
    INTERRUPTION.set(Some(error));
    // SAFETY: `raise` ignores its argument, and Python never unloads an extension.
    unsafe { pyo3::ffi::Py_AddPendingCall(Some(raise), ptr::null_mut()) };
}

/// For the end of a block: the exception to raise in place of `raised`, if that hides the cause.
pub(crate) fn explain(raised: &Bound<'_, PyAny>) -> PyResult<()> {
    let is_new = IS_NEW.replace(false);
    if let Some(interruption) = INTERRUPTION.take() {
        return Err(interruption);
    }
    let hides_cause =
        || raised.is_instance_of::<PyMemoryError>() && !raised.is_instance_of::<OutOfMemoryError>();
    (is_new && hides_cause()).then(last_refusal).flatten().map_or(Ok(()), Err)
}
