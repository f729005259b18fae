//! The results, for people.

use std::iter::once;

use numapool::ByteSize;
use numapool::traffic::{Figure, LoadPoint, MatrixCell, Metric, Report};

use super::columns::{self, Column};
use super::grid::{Grid, SHADE_MEANING, SHADES};
use super::words;
use crate::present::{self, Align, Cell, Style, Table};

const LONGEST_BAR: f64 = 40.0;

pub(super) fn report(report: &Report) -> String {
    let grid = Grid::new(report);
    let mut sections = vec![present::paragraph(&words::summary(report))];
    if words::is_emulated(report) {
        sections.push(format!("{}\n", Style::Warning.paint(words::NOT_TIMINGS)));
    }
    // With one row or one column, eight matrices would only be harder to read.
    if grid.cpu_nodes.len() == 1 || grid.memory_nodes.len() == 1 {
        sections.extend([columns::LARGE, columns::SMALL].map(|columns| list(&grid, columns)));
    } else {
        sections.extend(grid.measured(columns::ALL).into_iter().map(|it| matrix(&grid, it)));
    }
    if grid.is_shaded() && Style::is_shown() {
        let key = SHADES.map(|it| Style::Shaded(it.terminal).paint(&format!(" {}+ ", it.from)));
        sections.push(format!("{SHADE_MEANING} {}\n", key.concat()));
    }
    sections.push(together(report));
    sections.extend(words::footnote(report).map(present::paragraph));
    sections.extend(report.cells().iter().map(loaded));
    sections.extend(report.cells().iter().map(sizes));
    sections.push(notes(report));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn titled(title: &str, body: impl std::fmt::Display) -> String {
    format!("{}\n{body}", Style::Heading.paint(title))
}

fn figures_table<'a>(titles: impl IntoIterator<Item = &'a str>) -> Table {
    Table::new(titles.into_iter().map(|title| (title, Align::Right)))
}

fn pairs_table(columns: &[Column]) -> Table {
    figures_table(["CPU node", "Memory node"].into_iter().chain(columns.iter().map(|it| it.title)))
}

fn median(figure: Figure) -> Cell {
    let style = if figure.is_noisy() { Style::Warning } else { Style::Plain };
    Cell::styled(words::median(figure), style)
}

fn spread(figure: Figure) -> Cell {
    Cell::styled(words::spread(figure), Style::Faint)
}

/// A row of medians, and their spreads beneath.
fn add_rows(table: &mut Table, labels: [Cell; 2], figures: &[Option<(Figure, Cell)>]) {
    if figures.iter().all(Option::is_none) {
        return;
    }
    let cells = |pick: fn(&(Figure, Cell)) -> Cell| {
        figures.iter().map(move |it| it.as_ref().map_or(Cell::new(""), pick))
    };
    table.row(labels.into_iter().chain(cells(|(_, median)| median.clone())));
    let labels = [Cell::new(""), Cell::styled("spread", Style::Faint)];
    table.row(labels.into_iter().chain(cells(|(figure, _)| spread(*figure))));
}

fn list(grid: &Grid<'_>, columns: &[Column]) -> String {
    if grid.measured(columns).is_empty() {
        return String::new();
    }
    let mut table = pairs_table(columns);
    for cell in grid.report.cells() {
        let [cpu, memory] = [cell.cpu_node(), cell.memory_node()];
        let figure = |&column: &Column| {
            let (figure, shade) = grid.at(cpu, memory, column)?;
            let text = format!("{:>1$}", words::median(figure), column.title.len());
            let shaded = Cell::styled(text, Style::Shaded(shade.terminal));
            Some((figure, if grid.is_shaded() { shaded } else { median(figure) }))
        };
        let figures: Vec<_> = columns.iter().map(figure).collect();
        add_rows(&mut table, [cpu, memory].map(Cell::new), &figures);
    }
    table.to_string()
}

fn matrix(grid: &Grid<'_>, column: Column) -> String {
    let memory_nodes = grid.memory_nodes_of(column);
    let matrix =
        present::matrix(r"CPUs \ memory", &grid.cpu_nodes, &memory_nodes, |cpu, memory| {
            grid.at(cpu, memory, column).map_or(Cell::new(""), |(figure, shade)| {
                let spread = format!("({})", words::spread(figure));
                let text = format!("{:>6} {spread:>6}", words::median(figure));
                Cell::styled(text, Style::Shaded(shade.terminal))
            })
        });
    titled(&format!("{} (spread)", column.title), matrix)
}

fn together(report: &Report) -> String {
    if report.together().is_empty() {
        return String::new();
    }
    let mut table = pairs_table(columns::BANDWIDTHS);
    let mut add = |labels, of: &dyn Fn(Metric) -> Option<Figure>| {
        let figure = |column: &Column| of(column.metric).map(|it| (it, median(it)));
        add_rows(&mut table, labels, &columns::BANDWIDTHS.iter().map(figure).collect::<Vec<_>>());
    };
    for cell in report.together() {
        add([cell.cpu_node(), cell.memory_node()].map(Cell::new), &|it| cell.figure(it));
    }
    if report.together().len() > 1 {
        add([Cell::styled("total", Style::Heading), Cell::new("")], &|it| report.total(it));
    }
    titled(words::TOGETHER, table)
}

fn loaded(cell: &MatrixCell) -> String {
    if cell.loaded().is_empty() {
        return String::new();
    }
    let load = |point: &LoadPoint| point.load().map_or("idle".to_owned(), words::median);
    let loads: Vec<String> = cell.loaded().iter().map(|it| format!("{:>6}", load(it))).collect();
    let mut table = figures_table(once("Load GB/s").chain(loads.iter().map(String::as_str)));
    let latencies = cell.loaded().iter().map(LoadPoint::latency);
    table.row(once(Cell::new("Latency ns")).chain(latencies.clone().map(median)));
    table.row(once(Cell::styled("spread", Style::Faint)).chain(latencies.map(spread)));
    titled(&format!("{}: {}", words::LOADED, words::pair(cell)), table)
}

fn sizes(cell: &MatrixCell) -> String {
    let medians = cell.sizes().iter().map(|point| point.latency().median());
    let Some((least, most)) = medians.clone().reduce(f64::min).zip(medians.reduce(f64::max)) else {
        return String::new();
    };
    // A tenfold range fills the width at the least, so that a flat curve looks flat.
    let per_decade = (LONGEST_BAR - 1.0) / (most / least).log10().max(1.0);
    let figures = ["Size", "Latency ns", "Spread"].map(|title| (title, Align::Right));
    let mut table = Table::new(figures.into_iter().chain([("Log scale", Align::Left)]));
    for point in cell.sizes() {
        let latency = point.latency();
        let bar =
            "#".repeat(1 + ((latency.median() / least).log10() * per_decade).round() as usize);
        let size = Cell::new(ByteSize::new(point.bytes()));
        table.row([size, median(latency), spread(latency), Cell::styled(bar, Style::Faint)]);
    }
    titled(&format!("{}: {}", words::SIZES, words::pair(cell)), table)
}

fn notes(report: &Report) -> String {
    if report.notes().is_empty() {
        return String::new();
    }
    let mut table = Table::new([("Note", Align::Left), ("Detail", Align::Left)]);
    for note in report.notes() {
        table.row([Cell::styled(words::note_name(note), Style::Warning), Cell::new(note)]);
    }
    table.to_string()
}
