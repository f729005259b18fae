//! Sequences of calls to a pool, written out or decoded from arbitrary bytes.

use std::alloc::Layout;

use super::Stamped;
use crate::registry::NodePool;
use crate::types::AllocError;

/// Blocks are chosen by their index modulo the number that are live.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Allocate { size: usize, align: usize, zeroed: bool },
    Resize { block: usize, size: usize },
    Free { block: usize },
    Trim,
}

impl Step {
    /// Sizes run from 1 byte to 4 MiB, about evenly over the doublings.
    pub(crate) fn decode([kind, scale, fine, choice]: [u8; 4]) -> Self {
        let base = 1usize << (scale % 22);
        let (size, block) = (base + base * usize::from(fine) / 256, usize::from(choice));
        match kind % 64 {
            0..24 => Self::Allocate { size, align: 1, zeroed: kind >= 192 },
            24..28 => Self::Allocate { size, align: 1 << (choice % 23), zeroed: kind >= 192 },
            28..38 => Self::Resize { block, size },
            38..63 => Self::Free { block },
            _ => Self::Trim,
        }
    }
}

#[derive(Default)]
pub(crate) struct Workload {
    pub(crate) blocks: Vec<Stamped>,
}

impl Workload {
    pub(crate) fn apply(&mut self, pool: NodePool, step: Step) -> Result<(), AllocError> {
        let live = self.blocks.len();
        match step {
            Step::Allocate { size, align, zeroed } => {
                let layout = Layout::from_size_align(size, align).unwrap();
                self.blocks.push(Stamped::with_layout(pool, layout, zeroed)?);
            }
            Step::Resize { .. } | Step::Free { .. } if live == 0 => {}
            Step::Resize { block, size } => self.blocks[block % live].resize(size)?,
            Step::Free { block } => drop(self.blocks.remove(block % live)),
            Step::Trim => _ = pool.trim(),
        }
        Ok(())
    }
}
