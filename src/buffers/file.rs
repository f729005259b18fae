//! Reads a whole file of fixed-size elements into memory that is placed beforehand.

use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::types::{Error, ErrorKind};

const USE_A_SLICE: &str = "read it yourself and replicate the slice";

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

    /// Fills `target`, which has the file's size.
    pub(super) fn read_into(mut self, target: &mut [u8]) -> Result<(), Error> {
        let mut read = || {
            self.file.read_exact(target)?;
            let (is_at_end, now) = (self.file.read(&mut [0])? == 0, self.file.metadata()?);
            let stamp = |it: &Metadata| (it.len(), it.modified().ok());
            Ok::<_, io::Error>(is_at_end && stamp(&now) == stamp(&self.metadata))
        };
        match read() {
            Ok(true) => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                Err(failure(self.path, error))
            }
            _ => Err(failure(
                self.path,
                format_args!(
                    "it changed while it was read, or misstates its size; try again once it is \
                     complete, or {USE_A_SLICE}"
                ),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
