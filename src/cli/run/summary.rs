//! The peaks that the program and its descendants reached, and what they were refused.

#[path = "summary_watch.rs"]
mod watch;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::process::{self, Command};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{UsageWho, getrusage};
use numapool::{ByteSize, NodeId};

use super::summary_file::{BYTES, COLUMNS, MAGIC, ROWS, VARIABLE};
use super::warn;
use crate::failure::Failure;
use crate::present::escape;
use crate::stat::notes;
use watch::{Seen, SeenOnNode, Watch};

/// Less than this on another node is only what a program touched before the scheduler moved it.
const WORTH_A_MENTION: usize = 1 << 20;

pub(super) struct Summary {
    file: File,
    watch: Watch,
}

impl Summary {
    /// The file has no name but its path in `/proc`, so it leaves nothing behind, and the program
    /// gets no descriptor that it might close or count.
    pub(super) fn collect_from(command: &mut Command) -> Result<Self, Failure> {
        let create = || {
            let file = File::from(memfd_create(c"numapool-summary", MFdFlags::MFD_CLOEXEC)?);
            file.set_len(BYTES as u64)?;
            file.write_all_at(&MAGIC, 0)?;
            Ok(Self { file, watch: Watch::start()? })
        };
        let summary = create().map_err(|error: io::Error| {
            Failure::new(format_args!("cannot make room for the summary: {error}; run without it"))
        })?;
        command.env(VARIABLE, format!("/proc/{}/fd/{}", process::id(), summary.file.as_raw_fd()));
        Ok(summary)
    }

    pub(super) fn print(self) {
        let seen = self.watch.finish();
        let mut bytes = vec![0; BYTES - MAGIC.len()];
        if let Err(error) = self.file.read_exact_at(&mut bytes, MAGIC.len() as u64) {
            return warn(format_args!("cannot read the summary: {error}"));
        }
        let (figures, refusal) = bytes.split_at(ROWS * COLUMNS * size_of::<u64>());
        let words: Vec<_> =
            figures.as_chunks().0.iter().copied().map(usize::from_ne_bytes).collect();
        let rows = words.as_chunks().0;
        let mut lines: String = node_lines(rows, &seen).collect();
        if !lines.is_empty() {
            lines.extend(seen.outside.map(|(_, warning)| format!("numapool: {warning}\n")));
            lines.extend(unexplained_peak(rows));
        }
        let refusal = String::from_utf8_lossy(&refusal[size_of::<u64>()..]);
        if let Some(refusal) = refusal.split('\0').next().filter(|text| !text.is_empty()) {
            lines += &format!("numapool: last refusal: {}\n", escape(refusal));
        }
        if lines.is_empty() {
            return warn("no peaks to show: nothing was allocated through libnumapool.so");
        }
        let _ = io::stderr().write_all(lines.as_bytes());
    }
}

/// The first row is for unplaced memory, which is shown last.
fn node_lines(rows: &[[usize; COLUMNS]], seen: &Seen) -> impl Iterator<Item = String> {
    let line = |name: String, row: &[usize; COLUMNS], seen: SeenOnNode| {
        let counted = (*row != [0; COLUMNS]).then(|| describe(row));
        (counted.is_some() || seen.resident >= WORTH_A_MENTION).then(|| {
            let parts: Vec<_> = counted.into_iter().chain(describe_seen(seen)).collect();
            format!("numapool: {name}: {}\n", parts.join("; "))
        })
    };
    let seen_on = |id| seen.nodes.get(&NodeId::new(id)).copied().unwrap_or_default();
    let nodes = rows[1..].iter().zip(0..);
    let nodes = nodes.filter_map(move |(row, id)| line(format!("node {id}"), row, seen_on(id)));
    nodes.chain(line("unplaced".to_owned(), &rows[0], SeenOnNode::default()))
}

/// The one peak that the kernel keeps, and that no reading can miss, if the pools' fall well short.
fn unexplained_peak(rows: &[[usize; COLUMNS]]) -> Option<String> {
    let held = rows.iter().map(|&[_, held, ..]| held).fold(0, usize::saturating_add);
    let peak = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?.max_rss() as usize * 1024;
    notes::is_much(peak.saturating_sub(held), held).then(|| {
        let peak = ByteSize::new(peak);
        format!("numapool: the largest process peaked at {peak} resident, mapped files included\n")
    })
}

fn describe_seen(SeenOnNode { resident, remote, room }: SeenOnNode) -> Option<String> {
    let mut text = format!("seen with {} resident", ByteSize::new(resident));
    text.extend((remote >= WORTH_A_MENTION).then(|| format!(", {} remote", ByteSize::new(remote))));
    text.extend(room.map(|room| {
        let [left, limit] = [room.left_bytes(), room.limit_bytes()].map(ByteSize::new);
        format!(", {left} left of {} {limit}", notes::owner(room))
    }));
    (resident > 0).then_some(text)
}

fn describe(&[peak, held, limit, refused, waited, spilled]: &[usize; COLUMNS]) -> String {
    let mut text = format!("peak {} live, {} held", ByteSize::new(peak), ByteSize::new(held));
    text.extend(limit.checked_sub(1).map(|limit| format!(", limit {}", ByteSize::new(limit))));
    for (count, what) in [(refused, "refused"), (waited, "waited"), (spilled, "spilled here")] {
        let plural = if count == 1 { "" } else { "s" };
        text.extend((count > 0).then(|| format!("; {count} request{plural} {what}")));
    }
    text
}
