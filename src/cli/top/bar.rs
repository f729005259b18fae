//! A node's bar, which is as full as the limit that binds.

use super::sample::Row;
use crate::present::Style;
use crate::process::Usage;
use crate::stat::notes;

/// Bytes, each counted from the left end.
#[derive(Default)]
pub(super) struct Bar {
    live: usize,
    /// All that the program has under the limit.
    own: usize,
    /// With what other programs have there.
    used: usize,
    peak: usize,
    whole: usize,
    tone: Style,
}

impl Bar {
    pub(super) fn of(row: &Row) -> Self {
        let Usage { live, peak, held, .. } = row.usage;
        let Some((kernel, room)) = row.kernel.as_ref().and_then(|it| Some((it, it.room()?))) else {
            return Self { live, own: held, peak, whole: peak.max(held), ..Self::default() };
        };
        let whole = room.limit_bytes();
        let used = whole.saturating_sub(room.left_bytes());
        // A pool's limit counts what is held. The kernel's count only the pages that were touched.
        let (live, own) = match room.name() {
            "pool" => (live, used),
            _ => (
                live.min(kernel.heap_bytes()) + kernel.unplaced_bytes(),
                (kernel.resident_bytes() - kernel.file_bytes()).min(used),
            ),
        };
        let tone = notes::tone(notes::fullness(room));
        Self { live: live.min(own), own, used, peak, whole, tone }
    }

    pub(super) fn draw(&self, width: usize) -> String {
        let share = |bytes: usize| (bytes as f64 / self.whole.max(1) as f64).min(1.0);
        let cells = |bytes| (share(bytes) * width as f64).ceil() as usize;
        let cell = |number| match number {
            _ if number <= cells(self.live) => self.tone.paint("█"),
            _ if number == cells(self.peak) => Style::Heading.paint("|"),
            _ if number <= cells(self.own) => self.tone.paint("░"),
            _ if number <= cells(self.used) => self.tone.paint("▒"),
            _ => Style::Faint.paint("·"),
        };
        (1..=width).map(cell).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_shows_each_part_out_of_the_limit() {
        let bar = Bar { live: 20, own: 50, used: 60, peak: 80, whole: 100, ..Bar::default() };
        let drawn: String = bar.draw(10).chars().filter(|it| "█░▒|·".contains(*it)).collect();
        assert_eq!(drawn, "██░░░▒·|··");
    }
}
