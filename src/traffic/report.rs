//! The results of a run.

use super::{Figure, MatrixCell, Metric, Note};
use crate::types::NodeId;

/// What a [`Bench`](super::Bench) found.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) cells: Vec<MatrixCell>,
    pub(super) together: Vec<MatrixCell>,
    pub(super) totals: Vec<(Metric, Figure)>,
    pub(super) notes: Vec<Note>,
    pub(super) instructions: &'static str,
}

impl Report {
    /// In order of CPU node, then of memory node. There is at least one, unless
    /// [`Bench::only`](super::Bench::only) left nothing to measure a pair at a time.
    pub fn cells(&self) -> &[MatrixCell] {
        &self.cells
    }

    /// The cell of a pair of nodes, if it was measured.
    pub fn cell(
        &self,
        cpu_node: impl Into<NodeId>,
        memory_node: impl Into<NodeId>,
    ) -> Option<&MatrixCell> {
        let wanted = (cpu_node.into(), memory_node.into());
        let pair = |cell: &MatrixCell| (cell.cpu_node, cell.memory_node);
        Some(&self.cells[self.cells.binary_search_by_key(&wanted, pair).ok()?])
    }

    /// Each node's bandwidths to its nearest memory while all nodes ran at once, in order of CPU
    /// node.
    pub fn together(&self) -> &[MatrixCell] {
        &self.together
    }

    /// The bandwidth of the whole machine while all nodes ran at once, if the run measured it.
    pub fn total(&self, metric: Metric) -> Option<Figure> {
        self.totals.iter().find(|(it, _)| *it == metric).map(|&(_, figure)| figure)
    }

    /// Reasons not to take the figures at face value. Show them wherever the figures go.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// The instructions that moved the bytes: `avx512`, `avx2`, `sse2`, `neon` or `portable`. More
    /// may come.
    pub fn instructions(&self) -> &str {
        self.instructions
    }
}
