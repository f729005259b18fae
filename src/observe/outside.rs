//! Reads another process's segments of counters. The process takes no part in it.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::stats::Counters;
use crate::stats::segment::{self, BYTES, MAGIC, NAME, ROW};
use crate::types::{Error, ErrorKind};

/// A process has two segments if it links numapool and has it preloaded too.
pub(super) fn read(pid: u32) -> Result<Vec<Counters>, Error> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let maps = fs::read(process.join("maps")).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            let message = format!("may not look into process {pid}; run this as its user, or root");
            Error::new(ErrorKind::System, message)
        }
        _ => Error::new(ErrorKind::InvalidInput, format!("there is no process {pid}")),
    })?;
    let mut segments: Vec<_> = maps.split(|&byte| byte == b'\n').filter_map(segment_in).collect();
    segments.dedup_by_key(|&mut (_, inode)| inode);
    if segments.is_empty() {
        let message = format!(
            "process {pid} shares no figures; start it with `numapool run` or make a pool in it, \
             and leave NUMAPOOL_STAT on"
        );
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    let (mut rows, mut bytes) = (Vec::new(), vec![0; BYTES]);
    for (address, inode) in segments {
        let outcome = match open_segment(&process, inode) {
            Some(file) => file.read_exact_at(&mut bytes, 0),
            None => File::open(process.join("mem"))
                .and_then(|memory| memory.read_exact_at(&mut bytes, address)),
        };
        outcome.map_err(|error| {
            let message = format!(
                "process {pid} has ended, or has closed the descriptor of its figures, which \
                 then only root or its parent can read: {error}"
            );
            Error::new(ErrorKind::System, message)
        })?;
        if !bytes.starts_with(&MAGIC) {
            let message =
                format!("process {pid} has another version of numapool; read it with that");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let all = bytes.as_chunks::<ROW>().0[1..].iter().map(segment::counters_in);
        rows.extend(all.filter(|row| row.identity().is_some()));
    }
    Ok(rows)
}

fn is_segment(path: &[u8]) -> bool {
    let name = path.strip_prefix(b"/memfd:").and_then(|rest| rest.strip_suffix(b" (deleted)"));
    name == Some(NAME.to_bytes())
}

/// The address and inode in a line of `maps`, if it is a segment's.
fn segment_in(line: &[u8]) -> Option<(u64, u64)> {
    let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let mut fields = str::from_utf8(fields).ok().filter(|_| is_segment(path))?.split([' ', '-']);
    let address = u64::from_str_radix(fields.next()?, 16).ok()?;
    Some((address, fields.rfind(|field| !field.is_empty())?.parse().ok()?))
}

/// Needs less privilege than reading the process's memory, which Yama denies between siblings.
fn open_segment(process: &Path, inode: u64) -> Option<File> {
    fs::read_dir(process.join("fd")).ok()?.flatten().find_map(|entry| {
        fs::read_link(entry.path()).ok().filter(|path| is_segment(path.as_os_str().as_bytes()))?;
        // The number may have come to stand for a pipe or a terminal since.
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = OpenOptions::new().read(true).custom_flags(flags).open(entry.path()).ok()?;
        file.metadata().is_ok_and(|it| it.is_file() && it.ino() == inode).then_some(file)
    })
}
