//! Heap profiles for C.

use std::ffi::CStr;

use super::errors::Failure;
use crate::os::Errno;
use crate::trace::samples::{self, DEFAULT_INTERVAL, Dump};

pub(super) fn start(interval: usize) -> Result<(), Failure> {
    let interval = if interval == 0 { DEFAULT_INTERVAL } else { interval };
    let explain =
        |errno| Failure::from(samples::start_error(interval, errno)).with_errno(errno as _);
    samples::turn_on(interval).map_err(explain)
}

fn path_failure(path: Option<&CStr>, errno: Errno) -> Failure {
    let error = samples::path_error(path.unwrap_or_default().to_bytes(), errno);
    Failure::from(error).with_errno(errno as _)
}

pub(super) fn ask_for(dump: &Dump, path: Option<&CStr>) -> Result<(), Failure> {
    samples::ask_for(dump, path.map(CStr::to_bytes)).map_err(|errno| path_failure(path, errno))
}

pub(super) fn write(path: Option<&CStr>) -> Result<(), Failure> {
    let never_on = Failure::invalid("there are no samples; call numapool_profile_start first");
    let written = samples::dump_now(path.unwrap_or_default().to_bytes());
    written.ok_or(never_on.with_errno(libc::ENODATA))?.map_err(|errno| path_failure(path, errno))
}
