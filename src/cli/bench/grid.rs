//! A report as rows and columns of shaded figures.

use numapool::traffic::{Figure, MatrixCell, Report};
use numapool::{NodeId, NodeSet};

use super::columns::{self, Column};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shade {
    /// It is for figures that are at least this many times worse than the best of their row.
    pub(super) from: f64,
    pub(super) terminal: u8,
    pub(super) rgb: &'static str,
}

/// Fixed steps, so that noise among equal figures is not drawn as a difference. They darken
/// steadily, and so read without colour vision too.
pub(super) const SHADES: [Shade; 5] = [
    Shade { from: 1.0, terminal: 230, rgb: "#fff7d7" },
    Shade { from: 1.15, terminal: 223, rgb: "#ffd7af" },
    Shade { from: 1.5, terminal: 216, rgb: "#ffaf87" },
    Shade { from: 2.0, terminal: 209, rgb: "#ff875f" },
    Shade { from: 3.0, terminal: 167, rgb: "#d75f5f" },
];
pub(super) const SHADE_MEANING: &str = "Times worse than the best in its row:";

impl Shade {
    fn among(row: impl Iterator<Item = f64>, value: f64, more_is_better: bool) -> Self {
        let worse = |other: f64| if more_is_better { other / value } else { value / other };
        let times = row.map(worse).fold(1.0, f64::max);
        SHADES.into_iter().rfind(|shade| shade.from <= times).unwrap_or(SHADES[0])
    }
}

pub(super) struct Grid<'a> {
    pub(super) report: &'a Report,
    pub(super) cpu_nodes: Vec<NodeId>,
    pub(super) memory_nodes: Vec<NodeId>,
}

impl<'a> Grid<'a> {
    pub(super) fn new(report: &'a Report) -> Self {
        let has_figure =
            |cell: &&MatrixCell| columns::ALL.iter().any(|it| cell.figure(it.metric).is_some());
        let side = |node: fn(&MatrixCell) -> NodeId| {
            report.cells().iter().filter(has_figure).map(node).collect::<NodeSet>().iter().collect()
        };
        Self {
            report,
            cpu_nodes: side(MatrixCell::cpu_node),
            memory_nodes: side(MatrixCell::memory_node),
        }
    }

    /// Those of `columns` that have any figure.
    pub(super) fn measured(&self, columns: &[Column]) -> Vec<Column> {
        let cells = self.report.cells();
        let has_any = |column: &Column| cells.iter().any(|it| it.figure(column.metric).is_some());
        columns.iter().copied().filter(has_any).collect()
    }

    /// The memory nodes that have any figure for `column`.
    pub(super) fn memory_nodes_of(&self, column: Column) -> Vec<NodeId> {
        let cells = self.report.cells().iter().filter(|it| it.figure(column.metric).is_some());
        cells.map(MatrixCell::memory_node).collect::<NodeSet>().iter().collect()
    }

    /// Whether a row has several figures to compare.
    pub(super) fn is_shaded(&self) -> bool {
        self.memory_nodes.len() > 1
    }

    pub(super) fn at(
        &self,
        cpu: NodeId,
        memory: NodeId,
        column: Column,
    ) -> Option<(Figure, Shade)> {
        let of = |memory| self.report.cell(cpu, memory)?.figure(column.metric);
        let row = self.memory_nodes.iter().filter_map(|&it| of(it)).map(|it| it.median());
        of(memory).map(|figure| (figure, Shade::among(row, figure.median(), column.is_bandwidth())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn worse_is_darker_whichever_way_the_metric_runs() {
        let row = [100.0, 110.0, 160.0, 400.0];
        let shades =
            |more_is_better| row.map(|it| Shade::among(row.into_iter(), it, more_is_better).from);
        assert_eq!(shades(false), [1.0, 1.0, 1.5, 3.0]);
        assert_eq!(shades(true), [3.0, 3.0, 2.0, 1.0]);
    }
}
