//! The peaks that the program and its descendants reached.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::process::{self, Command};

use nix::sys::memfd::{MFdFlags, memfd_create};
use numapool::ByteSize;

use super::summary_file::{BYTES, MAGIC, VARIABLE};
use super::warn;
use crate::failure::Failure;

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
        let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(usize::from_ne_bytes).collect();
        let (unplaced, nodes) = words.as_chunks::<2>().0.split_at(1);
        let nodes = nodes.iter().enumerate().map(|(id, row)| (format!("node {id}"), row));
        let lines: String = nodes
            .chain(unplaced.iter().map(|row| ("unplaced".to_owned(), row)))
            .filter(|(_, row)| **row != [0, 0])
            .map(|(name, &[peak, held])| {
                let (peak, held) = (ByteSize::new(peak), ByteSize::new(held));
                format!("numapool: {name}: peak {peak} live, {held} held\n")
            })
            .collect();
        if lines.is_empty() {
            return warn("no peaks to show: nothing was allocated through libnumapool.so");
        }
        let _ = io::stderr().write_all(lines.as_bytes());
    }
}
