//! The peaks that the program and its descendants reached, and what they were refused.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::process::{self, Command};

use nix::sys::memfd::{MFdFlags, memfd_create};
use numapool::ByteSize;

use super::summary_file::{BYTES, COLUMNS, MAGIC, ROWS, VARIABLE};
use super::warn;
use crate::failure::Failure;
use crate::present::escape;

pub(super) struct Summary(File);

impl Summary {
    /// The file has no name but its path in `/proc`, so it leaves nothing behind, and the program
    /// gets no descriptor that it might close or count.
    pub(super) fn collect_from(command: &mut Command) -> Result<Self, Failure> {
        let create = || {
            let file = File::from(memfd_create(c"numapool-summary", MFdFlags::MFD_CLOEXEC)?);
            file.set_len(BYTES as u64)?;
            file.write_all_at(&MAGIC, 0).map(|()| file)
        };
        let file = create().map_err(|error: io::Error| {
            Failure::new(format_args!("cannot make room for the summary: {error}; run without it"))
        })?;
        command.env(VARIABLE, format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()));
        Ok(Self(file))
    }

    pub(super) fn print(self) {
        let mut bytes = vec![0; BYTES - MAGIC.len()];
        if let Err(error) = self.0.read_exact_at(&mut bytes, MAGIC.len() as u64) {
            return warn(format_args!("cannot read the summary: {error}"));
        }
        let (figures, refusal) = bytes.split_at(ROWS * COLUMNS * size_of::<u64>());
        let words: Vec<_> =
            figures.as_chunks().0.iter().copied().map(usize::from_ne_bytes).collect();
        let (unplaced, nodes) = words.as_chunks::<COLUMNS>().0.split_at(1);
        let nodes = nodes.iter().enumerate().map(|(id, row)| (format!("node {id}"), row));
        let mut lines: String = nodes
            .chain(unplaced.iter().map(|row| ("unplaced".to_owned(), row)))
            .filter(|(_, row)| **row != [0; COLUMNS])
            .map(|(name, row)| format!("numapool: {name}: {}\n", describe(row)))
            .collect();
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

fn describe(&[peak, held, limit, refused, waited, spilled]: &[usize; COLUMNS]) -> String {
    let mut text = format!("peak {} live, {} held", ByteSize::new(peak), ByteSize::new(held));
    text.extend(limit.checked_sub(1).map(|limit| format!(", limit {}", ByteSize::new(limit))));
    for (count, what) in [(refused, "refused"), (waited, "waited"), (spilled, "spilled here")] {
        let plural = if count == 1 { "" } else { "s" };
        text.extend((count > 0).then(|| format!("; {count} request{plural} {what}")));
    }
    text
}
