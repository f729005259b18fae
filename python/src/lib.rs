//! `numapool._native`: the parts of the Python package that need Rust. The package checks users'
//! arguments before they get here, and `_native.pyi` has the types.
//!
//! All memory comes from the process's installed `ProcessState`. The interpreter's own allocator and
//! this module's are left as they are.

mod account;
#[allow(unsafe_code)]
mod errors;
#[allow(unsafe_code)]
mod handler;
mod machine;
#[allow(unsafe_code)]
mod replica;
mod scope;
mod waiting;

use numapool::ProcessState;
use pyo3::prelude::*;

fn state() -> PyResult<&'static ProcessState> {
    ProcessState::global().map_err(errors::from_error)
}

// The GIL is what keeps this module's few locks from being held at a fork.
#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::account::Account;
    #[pymodule_export]
    use super::errors::{OutOfMemoryError, last_refusal};
    #[pymodule_export]
    use super::machine::{
        local_node, node_of, pin, placement, reset_peaks, set_limit, stats, topology, trim,
    };
    #[pymodule_export]
    use super::replica::Replica;
    #[pymodule_export]
    use super::scope::{NodeScope, node_scope};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
