//! Tells scratch buffers from arrays that other threads will fill, among the very large blocks of a
//! thread that roams.
//!
//! An array needs fresh pages, which land beside whoever writes them first. A scratch buffer would
//! only be faulted in again each time. A thread's blocks count as scratch once it has itself faulted
//! in two in a row of about that size, and for as long as those that it frees are on its node.

use std::cell::Cell;

use super::page_heap::Goal;
use super::span::Span;
use super::{LiveBlock, Pool, Purge, Request, Thread};
use crate::os::{page_nodes, sys};
use crate::sub_allocator::HUGE_PAGE;
use crate::types::Refusal;

/// As glibc, which first reuses a large block at the third request.
const PROOFS_NEEDED: u8 = 2;
const SAMPLES: usize = 16;

/// What a thread has shown. All zeros is nothing.
#[cfg_attr(test, derive(Default))]
#[repr(C)]
pub(super) struct Scratch {
    /// The size of its last fresh block, until that is judged, and its page faults up to then.
    trial: Cell<(usize, u64)>,
    /// The smallest and the largest block that it has faulted in since it last left one to others.
    sizes: Cell<(usize, usize)>,
    proofs: Cell<u8>,
}

impl Scratch {
    fn judge_trial(&self, faults: impl FnOnce() -> u64) {
        let (size @ 1.., faults_before) = self.trial.take() else { return };
        // It takes this many even if all are huge pages.
        if faults().saturating_sub(faults_before) < (size / HUGE_PAGE * 3 / 4) as u64 {
            return self.proofs.set(0);
        }
        let (smallest, largest) =
            if self.proofs.get() == 0 { (size, size) } else { self.sizes.get() };
        self.sizes.set((smallest.min(size), largest.max(size)));
        self.proofs.set(self.proofs.get().saturating_add(1));
    }

    fn covers(&self, size: usize) -> bool {
        let (smallest, largest) = self.sizes.get();
        self.proofs.get() >= PROOFS_NEEDED
            && (smallest - smallest / 8..=largest + largest / 8).contains(&size)
    }
}

impl Pool {
    #[cold]
    pub(super) fn obtain_for_first_touch(
        &'static self,
        thread: &Thread,
        goal: Goal,
        request: Request,
    ) -> Result<Span, Refusal> {
        thread.scratch.judge_trial(sys::page_faults_of_thread);
        if !thread.scratch.covers(goal.bytes()) {
            self.purge(thread, Purge::Everything);
        }
        let span = self.obtain_any(thread, goal, request)?;
        if matches!(goal, Goal::New { .. }) && span.nonzero == 0 && !self.source.is_eager() {
            thread.scratch.trial.set((span.len, sys::page_faults_of_thread()));
        }
        Ok(span)
    }

    /// Whether the pages of a block that is being freed are worth keeping.
    #[cold]
    pub(super) fn keeps_as_scratch(&self, thread: &Thread, block: &LiveBlock) -> bool {
        let scratch = &thread.scratch;
        scratch.judge_trial(sys::page_faults_of_thread);
        if scratch.proofs.get() > 0 && !(thread.home() == self.node() && self.is_on_node(block)) {
            scratch.proofs.set(0);
        }
        scratch.covers(block.size)
    }

    /// By a sample of its pages. `false` if the kernel will not say.
    fn is_on_node(&self, block: &LiveBlock) -> bool {
        let step = block.size / SAMPLES;
        let pages: [_; SAMPLES] =
            std::array::from_fn(|index| block.address + index * step + step / 2);
        let (mut nodes, own) = ([0; SAMPLES], self.node().get() as i32);
        page_nodes(&pages, &mut nodes).is_ok()
            && nodes.contains(&own)
            && nodes.iter().all(|&node| node == own || node < 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::MIB;

    #[test]
    fn only_sizes_that_the_thread_keeps_filling_itself_are_scratch() {
        let scratch = Scratch::default();
        let after = |mib: usize, faults: u64| {
            scratch.trial.set((mib * MIB, 100));
            scratch.judge_trial(|| 100 + faults);
            [20, 32, 40, 64].map(|mib| scratch.covers(mib * MIB))
        };
        assert_eq!(after(32, 16), [false; 4]);
        assert_eq!(after(32, 8192), [false, true, false, false]);
        assert_eq!(after(40, 20), [false, true, true, false]);
        assert_eq!(after(64, 5), [false; 4]);
        assert_eq!(after(64, 32), [false; 4]);
        assert_eq!(after(64, 32), [false, false, false, true]);
    }
}
