//! A pool's part in memory that is mapped directly, past its heap.

use super::{Pool, Thread, fork};
use crate::types::{Cause, Refusal};

impl Pool {
    /// What comes before any request, whatever its size.
    pub(crate) fn admit(&self, thread: &Thread) -> Result<(), Refusal> {
        Self::prepare_to_count();
        if thread.is_calling_out(self) {
            return Err(Cause::Reentrant.into());
        }
        if self.is_closed() {
            return Err(Cause::Closed.into());
        }
        thread.expect_to_stay();
        Ok(())
    }

    /// What comes before any change to a pool's figures.
    pub(crate) fn prepare_to_count() {
        fork::leave_parents_segment();
    }

    /// Gives the kernel all that idles here and in the pools that compete for the same room, and
    /// returns whether there was anything.
    #[cold]
    pub(crate) fn make_way(&self, thread: &Thread, cause: Cause) -> bool {
        self.reclaim(thread, cause) | self.release_idle(thread)
    }
}
