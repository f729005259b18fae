//! Calls into users' visitors, callbacks and wakers, from places that must not unwind.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Returns `None` if the call panics.
pub(crate) fn call_user<T>(call: impl FnOnce() -> T) -> Option<T> {
    // Dropping a panic's payload may panic in turn.
    let discard =
        |payload| catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget);
    catch_unwind(AssertUnwindSafe(call)).map_err(discard).ok()
}
