//! A summary for the terminal.

use super::sections::{Section, overview, sections};
use super::summary::Summary;
use crate::present::{Align, Cell, Style, Table, paragraph};

const ROWS_SHOWN: usize = 10;

pub(super) fn summary(summary: &Summary) -> String {
    let mut text = paragraph(&overview(summary));
    for (index, Section { title, columns, rows }) in sections(summary).into_iter().enumerate() {
        let aligns = rows[0].iter().map(|it| it.magnitude().map_or(Align::Left, |_| Align::Right));
        let mut table = Table::new(columns.iter().zip(aligns));
        // Every node is shown.
        let shown = if index == 0 { rows.len() } else { ROWS_SHOWN };
        rows.iter().take(shown).for_each(|row| table.row(row.iter().map(Cell::new)));
        text += &format!("\n{}\n{table}", Style::Heading.paint(title));
        if rows.len() > shown {
            let rest = format!("and {} more; see --html or --json", rows.len() - shown);
            text += &(Style::Faint.paint(&rest) + "\n");
        }
    }
    text
}
