//! Paths, lines and numbers of kernel files, in buffers on the stack.

use std::ffi::CStr;
use std::fmt::{self, Write};

use super::mask::Mask;
use super::{Errno, Kernel};
use crate::types::IdListParser;

/// A short byte string that is always followed by a NUL.
#[derive(Clone)]
pub(crate) struct StackBytes<const CAPACITY: usize> {
    bytes: [u8; CAPACITY],
    len: usize,
}

/// Room for a line of any kernel file that matters here.
pub(crate) type StackText = StackBytes<1024>;

impl<const CAPACITY: usize> StackBytes<CAPACITY> {
    pub(crate) const fn new() -> Self {
        Self { bytes: [0; CAPACITY], len: 0 }
    }

    pub(crate) fn format(arguments: fmt::Arguments<'_>) -> Result<Self, Errno> {
        let mut text = Self::new();
        text.write_fmt(arguments).map_err(|_| Errno::ENAMETOOLONG)?;
        Ok(text)
    }

    /// Appends all of `bytes` or nothing.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Result<(), Errno> {
        let end = self.len + bytes.len();
        if end >= CAPACITY {
            return Err(Errno::ENAMETOOLONG);
        }
        self.bytes[self.len..end].copy_from_slice(bytes);
        self.bytes[end] = 0;
        self.len = end;
        Ok(())
    }

    /// Replaces the contents with what `read` puts at the start of the room it is given.
    pub(crate) fn fill(
        &mut self,
        read: impl FnOnce(&mut [u8]) -> Result<&[u8], Errno>,
    ) -> Result<(), Errno> {
        let len = read(&mut self.bytes).map(<[u8]>::len);
        // What fills the room may have been cut short.
        let len =
            len.and_then(|len| if len < CAPACITY { Ok(len) } else { Err(Errno::ENAMETOOLONG) });
        self.len = len.unwrap_or(0);
        self.bytes[self.len] = 0;
        len.map(drop)
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.bytes[self.len] = 0;
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub(crate) fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

impl<const CAPACITY: usize> Write for StackBytes<CAPACITY> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

/// Whether a failure to read means that the file is missing or hidden, as opposed to a passing
/// fault such as `EMFILE`.
pub(crate) fn is_absent(errno: Errno) -> bool {
    matches!(errno, Errno::ENOENT | Errno::EACCES | Errno::EPERM)
}

/// Passes on each non-empty piece of a file between `separators`. Overlong pieces are skipped.
pub(crate) fn for_each_piece(
    kernel: &dyn Kernel,
    path: &CStr,
    separators: &[u8],
    found: &mut dyn FnMut(&[u8]),
) -> Result<(), Errno> {
    let mut piece = StackText::new();
    let mut overlong = false;
    let mut take = |bytes: &[u8]| {
        for (index, part) in bytes.split(|byte| separators.contains(byte)).enumerate() {
            if index > 0 {
                if !overlong && piece.len > 0 {
                    found(piece.as_bytes());
                }
                piece.truncate(0);
                overlong = false;
            }
            overlong |= piece.push(part).is_err();
        }
    };
    kernel.read(path, &mut take)?;
    take(&separators[..1]);
    Ok(())
}

pub(crate) fn for_each_line(
    kernel: &dyn Kernel,
    path: &CStr,
    found: &mut dyn FnMut(&[u8]),
) -> Result<(), Errno> {
    for_each_piece(kernel, path, b"\n", found)
}

pub(crate) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

pub(crate) fn number(word: &[u8]) -> Option<usize> {
    str::from_utf8(word).ok()?.trim().parse().ok()
}

/// The number that a file holds; `None` for other contents, such as a cgroup's `max`.
pub(crate) fn read_number(kernel: &dyn Kernel, path: &CStr) -> Result<Option<usize>, Errno> {
    let mut value = None;
    for_each_line(kernel, path, &mut |line| value = number(line))?;
    Ok(value)
}

/// Passes on the index of each of `keys` that is in `line`, with the number that follows it.
pub(crate) fn for_each_field(
    line: &[u8],
    keys: &[&str],
    mut found: impl FnMut(usize, Option<usize>),
) {
    for (word, next) in words(line).zip(words(line).skip(1)) {
        if let Some(index) = keys.iter().position(|key| key.as_bytes() == word) {
            found(index, number(next));
        }
    }
}

/// The number that follows each of `keys` in a file such as `meminfo`.
pub(crate) fn read_fields<const N: usize>(
    kernel: &dyn Kernel,
    path: &CStr,
    keys: [&str; N],
) -> Result<[Option<usize>; N], Errno> {
    let mut values = [None; N];
    for_each_line(kernel, path, &mut |line| {
        for_each_field(line, &keys, |index, value| values[index] = value);
    })?;
    Ok(values)
}

/// A file in the kernel's list format, such as `0,2-3`.
pub(crate) fn read_list<const WORDS: usize>(
    kernel: &dyn Kernel,
    path: &CStr,
) -> Result<Mask<WORDS>, Errno> {
    let mut mask = Mask::EMPTY;
    let mut insert = |ids: std::ops::RangeInclusive<u32>| {
        ids.take(WORDS * 64).for_each(|id| mask.insert(id));
    };
    let mut parser = IdListParser::default();
    kernel.read(path, &mut |bytes| parser.feed(bytes, &mut insert))?;
    if parser.finish(&mut insert) { Ok(mask) } else { Err(Errno::EINVAL) }
}
