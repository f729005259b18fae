//! Reads a profile from this process, from another, or from a dump.
//!
//! Another process's store is read through `/proc/PID/mem`, which needs no help from that process,
//! and which the kernel opens only for someone who may read its memory.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use super::decode::{Tables, bytes_of};
use super::layout::{
    Block, Count, Header, Image, MAGIC, MOST_BLOCKS, MOST_OBJECTS, MOST_SITES, Node, Object,
    Record, Site, Store, VERSION,
};
use super::{RawProfile, SIGNPOST, STORE};
use crate::os::MAX_NODES;
use crate::types::{Error, ErrorKind};

/// A Rust program under the preload has two copies of the library, and plugins may bring more.
const MOST_STORES: usize = 8;

fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

/// Takes no more memory than the source really has bytes, whatever its header claims.
fn read_records<T: Record>(source: &mut impl Read, count: usize) -> io::Result<Vec<AtomicU64>> {
    let (mut bytes, wanted) = (Vec::new(), count * size_of::<T>());
    if source.take(wanted as u64).read_to_end(&mut bytes)? < wanted {
        return Err(invalid("it is cut short, as by a full disk or a process that was killed"));
    }
    Ok(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word).into()).collect())
}

/// `go_to` is told where in an [`Image`] each table is, before it is read.
fn read_image<S: Read>(
    source: &mut S,
    pid: Option<u32>,
    go_to: impl Fn(&mut S, usize) -> io::Result<()>,
) -> io::Result<RawProfile> {
    go_to(source, 0)?;
    let header = read_records::<Header>(source, 1)?;
    let header = &Header::all_in(&header)[0];
    if !bytes_of(&header.magic).eq(MAGIC) {
        return Err(invalid("it does not hold numapool's samples"));
    }
    let version = header.version.get();
    if version != VERSION {
        return Err(invalid(format!(
            "it has version {version} of the format, and this numapool reads {VERSION}; use the \
             numapool that came with the program's library"
        )));
    }
    let start = |source: &mut S, offset, count: &Count, most| match count.get() {
        count if count > most => Err(invalid("it is damaged: a table is longer than any can be")),
        count => go_to(source, offset).map(|()| count),
    };
    let count = start(source, offset_of!(Image, nodes), &header.nodes, MAX_NODES + 1)?;
    let nodes = read_records::<Node>(source, count)?;
    let count = start(source, offset_of!(Image, objects), &header.objects, MOST_OBJECTS)?;
    let objects = read_records::<Object>(source, count)?;
    let count = start(source, offset_of!(Image, sites), &header.sites, MOST_SITES)?;
    let sites = read_records::<Site>(source, count)?;
    let count = start(source, offset_of!(Image, blocks), &header.blocks, MOST_BLOCKS)?;
    let blocks = read_records::<Block>(source, count)?;
    let tables = Tables {
        header,
        nodes: Node::all_in(&nodes),
        objects: Object::all_in(&objects),
        sites: Site::all_in(&sites),
        blocks: Block::all_in(&blocks),
    };
    Ok(tables.decode(pid))
}

/// A thread's folder in `/proc`, and its maps. The first thread's are empty once it has ended,
/// though the others run on.
fn live_thread(pid: u32) -> io::Result<(PathBuf, Vec<u8>)> {
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let folder = thread?.path();
        match fs::read(folder.join("maps")) {
            Ok(maps) if !maps.is_empty() => return Ok((folder, maps)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            _ => {}
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

/// The addresses that the signposts in a process's maps give.
fn posted_addresses(maps: &[u8]) -> Vec<u64> {
    let (maps, start) = (String::from_utf8_lossy(maps), format!(" /memfd:{SIGNPOST}"));
    let digits = maps.lines().filter_map(|line| line.split_once(&start)?.1.split(' ').next());
    digits.filter_map(|digits| u64::from_str_radix(digits, 16).ok()).take(MOST_STORES).collect()
}

fn read_store(thread: &Path, pid: u32, address: u64) -> io::Result<RawProfile> {
    read_image(&mut File::open(thread.join("mem"))?, Some(pid), |memory, offset| {
        memory.seek(SeekFrom::Start(address.saturating_add(offset as u64))).map(drop)
    })
}

impl Store {
    pub(super) fn profile(&self) -> RawProfile {
        let Image { header, nodes, objects, sites, blocks } = &self.image;
        let tables = Tables {
            header,
            nodes: &nodes[..header.nodes.get()],
            objects: &objects[..header.objects.get()],
            sites: &sites[..header.sites.get()],
            blocks: &blocks[..header.blocks.get()],
        };
        tables.decode(Some(std::process::id()))
    }
}

impl RawProfile {
    /// `None` if sampling has never been on.
    pub(crate) fn of_this_process() -> Option<Self> {
        STORE.get().map(Store::profile)
    }

    /// `None` if sampling has never been on there.
    pub(crate) fn of_process(pid: u32) -> Result<Option<Self>, Error> {
        let read = || {
            let (thread, maps) = live_thread(pid)?;
            let mut all: Option<Self> = None;
            for address in posted_addresses(&maps) {
                let one = read_store(&thread, pid, address)?;
                match &mut all {
                    Some(all) => all.absorb(one),
                    None => all = Some(one),
                }
            }
            Ok(all)
        };
        read().map_err(|error: io::Error| {
            let reason = match error.kind() {
                io::ErrorKind::NotFound => "there is no such process, or it has ended".into(),
                io::ErrorKind::PermissionDenied => "that takes the right to read its memory, as \
                    for a debugger; try as root, or with CAP_SYS_PTRACE"
                    .into(),
                _ => error.to_string(),
            };
            Error::new(ErrorKind::System, format!("cannot read process {pid}'s samples: {reason}"))
        })
    }

    pub(crate) fn from_dump(mut dump: impl Read) -> Result<Self, Error> {
        read_image(&mut dump, None, |_, _| Ok(()))
            .map_err(|error| Error::new(ErrorKind::File, format!("cannot read the dump: {error}")))
    }
}
