//! Records a node's share of a direct mapping as one block.

use super::Logging;
use super::event::{Kind, record_in_step};
use super::session::is_on;
use crate::os::Extent;
use crate::pool::Layer;

impl<L: Layer> Logging<L> {
    pub(crate) fn record_direct(&self, share: Extent, is_gain: bool) {
        if is_on() {
            let kind = if is_gain { Kind::Allocate } else { Kind::Free };
            let source = self.pool().counters().identity();
            record_in_step(kind, source, share.start as u64, share.len as u64);
        }
    }
}
