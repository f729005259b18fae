//! A profile's largest call sites, for people.

use std::collections::BTreeSet;

use numapool::ByteSize;

use super::model::Profile;
use super::sites::{Share, Site};
use super::view::View;
use crate::present::{self, Align, Cell, Style, Table};

const DEFAULT_ROWS: usize = 15;
/// With more nodes than this, a column for each would leave no room for the names.
const MOST_NODE_COLUMNS: usize = 3;
const MOST_NAME_CHARS: usize = 72;
const CALLERS_SHOWN: usize = 3;

pub fn report(profile: &Profile, sites: &[Site], view: View, top: Option<usize>) -> String {
    let (counted, rest) = sites.split_at(sites.partition_point(|it| it.whole.bytes(view) > 0));
    let (shown, hidden) = counted.split_at(top.unwrap_or(DEFAULT_ROWS).min(counted.len()));
    let sum = |sites: &[Site]| {
        sites.iter().fold(0i64, |sum, it| sum.saturating_add(it.whole.bytes(view)))
    };
    let total = sum(counted);

    let amount = if total == 0 { "none".to_owned() } else { format!("about {}", size(total)) };
    let mut text =
        present::paragraph(&format!("{} of process {}: {amount}", view.title(), profile.pid));
    let mut notes = Vec::new();
    if !shown.is_empty() {
        text += &format!("\n{}", table(shown, view, total));
    } else if view == View::Live && profile.samples.iter().any(|it| it.peak.bytes > 0) {
        notes.push("Every sampled block has been freed; --peak shows them.".to_owned());
    }
    if !hidden.is_empty() {
        let others = present::count(hidden.len(), "more call site");
        notes.push(format!("{} in {others}; --top shows more.", size(sum(hidden))));
    }
    if sum(rest) < 0 {
        notes.push(format!("Other call sites shrank by {}.", size(sum(rest).saturating_neg())));
    }
    notes.push(sampling(profile));
    notes.extend(profile.notes.iter().cloned().chain(without_symbols(shown)));
    text + "\n" + &notes.iter().map(|note| present::paragraph(note)).collect::<String>()
}

pub fn sampling(profile: &Profile) -> String {
    match profile.interval {
        1 => "Every block is a sample.".to_owned(),
        bytes => format!("Estimated from one sample for each {}.", ByteSize::new(bytes as usize)),
    }
}

pub fn size(bytes: i64) -> String {
    format!("{}{}", if bytes < 0 { "-" } else { "" }, ByteSize::new(bytes.unsigned_abs() as usize))
}

pub fn node_name(node: Option<u32>) -> String {
    node.map_or("unplaced".to_owned(), |node| format!("node {node}"))
}

fn table(sites: &[Site], view: View, total: i64) -> Table {
    let nodes: BTreeSet<_> = sites.iter().flat_map(|site| site.by_node.keys().copied()).collect();
    let has_node_columns = nodes.len() <= MOST_NODE_COLUMNS;
    let heading = |node: Option<u32>| node.map_or("Unplaced".to_owned(), |it| format!("Node {it}"));
    let right = |title: &str| (title.to_owned(), Align::Right);
    let mut columns = match view {
        View::Live => vec![right("Live"), right("Share")],
        View::Peak => vec![right("At peak"), right("Share")],
        View::Growth => vec![right("Grew by"), right("Share")],
        View::Remote => vec![right("Remote"), right("Share"), right("Live"), right("Wanted on")],
    };
    match view {
        View::Remote => {}
        _ if has_node_columns => columns.extend(nodes.iter().map(|&it| right(&heading(it)))),
        _ => columns.push(("By node".to_owned(), Align::Left)),
    }
    let figures = columns.len();
    columns.push(("Call site".to_owned(), Align::Left));

    let mut table = Table::new(columns);
    for Site { whole, by_node } in sites {
        let bytes = whole.bytes(view);
        let mut cells = vec![size(bytes), present::percent(100.0 * bytes as f64 / total as f64)];
        let on = |node| by_node.get(node).map(|share| size(share.live.bytes));
        match view {
            View::Remote => {
                let wanted: Vec<_> = whole.wanted_nodes.iter().map(u32::to_string).collect();
                cells.extend([size(whole.live.bytes), format!("node {}", wanted.join(","))]);
            }
            _ if has_node_columns => {
                cells.extend(nodes.iter().map(|it| on(it).unwrap_or_default()))
            }
            _ => {
                let parts = by_node
                    .keys()
                    .filter_map(|it| Some(format!("{}: {}", node_name(*it), on(it)?)));
                cells.push(parts.collect::<Vec<_>>().join(", "));
            }
        }
        cells.push(shortened(&whole.calls[0].0.name));
        table.row(cells.into_iter().map(Cell::new));
        if let Some(callers) = callers(whole) {
            let blanks = std::iter::repeat_n(Cell::new(""), figures);
            table.row(blanks.chain([Cell::styled(callers, Style::Faint)]));
        }
    }
    table
}

/// Many programs allocate through a wrapper of their own, whose name alone says little.
fn callers(share: &Share) -> Option<String> {
    let named = share.calls[1..].iter().filter(|(frame, _)| !frame.symbol.is_empty());
    let mut names: Vec<_> =
        named.map(|(frame, _)| &frame.name).filter(|it| *it != "_start").collect();
    names.dedup();
    // A function can be inlined into a part of itself.
    names.retain(|name| **name != share.calls[0].0.name);
    let names: Vec<_> = names.into_iter().take(CALLERS_SHOWN).map(|it| shortened(it)).collect();
    (!names.is_empty()).then(|| format!("from {}", names.join(", ")))
}

/// A name with template arguments can fill a screen.
fn shortened(name: &str) -> String {
    match name.char_indices().nth(MOST_NAME_CHARS) {
        Some((cut, _)) => format!("{}...", &name[..cut]),
        None => name.to_owned(),
    }
}

fn without_symbols(sites: &[Site]) -> impl Iterator<Item = String> {
    let unnamed = sites.iter().map(|site| site.whole.calls[0]).filter(|it| it.0.symbol.is_empty());
    let binaries: BTreeSet<_> =
        unnamed.filter_map(|(_, binary)| binary.map(|it| (&it.path, &it.build_id))).collect();
    binaries.into_iter().map(|(path, build_id)| match &**build_id {
        "" => {
            format!("Offsets are in {path}, which has no build id, and is stripped or has changed.")
        }
        id => {
            format!("Offsets are in {path}, build id {id}; install its debug symbols to name them.")
        }
    })
}
