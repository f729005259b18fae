//! The tables that `stat` prints for people.

use numapool::{ByteSize, Snapshot};

use super::notes;
use crate::present::{self, Align, Cell, Style, Table};

/// A table whose first column is the node.
fn table(words: &[&str], figures: &[&str]) -> Table {
    let columns = [(&["Node"][..], Align::Right), (words, Align::Left), (figures, Align::Right)];
    Table::new(columns.into_iter().flat_map(|(titles, it)| titles.iter().map(move |t| (t, it))))
}

fn size(bytes: usize) -> Cell {
    Cell::new(ByteSize::new(bytes))
}

fn pools(snapshot: &Snapshot) -> [Table; 2] {
    let mut sizes = table(&["Pool"], &["Live", "Peak", "Held", "Held peak", "Limit"]);
    let mut counts = table(
        &["Pool"],
        &["Allocations", "Remote frees", "Waits", "Waiting", "Spills", "Failures"],
    );
    for pool in snapshot.pools() {
        let it = pool.stats();
        let names = [present::node_or_none(pool.node()), pool.name().to_owned()].map(Cell::new);
        let bytes = [it.live_bytes(), it.peak_bytes(), it.held_bytes(), it.held_peak_bytes()];
        sizes.row(
            names.clone().into_iter().chain(bytes.map(size)).chain(it.limit_bytes().map(size)),
        );
        let usual = [it.allocations(), it.remote_frees()].map(Cell::new);
        let trouble = [it.waits(), it.waiters() as u64, it.spills_out(), it.failures()]
            .map(|n| Cell::styled(n, if n > 0 { Style::Warning } else { Style::Plain }));
        counts.row(names.into_iter().chain(usual).chain(trouble));
    }
    [sizes, counts]
}

fn kernel(snapshot: &Snapshot) -> [Table; 2] {
    let mut pages =
        table(&[], &["Resident", "Heap", "Unplaced", "Outside", "Shared", "Files", "Remote"]);
    let mut rooms = table(&["Limit that binds"], &["Full", "Left"]);
    let has_unplaced = snapshot.pools().iter().any(|pool| pool.node().is_none());
    for it in snapshot.nodes() {
        let unplaced = if has_unplaced { size(it.unplaced_bytes()) } else { Cell::new("") };
        let first = [Cell::new(it.node()), size(it.resident_bytes()), size(it.heap_bytes())];
        let rest = [it.outside_bytes(), it.shared_bytes(), it.file_bytes(), it.remote_bytes()];
        pages.row(first.into_iter().chain([unplaced]).chain(rest.map(size)));
        let Some(room) = it.room() else { continue };
        let limit = format!("{} {}", notes::owner(room), ByteSize::new(room.limit_bytes()));
        let full = notes::fullness(room);
        let full = Cell::styled(present::percent(100.0 * full), notes::tone(full));
        rooms.row([Cell::new(it.node()), Cell::new(limit), full, size(room.left_bytes())]);
    }
    [pages, rooms]
}

fn accounts(snapshot: &Snapshot) -> Table {
    let (accounts, heading) = super::largest_accounts(snapshot);
    let mut table =
        Table::new([("Live", Align::Right), ("Peak", Align::Right), (&heading, Align::Left)]);
    for it in accounts {
        table.row([size(it.live_bytes()), size(it.peak_bytes()), Cell::new(it.name())]);
    }
    table
}

/// `more` are notes about the choice of processes.
pub(super) fn all(title: &str, snapshot: &Snapshot, more: Option<String>) -> String {
    let ([sizes, counts], [pages, rooms]) = (pools(snapshot), kernel(snapshot));
    let tables = [sizes, pages, rooms, counts, accounts(snapshot)].map(|table| table.to_string());
    let tables = tables.into_iter().filter(|table| !table.trim().is_empty());
    let refusals = snapshot.pools().iter().filter_map(|pool| {
        Some(format!("Last refusal by {}: {}", pool.name(), pool.stats().last_refusal()?))
    });
    let outside = notes::outside_heap(snapshot).map(|(_, warning)| warning);
    let notes = refusals.chain(outside).chain(notes::shared_pages(snapshot)).chain(more);
    let bound = Style::Faint.paint("Each thread may have up to 256 KiB that is not counted yet.");
    let parts = [present::paragraph(title)].into_iter().chain(tables);
    parts.chain(notes.map(|it| present::paragraph(&it))).map(|it| it + "\n").collect::<String>()
        + &bound
        + "\n"
}
