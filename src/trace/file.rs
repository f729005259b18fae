//! The files of logs and dumps. A log holds only whole lines, whatever happens to a write.

use std::fmt::Write;

use crate::os::text::StackText;
use crate::os::{Descriptor, Errno, process, sys};

pub(super) struct LogFile {
    file: Descriptor,
    /// For opening it again after the program has closed all descriptors.
    absolute_path: StackText,
    is_regular: bool,
    len: u64,
}

fn c_path(path: &[u8]) -> Result<StackText, Errno> {
    let mut text = StackText::new();
    if path.contains(&0) { Err(Errno::EINVAL) } else { text.push(path).map(|()| text) }
}

/// What may have the name already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Existing {
    Anything,
    EmptyFile,
    /// Another user may have left a file or a link there.
    Nothing,
}

/// A terminal, a descriptor or the like, for which there is no other name.
fn is_device(path: &StackText) -> bool {
    path.as_bytes().starts_with(b"/dev/") && !path.as_bytes().starts_with(b"/dev/shm/")
}

/// Opens an empty file that only its owner may read. Fails with `EBUSY` if another process is
/// writing it, and `EEXIST` if contents would be lost.
fn create(path: &StackText, existing: Existing) -> Result<Descriptor, Errno> {
    let file = match existing == Existing::Nothing && !is_device(path) {
        true => Descriptor::create_new(path.as_c_str())?,
        false => Descriptor::create(path.as_c_str())?,
    };
    if !file.claim() {
        return Err(Errno::EBUSY);
    }
    if let Some(len) = file.regular_len() {
        if len > 0 && existing != Existing::Anything {
            return Err(Errno::EEXIST);
        }
        file.keep_to_owner()?;
        file.set_len(0)?;
    }
    Ok(file)
}

/// Child processes inherit the variables, so no log or dump is ever replaced: the process's id is
/// added to a name that is taken. `moved` learns the new name, unless the old one is still in use.
pub(super) fn create_beside_others(
    path: &mut StackText,
    existing: Existing,
    moved: fn(&[u8]),
) -> Result<Descriptor, Errno> {
    let obstacle = match create(path, existing) {
        Err(errno @ (Errno::EBUSY | Errno::EEXIST)) if !is_device(path) => errno,
        outcome => return outcome,
    };
    write!(path, ".{}", process::id()).or(Err(Errno::ENAMETOOLONG))?;
    let stem = path.as_bytes().len();
    for attempt in 2..100 {
        match create(path, existing) {
            Err(Errno::EBUSY | Errno::EEXIST) => path.truncate(stem),
            Ok(file) if obstacle == Errno::EEXIST => {
                moved(path.as_bytes());
                return Ok(file);
            }
            outcome => return outcome,
        }
        write!(path, ".{attempt}").or(Err(Errno::ENAMETOOLONG))?;
    }
    Err(Errno::EEXIST)
}

impl LogFile {
    fn new(file: Descriptor, path: &StackText) -> Result<Self, Errno> {
        let link = StackText::format(format_args!("/proc/self/fd/{}", file.number()))?;
        let resolved = sys::read_link(link.as_c_str(), &mut [0; 1024]).and_then(c_path);
        let absolute_path = resolved.unwrap_or_else(|_| path.clone());
        Ok(Self { is_regular: file.regular_len().is_some(), file, absolute_path, len: 0 })
    }

    pub(super) fn replace(path: &[u8]) -> Result<Self, Errno> {
        let path = c_path(path)?;
        Self::new(create(&path, Existing::Anything)?, &path)
    }

    /// For `NUMAPOOL_LOG`.
    pub(super) fn beside_others(path: &[u8]) -> Result<Self, Errno> {
        let mut path = c_path(path)?;
        let file = create_beside_others(&mut path, Existing::EmptyFile, |path| {
            let path = path.escape_ascii();
            process::warn(format_args!("NUMAPOOL_LOG's file exists; logging to {path}"));
        })?;
        Self::new(file, &path)
    }

    fn intact_file(&mut self) -> Result<&Descriptor, Errno> {
        if !self.file.is_intact() {
            let again = Descriptor::create(self.absolute_path.as_c_str())?;
            if !again.is_same_file(&self.file) {
                return Err(Errno::EBADF);
            }
            again.claim();
            // The old number is not ours to close, and may now be the new descriptor's.
            std::mem::forget(std::mem::replace(&mut self.file, again));
        }
        Ok(&self.file)
    }

    /// Adds whole lines. After an error, says how many bytes of them are in the file.
    pub(super) fn append(&mut self, lines: &[u8]) -> Result<(), (usize, Errno)> {
        let (start, mut written) = (self.len, 0);
        let file = self.intact_file().map_err(|errno| (0, errno))?;
        while written < lines.len() {
            let errno = match file.write_at(&lines[written..], start + written as u64) {
                Err(Errno::EINTR) => continue,
                Ok(0) => Errno::EIO,
                Ok(more) => {
                    written += more;
                    continue;
                }
                Err(errno) => errno,
            };
            let kept = lines[..written].iter().rposition(|&it| it == b'\n').map_or(0, |at| at + 1);
            let _ = file.set_len(start + kept as u64);
            self.len += kept as u64;
            return Err((kept, errno));
        }
        self.len += written as u64;
        Ok(())
    }

    pub(super) fn descriptor(&self) -> &Descriptor {
        &self.file
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Overwrites the first line with one as long, which takes no more room on a full disk.
    pub(super) fn rewrite_first_line(&mut self, line: &[u8]) {
        if self.is_regular && !self.is_empty() {
            let _ = self.intact_file().and_then(|file| file.write_at(line, 0));
        }
    }
}
