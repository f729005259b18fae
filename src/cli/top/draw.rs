//! Lays out one frame.

use numapool::{AccountUsage, NodeUsage};

use super::bar::Bar;
use super::sample::{Listed, Row, View};
use crate::present::{Style, escape, node_or_none, paragraph};
use crate::process::Usage;
use crate::stat::notes;

/// Everything in a row but its bar.
const FIGURES_WIDTH: usize = 64;
/// The lines above and below those that scroll.
const FIXED_LINES: usize = 8;
const MOST_IDLE_ABOVE: usize = 3;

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

fn node_line(row: &Row, bar_width: usize) -> String {
    let Usage { live, peak, held, limit, held_without_limit, waiters, .. } = row.usage;
    let more = if held_without_limit > 0 { "+" } else { "" };
    let limit = limit.map_or("-".to_owned(), |limit| size(limit) + more);
    let tone = if peak == 0 { Style::Faint } else { Style::Plain };
    let [live, peak, held] = [live, peak, held].map(size);
    let [allocations, remote, miss, foreign] = row.rates.map(rate);
    // Unplaced memory has no limit of its own to fill, and is in the bars of the nodes that have it.
    let bar = match row.node {
        Some(_) => Bar::of(row).draw(bar_width),
        None => Style::Faint.paint(&format!("{:bar_width$.bar_width$}", "(unplaced)")),
    };
    let alarm = |is_raised| if is_raised { Style::Warning } else { tone };
    let is_missing = row.rates[2..].iter().flatten().any(|&rate| rate > 0.0);
    [
        tone.paint(&format!("{:>4} ", node_or_none(row.node))),
        bar,
        tone.paint(&format!("{live:>6}{peak:>6}{held:>6}{limit:>7}{allocations:>8}{remote:>7}")),
        alarm(waiters > 0).paint(&format!("{waiters:>5}")),
        alarm(is_missing).paint(&format!("{miss:>7}{foreign:>7}")),
    ]
    .concat()
}

fn kernel_line(it: &NodeUsage) -> String {
    let sizes = [it.resident_bytes(), it.heap_bytes(), it.unplaced_bytes(), it.outside_bytes()];
    let ([resident, heap, unplaced, outside], node) = (sizes.map(size), it.node().get());
    let room = it.room().map_or(String::new(), |room| {
        let [left, limit] = [room.left_bytes(), room.limit_bytes()].map(size);
        let text = format!("{left:>7} of {} {limit}", notes::owner(room));
        notes::tone(notes::fullness(room)).paint(&text)
    });
    let remote = size(it.remote_bytes());
    format!("{node:>4}{resident:>9}{heap:>7}{unplaced:>9}{outside:>8}{remote:>7}{room}")
}

fn account_line(account: &AccountUsage) -> String {
    let [live, peak] = [account.live_bytes(), account.peak_bytes()].map(size);
    format!("{live:>6}{peak:>7}  {}", escape(account.name()))
}

fn process_line(Listed { pid, name, usage, resident }: &Listed) -> String {
    let [resident, live, peak, held] = [*resident, usage.live, usage.peak, usage.held].map(size);
    format!("{pid:>8}{resident:>9}{live:>7}{peak:>7}{held:>7}  {}", escape(name))
}

fn body(view: &View, bar_width: usize) -> Vec<String> {
    let is_idle = |row: &&Row| row.usage.peak == 0 && row.kernel.is_none();
    // Idle nodes come last, where a machine with many cannot push the rest off the screen.
    let (idle, mut used): (Vec<_>, Vec<_>) = view.rows.iter().partition(is_idle);
    let idle = if idle.len() > MOST_IDLE_ABOVE && !used.is_empty() {
        idle
    } else {
        used.extend(idle);
        Vec::new()
    };
    let node_lines = |rows: Vec<&Row>| rows.iter().map(|row| node_line(row, bar_width)).collect();
    let mut lines: Vec<_> = node_lines(used);
    let mut section = |heading: Option<&str>, rows: Vec<String>| {
        if !rows.is_empty() {
            lines.push(String::new());
            lines.extend(heading.map(|it| Style::Heading.paint(it)).into_iter().chain(rows));
        }
    };
    let kernel = view.rows.iter().filter_map(|row| row.kernel.as_ref()).map(kernel_line);
    section(Some("Node Resident   Heap Unplaced Outside Remote   Left"), kernel.collect());
    for note in &view.notes {
        section(None, paragraph(note).lines().map(str::to_owned).collect());
    }
    let (accounts, heading) = &view.accounts;
    section(
        Some(&format!("  Live   Peak  {heading}")),
        accounts.iter().map(account_line).collect(),
    );
    let processes = view.processes.iter().map(process_line);
    section(Some("     PID Resident   Live   Peak   Held  Process"), processes.collect());
    section(Some("Nodes not in use"), node_lines(idle));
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
    let resident = view.rows.iter().flat_map(|row| &row.kernel).map(NodeUsage::resident_bytes);
    let trouble = if failures + spills > 0 { Style::Warning } else { Style::Plain };
    // Summed over processes, live and held bytes count shared pages many times.
    let own =
        (view.processes.len() < 2).then(|| format!("{} live, {} held, ", size(live), size(held)));
    let mut lines = vec![
        Style::Heading.paint(&escape(&view.title)),
        format!(
            "{} resident, {}{}",
            size(resident.sum()),
            own.unwrap_or_default(),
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
        "█ live  ░ also the program's  ▒ others'  | peak, out of the limit that binds",
        "Away: frees from another node. Miss, Frgn: the kernel's numa_miss, numa_foreign",
    ];
    lines.extend(legend.into_iter().chain(window.map(|_| &*keys)).map(|it| Style::Faint.paint(it)));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_keep_to_five_characters() {
        let sizes = [0, 1023, 1024, 102_350, 1_048_500, usize::MAX].map(size);
        assert_eq!(sizes, ["0", "1023", "1.0K", "100K", "1.0M", "16.0E"]);
    }
}
