//! Leaves the samples in a file, at a refusal, at exit or when asked. It allocates nothing, since memory has
//! just run out, and holds no lock, so other threads go on.

use std::fmt::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::layout::{
    Block, Header, Node, OCCASION_EXIT, OCCASION_REFUSAL, Object, Record, Site, Store,
};
use crate::os::text::StackText;
use crate::os::{self, Descriptor, Errno, LeafLock, process, sys};
use crate::trace::file;

/// Leaves room for process ids.
pub(super) const LONGEST_PATH: usize = 960;

/// The wish for a dump on one occasion.
pub(crate) struct Dump {
    occasion: u64,
    /// Absolute, or empty for no dump.
    path: LeafLock<StackText>,
    /// Twice the id of the last process that began this dump, plus one once it ended; so a forked
    /// child makes its own. Relaxed: it orders nothing in memory.
    progress: AtomicU64,
}

pub(crate) static ON_REFUSAL: Dump = Dump::new(OCCASION_REFUSAL);
pub(crate) static AT_EXIT: Dump = Dump::new(OCCASION_EXIT);

/// Made absolute now, since the program may change its directory. Mistakes are reported now too,
/// while somebody can still mend them.
fn checked(path: &[u8]) -> Result<StackText, Errno> {
    if path.is_empty() || path.contains(&0) {
        return Err(Errno::EINVAL);
    }
    let mut absolute = StackText::new();
    if !path.starts_with(b"/") {
        absolute.fill(sys::current_directory)?;
        absolute.push(b"/")?;
    }
    absolute.push(path)?;
    if absolute.as_bytes().len() > LONGEST_PATH {
        return Err(Errno::ENAMETOOLONG);
    }
    let mut own = absolute.clone();
    put_in_process_id(&mut own)?;
    if os::require_directory(own.as_c_str()).is_ok() {
        return Err(Errno::EISDIR);
    }
    own.truncate(own.as_bytes().iter().rposition(|&byte| byte == b'/').unwrap_or(0) + 1);
    os::require_directory(own.as_c_str()).map(|()| absolute)
}

#[inline(never)]
fn put_in_process_id(path: &mut StackText) -> Result<(), Errno> {
    let pattern = path.clone();
    let mut rest = pattern.as_bytes();
    path.truncate(0);
    while let Some(at) = rest.windows(2).position(|pair| pair == b"%p") {
        path.push(&rest[..at])?;
        write!(path, "{}", process::id()).or(Err(Errno::ENAMETOOLONG))?;
        rest = &rest[at + 2..];
    }
    path.push(rest)
}

impl Dump {
    const fn new(occasion: u64) -> Self {
        Self { occasion, path: LeafLock::new(StackText::new()), progress: AtomicU64::new(0) }
    }

    pub(super) fn set_path(&self, path: Option<&[u8]>) -> Result<(), Errno> {
        let path = path.map_or(Ok(StackText::new()), checked)?;
        *self.path.lock() = path;
        self.progress.store(0, Relaxed);
        Ok(())
    }

    /// Writes the dump, if one is wished for and this process has not written it yet.
    pub(super) fn write_once(&self, store: &Store) {
        if self.path.lock().as_bytes().is_empty() {
            return;
        }
        let begun = u64::from(process::id()) * 2;
        let is_others = |progress: u64| (progress & !1 != begun).then_some(begun);
        if self.progress.try_update(Relaxed, Relaxed, is_others).is_ok() {
            self.write(store);
            let _ = self.progress.compare_exchange(begun, begun + 1, Relaxed, Relaxed);
        }
        // A refused thread may well abort the process, so it gives the writer two seconds.
        for _ in (0..200).take_while(|_| self.progress.load(Relaxed) == begun) {
            process::nap(Duration::from_millis(10));
        }
    }

    #[inline(never)]
    fn write(&self, store: &Store) {
        let mut path = self.path.lock().clone();
        if let Err(errno) = write_file(store, self.occasion, &mut path) {
            let path = path.as_bytes().escape_ascii();
            process::warn(format_args!("cannot leave a profile at {path}: {}", errno.desc()));
        }
    }
}

/// `None` if sampling has never been on.
#[cfg(numapool_c)]
pub(crate) fn dump_now(path: &[u8]) -> Option<Result<(), Errno>> {
    const OCCASION_ASKED: u64 = 0;
    let store = super::STORE.get()?;
    Some(checked(path).and_then(|mut path| write_file(store, OCCASION_ASKED, &mut path)))
}

/// Leaves the file's real name in `path`.
fn write_file(store: &Store, occasion: u64, path: &mut StackText) -> Result<(), Errno> {
    put_in_process_id(path)?;
    let file = file::create_beside_others(path, file::Existing::Nothing, |_| {})?;
    process::without_signals(|| write_image(store, occasion, &file))
}

pub(super) fn write_image(store: &Store, occasion: u64, file: &Descriptor) -> Result<(), Errno> {
    let image = &store.image;
    // A copy, so that the counts stay those of the tables that follow. Acquire is for `Count`.
    let live = Header::words_of(std::slice::from_ref(&image.header));
    let words: [_; Header::WORDS] = std::array::from_fn(|at| live[at].load(Acquire).into());
    let header = &Header::all_in(&words)[0];
    header.pid.set(process::id().into());
    header.occasion.set(occasion);
    header.taken.set(process::calendar_nanos());
    let mut offset = 0;
    for part in [
        &words[..],
        Node::words_of(&image.nodes[..header.nodes.get()]),
        Object::words_of(&image.objects[..header.objects.get()]),
        Site::words_of(&image.sites[..header.sites.get()]),
        Block::words_of(&image.blocks[..header.blocks.get()]),
    ] {
        file.write_words(part, offset)?;
        offset += size_of_val(part) as u64;
    }
    Ok(())
}
