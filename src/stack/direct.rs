//! What the layers do for memory that is mapped directly, past the pool's heap.

use std::sync::atomic::Ordering::Relaxed;

use super::{Retry, Tracking, Watch};
use crate::os::Extent;
use crate::os::process::coarse_millis;
use crate::pool::{Layer, Pool, Thread};
use crate::trace::Logging;
use crate::types::{Cause, PressureLevel, Refusal};

impl Retry<Watch<Logging<Tracking<&'static Pool>>>> {
    /// As for a block whose request may not wait.
    pub(crate) fn admit_direct(&self, thread: &Thread, bytes: usize) -> Result<(), Refusal> {
        self.pool().admit(thread)?;
        if self.has_waiters() && !self.queue.lets_pass(bytes, coarse_millis()) {
            return Err(Cause::Queued.into());
        }
        Ok(())
    }

    /// Tells the pressure callbacks of a request that is about to fail. Returns whether any ran.
    pub(crate) fn report_shortage(&self, thread: &Thread, bytes: usize) -> bool {
        let watch = &self.inner;
        let is_watching = watch.is_watching(thread);
        if is_watching {
            watch.is_high.store(true, Relaxed);
            watch.report(thread, PressureLevel::High, bytes);
        }
        is_watching
    }

    /// Counts a share as one live block.
    pub(crate) fn count_direct(&self, thread: &Thread, share: Extent) {
        let logging = &self.inner.inner;
        logging.0.count_gain(thread, share.len, 1, share.len);
        logging.record_direct(share, true);
    }

    /// Before the share is unmapped, after which its address and room may be another's.
    pub(crate) fn uncount_direct(&self, thread: &Thread, share: Extent) {
        Pool::prepare_to_count();
        let logging = &self.inner.inner;
        logging.record_direct(share, false);
        logging.0.count_loss(thread, share.len, 1);
    }

    /// Tells the pressure callbacks of any watermark that either of those has crossed.
    pub(crate) fn report_crossings(&self, thread: &Thread) {
        self.inner.report_crossings(thread);
    }
}
