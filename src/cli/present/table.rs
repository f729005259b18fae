//! Tables that keep within the width of a terminal.

use std::fmt::{self, Display};

use super::text::{escape, wrap};
use super::{Style, WIDTH};

const GAP: &str = "  ";
const NARROWEST_WRAPPED_COLUMN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// For words. The widest such column wraps if the table is too wide.
    Left,
    /// For figures.
    Right,
}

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
        let total: usize = columns.iter().map(|(_, width)| width + GAP.len()).sum();
        for _ in WIDTH + GAP.len()..total {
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
        for row in &self.rows {
            let cells: Vec<_> =
                columns.iter().map(|&(it, width)| wrap(&row[it].text, width)).collect();
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let piece = |(&(column, width), lines): (&(usize, usize), &Vec<&str>)| {
                    let text = lines.get(line).copied().unwrap_or_default();
                    let padding = " ".repeat(width - text.chars().count());
                    match (self.aligns[column], row[column].style.paint(text)) {
                        (Align::Left, text) => text + &padding,
                        (Align::Right, text) => padding + &text,
                    }
                };
                let pieces: Vec<String> = columns.iter().zip(&cells).map(piece).collect();
                writeln!(f, "{}", pieces.join(GAP).trim_end())?;
            }
        }
        Ok(())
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
    let per_table = (WIDTH.saturating_sub(first_width) / (cell_width + GAP.len())).max(1);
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
