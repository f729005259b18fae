//! Reads another process's segments of counters. The process takes no part in it.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::procfs;
use crate::os::shared_memory;
use crate::stats::Counters;
use crate::stats::segment::{self, BYTES, MAGIC, NAME, ROW};
use crate::types::{Error, ErrorKind};

/// A process has two segments if it links numapool and has it preloaded too.
pub(super) fn read(pid: u32) -> Result<Vec<Counters>, Error> {
    let maps = read_about_memory(pid, "maps")?;
    let mut segments: Vec<_> = maps.split(|&byte| byte == b'\n').filter_map(segment_in).collect();
    segments.dedup_by_key(|&mut (_, inode)| inode);
    if segments.is_empty() {
        let message = format!("process {pid} shares no figures{}", why_none(pid, &maps));
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    let (mut rows, mut bytes) = (Vec::new(), vec![0; BYTES]);
    for (address, inode) in segments {
        let outcome = read_attached(inode, pid, &mut bytes)
            .or_else(|_| read_through_proc(pid, address, inode, &mut bytes));
        if let Err(error) = outcome {
            // Says so if the process has ended meanwhile.
            read_about_memory(pid, "maps")?;
            let message = format!(
                "process {pid} has its figures where only root or its parent can read them, as \
                 in another IPC namespace: {error}"
            );
            return Err(Error::new(ErrorKind::System, message));
        }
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

fn read_about_memory(pid: u32, name: &str) -> Result<Vec<u8>, Error> {
    procfs::read_about_memory(pid, name).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::new(ErrorKind::InvalidInput, error.to_string()),
        _ => Error::new(ErrorKind::System, error.to_string()),
    })
}

/// The end of the sentence about a process without a segment.
fn why_none(pid: u32, maps: &[u8]) -> &'static str {
    let names_library = |text: &[u8]| String::from_utf8_lossy(text).contains("libnumapool.so");
    let environment = procfs::read_about_memory(pid, "environ").unwrap_or_default();
    let variable =
        |name: &[u8]| environment.split(|&byte| byte == 0).find_map(|it| it.strip_prefix(name));
    let is_loaded = names_library(maps);
    if !is_loaded && variable(b"LD_PRELOAD=").is_some_and(names_library) {
        ": it has not loaded the libnumapool.so that its LD_PRELOAD names, as statically linked \
         and setuid programs do not; link it dynamically"
    } else if !is_loaded {
        "; start it with `numapool run` or make a pool in it, and leave NUMAPOOL_STAT on"
    } else if variable(b"NUMAPOOL_STAT=").is_some() {
        ", though it has loaded libnumapool.so; start it without NUMAPOOL_STAT"
    } else {
        " yet, though it has loaded libnumapool.so: it has allocated nothing through `malloc`, or \
         NUMAPOOL_SYSCALLS or a sandbox has refused it shared memory"
    }
}

/// Reads a System V segment, whose id `maps` gives as the inode. Needs no right to trace `pid`.
fn read_attached(id: u64, pid: u32, bytes: &mut [u8]) -> io::Result<()> {
    let (id, mut first_row) = (id.try_into().map_err(io::Error::other)?, [0; ROW]);
    shared_memory::read(id, pid, BYTES, &mut first_row)?;
    // Reading a page that is not in use would make the kernel allocate it.
    bytes.fill(0);
    Ok(shared_memory::read(id, pid, BYTES, &mut bytes[..segment::used_bytes(&first_row)])?)
}

fn read_through_proc(pid: u32, address: u64, inode: u64, bytes: &mut [u8]) -> io::Result<()> {
    // The log's writer has a table of descriptors of its own, so any thread may lack the file.
    if let Some(file) = procfs::live_threads(pid).find_map(|it| open_segment(&it, inode)) {
        return file.read_exact_at(bytes, 0);
    }
    let thread = procfs::live_threads(pid).next().ok_or(io::ErrorKind::NotFound)?;
    File::open(thread.join("mem"))?.read_exact_at(bytes, address)
}

fn is_segment(path: &[u8]) -> bool {
    let key = path.strip_prefix(b"/SYSV").and_then(|rest| str::from_utf8(rest.get(..8)?).ok());
    let key = key.and_then(|digits| i32::from_str_radix(digits, 16).ok());
    let name = path.strip_prefix(b"/memfd:").and_then(|rest| rest.strip_suffix(b" (deleted)"));
    key.is_some_and(|key| shared_memory::KEYS.contains(&key)) || name == Some(NAME.to_bytes())
}

/// The address and inode in a line of `maps`, if it is a segment's.
fn segment_in(line: &[u8]) -> Option<(u64, u64)> {
    let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let mut fields = str::from_utf8(fields).ok().filter(|_| is_segment(path))?.split([' ', '-']);
    let address = u64::from_str_radix(fields.next()?, 16).ok()?;
    Some((address, fields.rfind(|field| !field.is_empty())?.parse().ok()?))
}

/// Version 0.1.0 keeps its memory file open, which Yama lets a sibling open too.
fn open_segment(thread: &Path, inode: u64) -> Option<File> {
    fs::read_dir(thread.join("fd")).ok()?.flatten().find_map(|entry| {
        fs::read_link(entry.path()).ok().filter(|path| is_segment(path.as_os_str().as_bytes()))?;
        // The number may have come to stand for a pipe or a terminal since.
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = OpenOptions::new().read(true).custom_flags(flags).open(entry.path()).ok()?;
        file.metadata().is_ok_and(|it| it.is_file() && it.ino() == inode).then_some(file)
    })
}
