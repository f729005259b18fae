//! Long work without the GIL, and waits that Ctrl-C can end.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use pyo3::prelude::*;

/// How long a signal may go unnoticed. Looking takes the GIL, which can cost 5 ms each time.
pub(crate) const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);
/// Committing or clearing this much takes about as long as the interpreter lets a thread run.
const LEAST_WITHOUT_GIL: usize = 16 << 20;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `work` on so many bytes, and lets other threads run meanwhile if that may take long.
#[inline]
pub(crate) fn sized<T: Send>(bytes: usize, work: impl Fn() -> T + Sync) -> T {
    if bytes < LEAST_WITHOUT_GIL {
        return work();
    }
    Python::try_attach(|py| py.detach(&work)).unwrap_or_else(&work)
}

/// Sleeps without the GIL whenever `future` is not ready. Fails with what a signal handler raises.
/// The calling thread may or may not have the GIL.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> PyResult<T> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let (mut future, mut context) = (pin!(future), Context::from_waker(&waker));
    let sleep = || thread::park_timeout(BETWEEN_SIGNAL_CHECKS);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut context) {
            return Ok(output);
        }
        let sleep_and_check = |py: Python<'_>| {
            py.detach(sleep);
            py.check_signals()
        };
        // The interpreter may be shutting down.
        Python::try_attach(sleep_and_check).transpose()?.unwrap_or_else(sleep);
    }
}
