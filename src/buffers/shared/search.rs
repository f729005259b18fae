//! Finds a key's memory files among the open files of this user's processes.
//!
//! Opening `/proc/PID/fd/N` needs no help from that process, and none of the right to trace that
//! Yama and Docker withhold. Only a file that this user made is accepted, from a process in the same
//! user and PID namespaces: root on a host must not take a copy from a container's root.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::label::{CopyLabel, Key, Label};
use crate::sub_allocator::memory_file;
use crate::types::{NodeId, NodeSet};

pub(super) struct Search<'a> {
    pub(super) key: &'a Key,
    /// The length of a copy's file.
    pub(super) len: usize,
    /// The caller's ids, as `/proc` has them.
    process: u32,
    pub(super) thread: u32,
    user: u32,
    namespaces: [Option<PathBuf>; 2],
}

/// Finished copies of one lineage, at most one for each node.
#[derive(Default)]
pub(super) struct Copies(pub(super) Vec<(CopyLabel, File)>);

/// A thread that fills, or wishes to.
pub(super) struct Rival {
    pub(super) thread: u32,
    /// Its directory in `/proc`.
    pub(super) task: PathBuf,
    /// The link to its token.
    pub(super) link: PathBuf,
    pub(super) inode: u64,
}

impl Copies {
    pub(super) fn has(&self, node: NodeId) -> bool {
        self.0.iter().any(|(label, _)| label.node == node)
    }

    pub(super) fn cover(&self, nodes: &NodeSet) -> bool {
        nodes.iter().all(|node| self.has(node))
    }

    pub(super) fn lineage(&self) -> Option<u64> {
        self.0.first().map(|(label, _)| label.lineage)
    }

    fn lack(&self, label: CopyLabel) -> bool {
        !self.has(label.node) && self.lineage().is_none_or(|it| it == label.lineage)
    }
}

fn namespaces_of(process: &Path) -> [Option<PathBuf>; 2] {
    ["ns/user", "ns/pid"].map(|name| fs::read_link(process.join(name)).ok())
}

/// Processes end and files close at any moment, so only a shortage of our own is an error.
fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            Err(error)
        }
        outcome => Ok(outcome.ok()),
    }
}

impl<'a> Search<'a> {
    pub(super) fn new(key: &'a Key, len: usize) -> io::Result<Self> {
        let own = fs::read_link("/proc/thread-self")?;
        let ids = own.to_str().and_then(|ids| ids.split_once("/task/"));
        let ids = ids.and_then(|(process, thread)| process.parse().ok().zip(thread.parse().ok()));
        let (process, thread) = ids.ok_or(io::ErrorKind::InvalidData)?;
        let own = Path::new("/proc/thread-self");
        let (user, namespaces) = (fs::metadata(own)?.uid(), namespaces_of(own));
        Ok(Self { key, len, process, thread, user, namespaces })
    }

    /// Adds to `copies` until they cover `wanted`. If they never do, the rivals are all there are.
    pub(super) fn run(&self, wanted: &NodeSet, copies: &mut Copies) -> io::Result<Vec<Rival>> {
        let id = |entry: fs::DirEntry| entry.file_name().to_str()?.parse::<u32>().ok();
        let mut processes: Vec<_> = fs::read_dir("/proc")?.flatten().filter_map(id).collect();
        // The workers of one server start together, so the search usually ends at a neighbour.
        processes.sort_unstable_by_key(|id| id.abs_diff(self.process));
        let mut rivals = Vec::new();
        for id in processes {
            if copies.cover(wanted) {
                break;
            }
            self.look_in(Path::new(&format!("/proc/{id}")), copies, &mut rivals)?;
        }
        Ok(rivals)
    }

    fn look_in(
        &self,
        process: &Path,
        copies: &mut Copies,
        rivals: &mut Vec<Rival>,
    ) -> io::Result<()> {
        if !fs::metadata(process).is_ok_and(|it| it.uid() == self.user) {
            return Ok(());
        }
        let links = if_there(fs::read_dir(process.join("fd")))?;
        for link in links.into_iter().flatten().map_while(Result::ok).map(|it| it.path()) {
            let Some(label) = self.label_of(&link) else { continue };
            if namespaces_of(process) != self.namespaces {
                break;
            }
            match label {
                Label::Copy(label) if copies.lack(label) => {
                    copies.0.extend(self.open_finished(&link, label)?.map(|file| (label, file)));
                }
                Label::Copy(_) => {}
                Label::Filling { thread } => {
                    // A forked child has its parent's token, but not the thread.
                    let task = process.join(format!("task/{thread}"));
                    if let Some(token) = self.own_file(&link, label).filter(|_| task.exists()) {
                        rivals.push(Rival { thread, task, link, inode: token.ino() });
                    }
                }
            }
        }
        Ok(())
    }

    fn label_of(&self, link: &Path) -> Option<Label> {
        self.key.label_in(fs::read_link(link).ok()?.to_str()?)
    }

    /// The file behind `link`, if this user made it and it still has that label.
    fn own_file(&self, link: &Path, label: Label) -> Option<fs::Metadata> {
        let file = fs::metadata(link).ok().filter(|it| it.is_file() && it.uid() == self.user)?;
        (self.label_of(link) == Some(label)).then_some(file)
    }

    /// The number may have come to stand for another file since, even a pipe or a terminal. So this
    /// takes hold of it without opening it, and looks again.
    fn open_finished(&self, link: &Path, label: CopyLabel) -> io::Result<Option<File>> {
        let held = if_there(File::options().read(true).custom_flags(libc::O_PATH).open(link))?;
        let is_the_copy =
            |held: &File| self.own_file(&memory_file::link_to(held), Label::Copy(label)).is_some();
        let Some(held) = held.filter(is_the_copy) else { return Ok(None) };
        let file = if_there(File::open(memory_file::link_to(&held)))?;
        Ok(file.filter(|file| memory_file::sealed_len(file) == Some(self.len)))
    }
}
