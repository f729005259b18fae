//! Reads a whole file of fixed-size elements into memory that is placed beforehand.

use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crate::types::{Error, ErrorKind};

const USE_A_SLICE: &str = "read it yourself and replicate the slice";
/// Twice the longest tick of the kernel's clock.
const FINE_TICK: Duration = Duration::from_millis(20);
/// FAT's, for the file systems that keep no fraction of a second.
const COARSEST_TICK: Duration = Duration::from_secs(2);

pub(super) struct Source<'a> {
    path: &'a Path,
    file: File,
    /// As it was when opened.
    metadata: Metadata,
}

fn failure(path: &Path, reason: impl Display) -> Error {
    let path = Error::quote(&path.to_string_lossy());
    Error::new(ErrorKind::File, format!("cannot replicate {path}: {reason}"))
}

impl<'a> Source<'a> {
    pub(super) fn open(path: &'a Path) -> Result<Self, Error> {
        let unreadable = |error| failure(path, format_args!("{error}; name a readable file"));
        // Or opening a pipe would wait for a writer.
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options().read(true).custom_flags(flags).open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if metadata.is_dir() {
            return Err(failure(path, "it is a directory; name a file"));
        }
        if !metadata.is_file() {
            let reason = "it is a pipe or a device, whose size is not known beforehand";
            return Err(failure(path, format_args!("{reason}; {USE_A_SLICE}")));
        }
        Ok(Self { path, file, metadata })
    }

    /// The number of elements of this size.
    pub(super) fn len(&self, element: usize) -> Result<usize, Error> {
        let bytes = self.metadata.len() as usize;
        if bytes.is_multiple_of(element) {
            return Ok(bytes.checked_div(element).unwrap_or(0));
        }
        let reason = format_args!(
            "its {bytes} bytes are not a whole number of {element}-byte elements; check the \
             element type, and that the file is complete and has no header"
        );
        Err(failure(self.path, reason))
    }

    /// Differs for another file, and for this one once it has changed.
    pub(super) fn version(&self) -> String {
        let it = &self.metadata;
        format!(
            "{}:{}:{}:{}.{:09}:{}.{:09}",
            it.dev(),
            it.ino(),
            it.len(),
            it.mtime(),
            it.mtime_nsec(),
            it.ctime(),
            it.ctime_nsec()
        )
    }

    /// Sees to it that any change from now on gives the file another [`version`](Self::version).
    pub(super) fn settle(&self, go_on: impl Fn() -> Result<(), Error>) -> Result<(), Error> {
        // A write through a mapping sets the times only if it finds the page clean.
        let _ = self.file.sync_data();
        // A second change within one tick of the file system's clock gets the same times.
        let (seconds, nanos) = (self.metadata.ctime(), self.metadata.ctime_nsec());
        let tick = if nanos == 0 { COARSEST_TICK } else { FINE_TICK };
        let changed = Duration::new(seconds.max(0) as u64, nanos as u32);
        let age = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(changed);
        let started = Instant::now();
        while started.elapsed() < tick.saturating_sub(age) {
            go_on()?;
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Also sees a change whose time of modification was set back.
    pub(super) fn require_same_version(&self) -> Result<(), Error> {
        let stamp = |it: &Metadata| (it.ctime(), it.ctime_nsec());
        let is_same = self.file.metadata().is_ok_and(|now| stamp(&now) == stamp(&self.metadata));
        is_same.then_some(()).ok_or_else(|| self.changed())
    }

    fn changed(&self) -> Error {
        let reason = "it changed while it was read, or misstates its size";
        failure(
            self.path,
            format_args!("{reason}; try again once it is complete, or {USE_A_SLICE}"),
        )
    }

    /// Fills `target`, which has the file's size.
    pub(super) fn read_into(self, target: &mut [u8]) -> Result<(), Error> {
        self.read_in_pieces(target, usize::MAX, || Ok(()))
    }

    /// As [`read_into`](Self::read_into), and asks `go_on` before each piece.
    pub(super) fn read_in_pieces(
        &self,
        target: &mut [u8],
        piece: usize,
        go_on: impl Fn() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (path, changed) = (self.path, || self.changed());
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => changed(),
            _ => failure(path, error),
        };
        for piece in target.chunks_mut(piece) {
            go_on()?;
            (&self.file).read_exact(piece).map_err(unreadable)?;
        }
        let is_at_end = (&self.file).read(&mut [0]).map_err(unreadable)? == 0;
        let now = self.file.metadata().map_err(unreadable)?;
        let stamp = |it: &Metadata| (it.len(), it.modified().ok());
        (is_at_end && stamp(&now) == stamp(&self.metadata)).then_some(()).ok_or_else(changed)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_change_is_seen_though_its_time_is_set_back() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let source = Source::open(file.path()).unwrap();
        source.settle(|| Ok(())).and_then(|()| source.require_same_version()).unwrap();
        file.as_file().write_at(b"new", 0).unwrap();
        file.as_file().set_modified(source.metadata.modified().unwrap()).unwrap();
        assert!(source.require_same_version().is_err());
    }

    #[test]
    fn a_file_that_changes_after_it_is_opened_is_refused() {
        let changes: [fn(&File) -> io::Result<()>; 3] = [
            |file| file.set_len(4),
            |file| file.set_len(12),
            |file| file.set_modified(std::time::UNIX_EPOCH),
        ];
        for change in changes {
            let file = tempfile::NamedTempFile::new().unwrap();
            file.as_file().set_len(8).unwrap();
            let source = Source::open(file.path()).unwrap();
            change(file.as_file()).unwrap();
            let error = source.read_into(&mut [0; 8]).unwrap_err();
            assert!(error.to_string().contains("changed while it was read"), "{error}");
        }
    }
}
