//! Figures on tiles.

use numapool::traffic::{Figure, Metric, Report};

use super::{LINE, Panel};
use crate::bench::columns::{self, Column};
use crate::bench::grid::{Grid, SHADE_MEANING, SHADES};
use crate::bench::words;

const TILE: [usize; 2] = [60, 38];
/// Room for the rows' labels.
const LEFT: usize = 68;
/// Room for the title and the columns' labels.
const TOP: usize = 2 * LINE;
/// More columns than this go on in a band below.
const COLUMNS_PER_BAND: usize = 16;
const UNSHADED: &str = "#eef1f5";

fn figure_tile(panel: &mut Panel, [x, y]: [usize; 2], figure: Figure, fill: &str, of: &str) {
    let (median, spread) = (words::median(figure), words::spread(figure));
    panel.tile([x, y], TILE, fill, &format!("{of}: {median}, spread {spread}"));
    panel.text([x + TILE[0] / 2, y + 17], "heading middle", &median);
    panel.text([x + TILE[0] / 2, y + 31], "small middle", &spread);
}

fn row_label(panel: &mut Panel, y: usize, label: &str) {
    panel.text([LEFT - 6, y + TILE[1] / 2 + 4], "small end", label);
}

fn column_label(panel: &mut Panel, column: usize, top: usize, label: &str) {
    panel.text([LEFT + column * TILE[0] + TILE[0] / 2, top - 5], "small middle", label);
}

pub(super) fn key(grid: &Grid<'_>) -> Option<Panel> {
    const SWATCH: [usize; 2] = [52, LINE];
    const SWATCHES_AT: usize = 260;
    grid.cpu_nodes.first()?;
    let mut panel = Panel::new(SWATCHES_AT + SHADES.len() * SWATCH[0], LINE);
    let layout = "Rows are where the threads ran, and columns where the memory was. A tile has the \
                  median above the spread.";
    panel.text([0, 14], "plain", layout);
    if grid.is_shaded() {
        let y = LINE + 4;
        panel.text([0, y + 14], "plain", SHADE_MEANING);
        for (index, shade) in SHADES.iter().enumerate() {
            let (x, label) = (SWATCHES_AT + index * SWATCH[0], format!("{}+", shade.from));
            panel.tile([x, y], SWATCH, shade.rgb, &label);
            panel.text([x + SWATCH[0] / 2, y + 14], "small middle", &label);
        }
        panel.height += y;
    }
    Some(panel)
}

pub(super) fn of(grid: &Grid<'_>, column: Column) -> Panel {
    let memory_nodes = grid.memory_nodes_of(column);
    let across = grid.memory_nodes.len().clamp(2, COLUMNS_PER_BAND);
    let mut panel = Panel::new(LEFT + across * TILE[0], LINE);
    panel.text([0, 14], "heading", column.title);
    for band in memory_nodes.chunks(COLUMNS_PER_BAND) {
        let top = panel.height + LINE;
        for (index, memory) in band.iter().enumerate() {
            column_label(&mut panel, index, top, &format!("mem {memory}"));
        }
        for (row, &cpu) in grid.cpu_nodes.iter().enumerate() {
            let y = top + row * TILE[1];
            row_label(&mut panel, y, &format!("CPUs {cpu}"));
            for (index, &memory) in band.iter().enumerate() {
                let Some((figure, shade)) = grid.at(cpu, memory, column) else { continue };
                let fill = if grid.is_shaded() { shade.rgb } else { UNSHADED };
                let of = format!("{}, node {cpu} to node {memory}", column.title);
                figure_tile(&mut panel, [LEFT + index * TILE[0], y], figure, fill, &of);
            }
        }
        panel.height = top + grid.cpu_nodes.len() * TILE[1];
    }
    panel
}

pub(super) fn together(report: &Report) -> Option<Panel> {
    report.together().first()?;
    let mut panel = Panel::new(LEFT + columns::BANDWIDTHS.len() * TILE[0], TOP);
    panel.text([0, 14], "heading", &format!("{}, GB/s", words::TOGETHER));
    for (index, column) in columns::BANDWIDTHS.iter().enumerate() {
        column_label(&mut panel, index, TOP, column.name);
    }
    let mut add_row = |label: &str, of: &dyn Fn(Metric) -> Option<Figure>| {
        let y = panel.height;
        row_label(&mut panel, y, label);
        for (index, column) in columns::BANDWIDTHS.iter().enumerate() {
            let Some(figure) = of(column.metric) else { continue };
            let of = format!("{}, {label}", column.title);
            figure_tile(&mut panel, [LEFT + index * TILE[0], y], figure, UNSHADED, &of);
        }
        panel.height += TILE[1];
    };
    for cell in report.together() {
        add_row(&format!("CPUs {}", cell.cpu_node()), &|it| cell.figure(it));
    }
    if report.together().len() > 1 {
        add_row("total", &|it| report.total(it));
    }
    Some(panel)
}
