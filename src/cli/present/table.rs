//! Tables that keep within the width of a terminal.

use std::fmt::{self, Display};

use comfy_table::ColumnConstraint::LowerBoundary;

use super::text::{escape, wrap};
use super::{Style, WIDTH};

const GAP: usize = 2;
const NARROWEST_WRAPPED_COLUMN: usize = 16;

/// `Left` is for words, and the widest such column wraps if the table is too wide.
pub use comfy_table::CellAlignment as Align;

/// One cell. Its text is escaped, so it may come from anywhere.
#[derive(Clone, Debug)]
pub struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub fn new(text: impl Display) -> Self {
        Self::styled(text, Style::Plain)
    }

    pub fn styled(text: impl Display, style: Style) -> Self {
        Self { text: escape(&text.to_string()), style }
    }

    fn width(&self) -> usize {
        self.text.chars().count()
    }

    /// Wrapped here, because comfy-table would not break a list such as `0,2,4` after its commas.
    fn within(&self, width: usize) -> comfy_table::Cell {
        let lines = wrap(&self.text, width).into_iter().map(|line| self.style.paint(line));
        lines.collect::<Vec<_>>().join("\n").into()
    }
}

/// Prints with a newline after every row. A column whose rows are all empty is left out.
#[derive(Debug)]
pub struct Table {
    aligns: Vec<Align>,
    /// The headings come first.
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = (impl Display, Align)>) -> Self {
        let column = |(title, align)| (Cell::styled(title, Style::Heading), align);
        let (headings, aligns) = columns.into_iter().map(column).unzip();
        Self { aligns, rows: vec![headings] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        let mut row: Vec<Cell> = cells.into_iter().collect();
        row.resize(self.aligns.len(), Cell::new(""));
        self.rows.push(row);
    }

    /// The index and width of each column that is shown.
    fn layout(&self) -> Vec<(usize, usize)> {
        let is_used = |&column: &usize| self.rows[1..].iter().any(|row| row[column].width() > 0);
        let widest = |column: usize| self.rows.iter().map(|row| row[column].width()).max();
        let used = (0..self.aligns.len()).filter(is_used);
        let mut columns: Vec<_> = used.map(|it| (it, widest(it).unwrap_or(0))).collect();
        let total: usize = columns.iter().map(|(_, width)| width + GAP).sum();
        for _ in WIDTH + GAP..total {
            let can_wrap = columns.iter_mut().filter(|(column, width)| {
                self.aligns[*column] == Align::Left && *width > NARROWEST_WRAPPED_COLUMN
            });
            let Some((_, width)) = can_wrap.max_by_key(|(_, width)| *width) else { break };
            *width -= 1;
        }
        columns
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.layout();
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING).add_rows(self.rows.iter().map(|row| {
            columns.iter().map(|&(it, width)| row[it].within(width).set_alignment(self.aligns[it]))
        }));
        for (column, &(_, width)) in table.column_iter_mut().zip(&columns) {
            let least = comfy_table::Width::Fixed((width + GAP) as u16);
            column.set_padding((0, GAP as u16)).set_constraint(LowerBoundary(least));
        }
        table.lines().try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}

/// A grid of figures, cut into as many tables as it takes to fit the width.
pub fn matrix<Id: Copy + Display>(
    corner: &str,
    rows: &[Id],
    columns: &[Id],
    cell: impl Fn(Id, Id) -> Cell,
) -> String {
    let heading = |id: Id| Cell::styled(id, Style::Heading);
    let first_width = rows.iter().map(|&id| heading(id).width()).fold(corner.len(), usize::max);
    let width_of = |&column: &Id| {
        rows.iter().map(|&row| cell(row, column).width()).fold(heading(column).width(), usize::max)
    };
    let cell_width = columns.iter().map(width_of).max().unwrap_or(0);
    let per_table = (WIDTH.saturating_sub(first_width) / (cell_width + GAP)).max(1);
    let table = |columns: &[Id]| {
        let titles = columns.iter().map(Id::to_string);
        let titles = std::iter::once(corner.to_owned()).chain(titles);
        let mut table = Table::new(titles.map(|title| (title, Align::Right)));
        for &row in rows {
            table.row(std::iter::once(heading(row)).chain(columns.iter().map(|&it| cell(row, it))));
        }
        table.to_string()
    };
    columns.chunks(per_table).map(table).collect::<Vec<_>>().join("\n")
}
