//! Lays out one frame.

use super::sample::{Row, View};
use crate::present::{Style, escape, node_or_none};
use crate::process::Usage;

/// Everything in a row but its bar.
const FIGURES_WIDTH: usize = 64;
/// The lines above and below those that scroll.
const FIXED_LINES: usize = 7;

/// At most five characters, such as `1023K` or `1.5G`.
fn short(mut value: f64, base: f64, units: [&str; 7]) -> String {
    let mut rank = 0;
    while value.round() >= base && rank + 1 < units.len() {
        (value, rank) = (value / base, rank + 1);
    }
    let decimals = usize::from(rank > 0 && value < 99.95);
    format!("{value:.decimals$}{}", units[rank])
}

fn size(bytes: usize) -> String {
    short(bytes as f64, 1024.0, ["", "K", "M", "G", "T", "P", "E"])
}

fn rate(rate: Option<f64>) -> String {
    rate.map_or("-".to_owned(), |it| short(it, 1000.0, ["", "k", "M", "G", "T", "P", "E"]))
}

fn bar(row: &Row, width: usize) -> String {
    let Usage { live, peak, held, limit, held_without_limit, .. } = row.usage;
    let whole = limit.map(|limit| limit.saturating_add(held_without_limit)).or(row.node_bytes);
    let whole = whole.unwrap_or(peak.max(held)).max(1) as f64;
    let cells = |bytes| ((bytes as f64 / whole * width as f64).ceil() as usize).min(width);
    let tone = match live as f64 / whole {
        _ if row.node.is_none() => Style::Plain,
        0.9.. => Style::Bad,
        0.7.. => Style::Warning,
        _ => Style::Good,
    };
    let cell = |number| match number {
        _ if number <= cells(live) => tone.paint("█"),
        _ if number == cells(peak) => Style::Heading.paint("|"),
        _ if number <= cells(held) => tone.paint("░"),
        _ => Style::Faint.paint("·"),
    };
    (1..=width).map(cell).collect()
}

fn node_line(row: &Row, bar_width: usize) -> String {
    let Usage { live, peak, held, limit, held_without_limit, waiters, .. } = row.usage;
    let more = if held_without_limit > 0 { "+" } else { "" };
    let limit = limit.map_or("-".to_owned(), |limit| size(limit) + more);
    let tone = if peak == 0 { Style::Faint } else { Style::Plain };
    let [live, peak, held] = [live, peak, held].map(size);
    let [allocations, remote, miss, foreign] = row.rates.map(rate);
    let alarm = |is_raised| if is_raised { Style::Warning } else { tone };
    let is_missing = row.rates[2..].iter().flatten().any(|&rate| rate > 0.0);
    [
        tone.paint(&format!("{:>4} ", node_or_none(row.node))),
        bar(row, bar_width),
        tone.paint(&format!("{live:>6}{peak:>6}{held:>6}{limit:>7}{allocations:>8}{remote:>7}")),
        alarm(waiters > 0).paint(&format!("{waiters:>5}")),
        alarm(is_missing).paint(&format!("{miss:>7}{foreign:>7}")),
    ]
    .concat()
}

fn body(view: &View, bar_width: usize) -> Vec<String> {
    let mut lines: Vec<_> = view.rows.iter().map(|row| node_line(row, bar_width)).collect();
    if !view.processes.is_empty() {
        let heading = format!("{:>8}{:>7}{:>7}{:>7}  Process", "PID", "Live", "Peak", "Held");
        lines.extend([String::new(), Style::Heading.paint(&heading)]);
    }
    for (pid, name, usage) in &view.processes {
        let [live, peak, held] = [usage.live, usage.peak, usage.held].map(size);
        lines.push(format!("{pid:>8}{live:>7}{peak:>7}{held:>7}  {}", escape(name)));
    }
    lines
}

pub(super) fn most_scroll(view: &View, height: usize) -> usize {
    body(view, 0).len().saturating_sub(height.saturating_sub(FIXED_LINES).max(1))
}

/// `window` is how far the body is scrolled and the terminal's height; without it, all is drawn.
pub(super) fn frame(view: &View, width: usize, window: Option<(usize, usize)>) -> Vec<String> {
    let bar_width = width.saturating_sub(FIGURES_WIDTH).min(60);
    let total = view.rows.iter().map(|row| row.usage).fold(Usage::default(), Usage::plus);
    let Usage { live, held, failures, spills, .. } = total;
    let trouble = if failures + spills > 0 { Style::Warning } else { Style::Plain };
    let mut lines = vec![
        format!(
            "{}   {} live, {} held, {}",
            Style::Heading.paint(&escape(&view.title)),
            size(live),
            size(held),
            trouble.paint(&format!("{spills} spilled, {failures} failed")),
        ),
        String::new(),
        Style::Heading.paint(&format!(
            "Node {:bar_width$}  Live  Peak  Held  Limit Alloc/s Away/s Wait Miss/s Frgn/s",
            ""
        )),
    ];
    let body = body(view, bar_width);
    let (first, room) = window.map_or((0, body.len()), |(scroll, height)| {
        (scroll, height.saturating_sub(FIXED_LINES).max(1))
    });
    let last = body.len().min(first + room);
    lines.extend_from_slice(&body[first..last]);
    let keys = match body.len() > room {
        true => format!("Rows {}-{last} of {}; ↑ ↓ scroll, q quits", first + 1, body.len()),
        false => "q quits".to_owned(),
    };
    let legend = [
        "",
        "█ live  ░ held  | peak, out of the limit or else the node's memory",
        "Away: frees from another node. Miss, Frgn: the kernel's numa_miss, numa_foreign",
    ];
    lines.extend(legend.into_iter().chain(window.map(|_| &*keys)).map(|it| Style::Faint.paint(it)));
    lines
}

#[cfg(test)]
mod tests {
    use numapool::NodeId;

    use super::*;

    #[test]
    fn a_bar_shows_live_held_and_peak_out_of_the_limit() {
        let usage = Usage { live: 20, held: 50, peak: 80, limit: Some(100), ..Usage::default() };
        let row = Row { node: Some(NodeId::new(0)), usage, ..Row::default() };
        let drawn: String = bar(&row, 10).chars().filter(|it| "█░|·".contains(*it)).collect();
        assert_eq!(drawn, "██░░░··|··");
    }

    #[test]
    fn sizes_keep_to_five_characters() {
        let sizes = [0, 1023, 1024, 102_350, 1_048_500, usize::MAX].map(size);
        assert_eq!(sizes, ["0", "1023", "1.0K", "100K", "1.0M", "16.0E"]);
    }
}
