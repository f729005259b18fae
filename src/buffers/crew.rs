//! The threads that fault a big buffer in, and copy into it.

use crate::sub_allocator::Crew;
use crate::types::{MIB, NodeId};
use crate::workers;

/// Less is done before a thread has started.
const LEAST_PER_THREAD: usize = 4 * MIB;

/// At most this many threads, of which the caller is one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Threads(pub(super) usize);

impl Crew for Threads {
    fn size(&self, node: NodeId, bytes: usize) -> usize {
        let wanted = self.0.min(bytes / LEAST_PER_THREAD);
        let Some(machine) = (wanted > 1).then(workers::machine).and_then(Result::ok) else {
            return 1;
        };
        let cpus = match machine.require_cpus(node) {
            Ok(node) => node.allowed_cpus().len(),
            Err(_) => machine.nodes().iter().map(|node| node.allowed_cpus().len()).sum(),
        };
        wanted.min(cpus).max(1)
    }

    fn run(&self, node: NodeId, bytes: usize, work: &(dyn Fn() + Sync)) {
        workers::with_helpers(node, self.size(node, bytes) - 1, work);
    }
}
