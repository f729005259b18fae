//! What the tables and the drawing both say.

use std::fmt::Display;

use numapool::ByteSize;
use numapool::traffic::{Figure, MatrixCell, Note, Report, Stores};

use super::columns;
use crate::present;

pub(super) const TOGETHER: &str = "All nodes at once, each on its nearest memory";
pub(super) const LOADED: &str = "Latency while other CPUs read";
pub(super) const SIZES: &str = "Latency by size of the walk";
pub(super) const NOT_TIMINGS: &str = "This machine is emulated: the figures below are not timings.";

pub(super) fn is_emulated(report: &Report) -> bool {
    report.notes().iter().any(|note| note.name() == "emulated")
}

fn has_ordinary_stores(figure: Figure) -> bool {
    figure.stores() == Some(Stores::Ordinary)
}

/// What `*` means, if any figure has one.
pub(super) fn footnote(report: &Report) -> Option<&'static str> {
    let cells = report.cells().iter().chain(report.together());
    let mut figures =
        cells.flat_map(|cell| columns::ALL.iter().filter_map(|it| cell.figure(it.metric)));
    figures
        .any(has_ordinary_stores)
        .then_some("* Fastest with ordinary stores, and not with non-temporal ones.")
}

/// Three digits or so, after `~` if they are not to be trusted and `*` for the [`footnote`].
pub(super) fn median(figure: Figure) -> String {
    let decimals = [9.995, 99.95].into_iter().filter(|&bound| figure.median() < bound).count();
    let noisy = if figure.is_noisy() { "~" } else { "" };
    let star = if has_ordinary_stores(figure) { "*" } else { "" };
    match figure.median() {
        median @ ..99_999.5 => format!("{star}{noisy}{median:.decimals$}"),
        median => format!("{star}{noisy}{median:.1e}"),
    }
}

pub(super) fn spread(figure: Figure) -> String {
    match figure.spread_percent() {
        ..99.5 => format!("{:.0}%", figure.spread_percent()),
        _ => ">99%".to_owned(),
    }
}

pub(super) fn pair(cell: &MatrixCell) -> String {
    format!("node {}'s CPUs to node {}'s memory", cell.cpu_node(), cell.memory_node())
}

pub(super) fn note_name(note: &Note) -> &str {
    if note.name() == "noisy" { "noisy (~)" } else { note.name() }
}

/// "4", or "2 to 8".
fn range<T: Ord + Display>(values: impl Iterator<Item = T> + Clone) -> Option<String> {
    let (least, most) = values.clone().min().zip(values.max())?;
    Some(if least < most { format!("{least} to {most}") } else { least.to_string() })
}

pub(super) fn summary(report: &Report) -> String {
    let cells = report.cells().iter().chain(report.together());
    let placed = match cells.clone().filter_map(MatrixCell::percent_on_node).reduce(f64::min) {
        None if cells.clone().next().is_none() => return "Nothing could be measured.".to_owned(),
        None => "placement unknown".to_owned(),
        Some(100.0) => "every page on its node".to_owned(),
        Some(least) => format!("as little as {} on its node", present::percent(least)),
    };
    let with_buffers = cells.filter(|cell| cell.buffer_bytes() > 0);
    let threads = range(with_buffers.clone().map(MatrixCell::threads));
    match threads.zip(range(with_buffers.map(|cell| ByteSize::new(cell.buffer_bytes())))) {
        Some((threads, size)) => {
            let noun = if threads == "1" { "thread" } else { "threads" };
            format!("{threads} {noun} and {size} per node, {}; {placed}.", report.instructions())
        }
        None => format!("Small blocks only; {placed}."),
    }
}
