//! Files that a subcommand writes. An old file stays whole until the new one is complete.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{self, Path, PathBuf};

use crate::failure::Failure;

/// Linux follows no more.
const MOST_LINKS: usize = 40;

pub struct OutputFile {
    /// As the user typed it.
    path: PathBuf,
    /// Held open, so that a named pipe's reader does not see its end too soon.
    existing: Option<File>,
    /// Where the path's links lead. `None` for what can only be written in place: a pipe, a device,
    /// an open descriptor such as `/dev/stdout`, or a file with several names.
    target: Option<PathBuf>,
    new_mode: u32,
}

impl OutputFile {
    /// Finds a bad path before the work and not after it, and leaves the path as it was.
    pub fn open(path: &Path, new_mode: u32) -> Result<Self, Failure> {
        let open = || {
            if path == "-" {
                return Err(io::Error::other("name a file, or /dev/stdout"));
            }
            let existing = match OpenOptions::new().write(true).open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                outcome => Some(outcome?),
            };
            let old = existing.as_ref().map(File::metadata).transpose()?;
            let is_replaceable = old.is_none_or(|old| old.is_file() && old.nlink() == 1);
            let target = if is_replaceable { follow_links(path)? } else { None };
            if existing.is_none() {
                let target = target.as_ref().ok_or(ErrorKind::NotFound)?;
                File::create_new(target).and_then(|_| fs::remove_file(target))?;
            }
            Ok(Self { path: path.to_owned(), existing, target, new_mode })
        };
        open().map_err(Failure::cannot("write", path))
    }

    /// Whether saving would overwrite this file.
    pub fn overwrites(&self, other: &Metadata) -> bool {
        let own = self.existing.as_ref().and_then(|file| file.metadata().ok());
        own.is_some_and(|own| (own.dev(), own.ino()) == (other.dev(), other.ino()))
    }

    pub fn has_same_target(&self, other: &Self) -> bool {
        self.target.is_some() && self.target == other.target
    }

    /// A nameless file in which to gather contents that may not fit in memory.
    pub fn draft(&self) -> Result<File, Failure> {
        let beside = self.target.as_deref().and_then(|it| tempfile::tempfile_in(it.parent()?).ok());
        beside.map_or_else(tempfile::tempfile, Ok).map_err(self.cannot_write())
    }

    pub fn save(&self, mut contents: impl Read + Seek) -> Result<(), Failure> {
        let replaced = self.target.as_ref().map(|target| self.replace(target, &mut contents));
        // The user may write the file but not its directory, or a container has mounted it.
        let is_fixed = |error: &io::Error| {
            use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
            matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
        };
        match (replaced, &self.existing) {
            (Some(Err(error)), Some(file)) if is_fixed(&error) => self.overwrite(file, contents),
            (None, Some(file)) => self.overwrite(file, contents),
            (outcome, _) => outcome.expect("`open` found a file or a target"),
        }
        .map_err(self.cannot_write())
    }

    pub fn cannot_write(&self) -> impl Fn(io::Error) -> Failure {
        Failure::cannot("write", &self.path)
    }

    fn replace(&self, target: &Path, contents: &mut (impl Read + Seek)) -> io::Result<()> {
        let mut new = tempfile::Builder::new()
            .permissions(Permissions::from_mode(self.new_mode))
            .tempfile_in(target.parent().unwrap_or(target))?;
        if let Some(old) = self.existing.as_ref().map(File::metadata).transpose()? {
            fchown(&new, Some(old.uid()), Some(old.gid()))?;
            new.as_file().set_permissions(old.permissions())?;
        }
        contents.rewind()?;
        io::copy(contents, new.as_file_mut())?;
        new.as_file().sync_all()?;
        new.persist(target).map(drop).map_err(Into::into)
    }

    fn overwrite(&self, file: &File, mut contents: impl Read + Seek) -> io::Result<()> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let mut file = file;
        if self.overwrites(&stdout.metadata()?) {
            // Shares its position with what is printed next, and respects the shell's `>>`.
            file = &stdout;
        } else if file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        contents.rewind()?;
        io::copy(&mut contents, &mut file).map(drop)
    }
}

/// The name that `path` ends at, which need not exist. `None` if it stands for a descriptor.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(ErrorKind::IsADirectory.into());
    }
    let mut path = path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (directory, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::NotFound)?;
        let directory = directory.canonicalize()?;
        if directory.starts_with("/proc") {
            break;
        }
        let Ok(link) = fs::read_link(&path) else { return Ok(Some(directory.join(name))) };
        path = directory.join(link);
    }
    Ok(None)
}
