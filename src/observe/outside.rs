//! Reads another process's segments of counters. The process takes no part in it.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::accounts::Accounts;
use super::procfs;
use crate::os::shared_memory;
use crate::stats::Counters;
use crate::stats::segment::{self, ACCOUNTS_MAGIC, BYTES, MAGIC, NAME, ROW};
use crate::types::{Error, ErrorKind};

/// A copy of what a process shares.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) rows: Vec<Counters>,
    pub(super) accounts: Accounts,
}

/// A segment as `maps` lists it.
#[derive(Clone, Copy)]
struct Mapped {
    address: u64,
    len: usize,
    inode: u64,
}

/// A process has two sets of segments if it links numapool and has it preloaded too.
pub(super) fn read(pid: u32) -> Result<Shared, Error> {
    let maps = read_about_memory(pid, "maps")?;
    let pieces: Vec<_> = maps.split(|&byte| byte == b'\n').filter_map(segment_in).collect();
    let whole =
        |pieces: &[Mapped]| Mapped { len: pieces.iter().map(|it| it.len).sum(), ..pieces[0] };
    let segments: Vec<_> = pieces.chunk_by(|a, b| a.inode == b.inode).map(whole).collect();
    if segments.is_empty() {
        let message = format!("process {pid} shares no figures{}", why_none(pid, &maps));
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    let mut shared = Shared::default();
    for segment in segments {
        let bytes = read_segment(pid, segment)?;
        if bytes.starts_with(&MAGIC) {
            let all = bytes.as_chunks::<ROW>().0[1..].iter().map(segment::counters_in);
            shared.rows.extend(all.filter(|row| row.identity().is_some()));
        } else if bytes.starts_with(&ACCOUNTS_MAGIC) {
            segment::accounts_in(&bytes).for_each(|account| shared.accounts.add(account));
        } else if !bytes[..MAGIC.len()].contains(&0) {
            // With zeros there, the process would only be in the middle of making it.
            let message =
                format!("process {pid} has another version of numapool; read it with that");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(shared)
}

/// The part in use, and at least the first row.
fn read_segment(pid: u32, segment: Mapped) -> Result<Vec<u8>, Error> {
    read_attached(pid, segment).or_else(|_| read_through_proc(pid, segment)).or_else(|error| {
        // Says so if the process has ended meanwhile.
        read_about_memory(pid, "maps")?;
        let message = format!(
            "process {pid} has its figures where only root or its parent can read them, as in \
             another IPC namespace: {error}"
        );
        Err(Error::new(ErrorKind::System, message))
    })
}

/// `fill` copies from the start of a segment. Reading a page that is not in use would make the kernel
/// allocate it, so beyond `least` bytes this goes by what the first row says.
fn read_used(
    len: usize,
    least: usize,
    fill: impl Fn(&mut [u8]) -> io::Result<()>,
) -> io::Result<Vec<u8>> {
    let mut first_row = [0; ROW];
    fill(&mut first_row)?;
    let mut bytes = vec![0; segment::used_bytes_of(&first_row, len).max(least.min(len))];
    fill(&mut bytes).map(|()| bytes)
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
fn read_attached(pid: u32, Mapped { len, inode, .. }: Mapped) -> io::Result<Vec<u8>> {
    let id = inode.try_into().map_err(io::Error::other)?;
    read_used(len, ROW, |bytes| Ok(shared_memory::read(id, pid, len, bytes)?))
}

/// All of the pools' segment, since version 0.1.0 does not say how much is in use.
fn read_through_proc(pid: u32, Mapped { address, len, inode }: Mapped) -> io::Result<Vec<u8>> {
    // The log's writer has a table of descriptors of its own, so any thread may lack the file.
    let (file, start) = match procfs::live_threads(pid).find_map(|it| open_segment(&it, inode)) {
        Some(file) => (file, 0),
        None => {
            let thread = procfs::live_threads(pid).next().ok_or(io::ErrorKind::NotFound)?;
            (File::open(thread.join("mem"))?, address)
        }
    };
    read_used(len, if len == BYTES { len } else { ROW }, |bytes| file.read_exact_at(bytes, start))
}

fn is_segment(path: &[u8]) -> bool {
    let key = path.strip_prefix(b"/SYSV").and_then(|rest| str::from_utf8(rest.get(..8)?).ok());
    let key = key.and_then(|digits| i32::from_str_radix(digits, 16).ok());
    let name = path.strip_prefix(b"/memfd:").and_then(|rest| rest.strip_suffix(b" (deleted)"));
    key.is_some_and(|key| shared_memory::KEYS.contains(&key)) || name == Some(NAME.to_bytes())
}

/// `None` for a line of `maps` that is no segment's.
fn segment_in(line: &[u8]) -> Option<Mapped> {
    let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let mut fields = str::from_utf8(fields).ok().filter(|_| is_segment(path))?.split([' ', '-']);
    let mut address = || u64::from_str_radix(fields.next()?, 16).ok();
    let (address, end) = (address()?, address()?);
    let inode = fields.rfind(|field| !field.is_empty())?.parse().ok()?;
    Some(Mapped { address, len: (end - address) as usize, inode })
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
