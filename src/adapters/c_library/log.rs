//! Starts the log that `NUMAPOOL_LOG` asks for, once libc is ready to start a thread.

use super::malloc::keeping_errno;
use crate::trace;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = start;

extern "C" fn start() {
    keeping_errno(trace::start_from_environment);
}
