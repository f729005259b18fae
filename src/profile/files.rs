//! Finds the files that hold a program's or a library's symbols.
//!
//! A path may have come to name another file, or mean another one in the process's container. So a
//! file is used only if it has the build id that the process had in memory.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use object::read::elf::ElfFile64;
use object::{Endianness, Object as _, ReadCache};

use crate::observe::procfs;
use crate::trace::samples::Object;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

pub(super) type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

/// Read on demand, and not mapped: a mapped file that is cut short would kill this process.
pub(super) struct ElfFile(ReadCache<File>);

impl ElfFile {
    pub(super) fn parse(&self) -> Option<Elf<'_>> {
        Elf::parse(&self.0).ok()
    }

    fn open(path: &Path, build_id: &[u8]) -> Option<Self> {
        // Opening a pipe would wait for ever.
        path.is_file().then_some(())?;
        let file = Self(ReadCache::new(File::open(path).ok()?));
        let is_same = file.parse()?.build_id().ok()?.unwrap_or_default() == build_id;
        is_same.then_some(file)
    }
}

#[derive(Default)]
pub(super) struct Found {
    pub(super) binary: Option<ElfFile>,
    /// Its separate debug information.
    pub(super) debug: Option<ElfFile>,
    /// What `dwz` has moved out of that, to share it between files.
    pub(super) supplement: Option<ElfFile>,
}

pub(super) struct Files {
    /// The process's root directory if it still runs, and then ours.
    roots: Vec<PathBuf>,
    running: Option<u32>,
    started: SystemTime,
}

impl Files {
    /// `started` is when sampling was first turned on.
    pub(super) fn new(running: Option<u32>, started: SystemTime) -> Self {
        let thread = running.and_then(|pid| procfs::live_threads(pid).next());
        let roots = thread.map(|it| it.join("root")).into_iter().chain(["/".into()]).collect();
        Self { roots, running, started }
    }

    pub(super) fn of(&self, object: &Object) -> Found {
        if object.build_id.is_empty() {
            let path = self.in_roots(&object.path).next().filter(|path| self.is_unchanged(path));
            return Found {
                binary: path.and_then(|it| ElfFile::open(&it, &[])),
                ..Found::default()
            };
        }
        let mut copies = self.in_roots(&object.path).chain(self.still_mapped(object));
        let binary = copies.find_map(|path| ElfFile::open(&path, &object.build_id));
        let directory = object.path.parent().unwrap_or(Path::new("/"));
        let link = || Some(path_of(binary.as_ref()?.parse()?.gnu_debuglink().ok()??.0));
        let debug = self.debug_file(&object.build_id, directory, link());
        let supplement = debug.as_ref().or(binary.as_ref()).and_then(|file| {
            let (link, build_id) = file.parse()?.gnu_debugaltlink().ok()??;
            self.debug_file(build_id, directory, Some(path_of(link)))
        });
        Found { binary, debug, supplement }
    }

    /// Looks where gdb does.
    fn debug_file(&self, id: &[u8], directory: &Path, link: Option<PathBuf>) -> Option<ElfFile> {
        let (first, rest) = id.split_at_checked(1)?;
        let by_id = format!("{DEBUG_DIRECTORY}/.build-id/{}/{}.debug", hex(first), hex(rest));
        let directories = [
            directory.into(),
            directory.join(".debug"),
            under(DEBUG_DIRECTORY.as_ref(), directory),
        ];
        let by_link = link.iter().flat_map(|link| directories.iter().map(move |it| it.join(link)));
        let mut paths = std::iter::once(PathBuf::from(by_id)).chain(by_link);
        paths.find_map(|path| self.in_roots(&path).find_map(|path| ElfFile::open(&path, id)))
    }

    fn in_roots(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        self.roots.iter().map(move |root| under(root, path))
    }

    /// Ways to a file that has been deleted or replaced. `map_files` opens only for root.
    fn still_mapped(&self, object: &Object) -> impl Iterator<Item = PathBuf> {
        let holds_start = |link: &PathBuf| {
            let range = link.file_name().and_then(|name| name.to_str()?.split_once('-'));
            let range =
                range.map(|(start, end)| [start, end].map(|it| u64::from_str_radix(it, 16)));
            matches!(range, Some([Ok(start), Ok(end)]) if (start..end).contains(&object.start))
        };
        self.running.into_iter().flat_map(move |pid| {
            let links = fs::read_dir(format!("/proc/{pid}/map_files")).into_iter().flatten();
            let links = links.flatten().map(|link| link.path()).filter(holds_start);
            procfs::live_threads(pid).take(1).map(|thread| thread.join("exe")).chain(links)
        })
    }

    /// The only evidence there is for a file without a build id.
    fn is_unchanged(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| {
            let changed = Duration::new(file.ctime() as u64, file.ctime_nsec() as u32);
            SystemTime::UNIX_EPOCH.checked_add(changed).is_some_and(|it| it <= self.started)
        })
    }
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
