//! Lets gimli parse unwinding tables in memory that may be unmapped at any moment.

use std::borrow::Cow;

use gimli::{Error, NativeEndian, Reader, ReaderOffsetId, Result};

use crate::os::peek::Window;

/// The bytes from `start` to `end`, which is never below it.
#[derive(Clone, Debug)]
pub(super) struct Section<'a> {
    memory: &'a Window,
    start: usize,
    end: usize,
}

impl<'a> Section<'a> {
    pub(super) fn new(memory: &'a Window, start: usize, end: usize) -> Self {
        Self { memory, start, end: end.max(start) }
    }

    fn ended(&self) -> Error {
        Error::UnexpectedEof(self.offset_id())
    }
}

impl Reader for Section<'_> {
    type Endian = NativeEndian;
    type Offset = usize;

    fn endian(&self) -> NativeEndian {
        NativeEndian::default()
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.start = self.end;
    }

    fn truncate(&mut self, len: usize) -> Result<()> {
        *self = self.split(len)?;
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start.wrapping_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        (id.0 as usize).checked_sub(self.start).filter(|&offset| offset <= self.len())
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut bytes = (self.start..self.end).map_while(|address| self.memory.read::<u8>(address));
        bytes.position(|it| it == byte).ok_or(self.ended())
    }

    fn skip(&mut self, len: usize) -> Result<()> {
        self.split(len).map(drop)
    }

    #[inline]
    fn split(&mut self, len: usize) -> Result<Self> {
        if len > self.len() {
            return Err(self.ended());
        }
        self.start += len;
        Ok(Self { start: self.start - len, end: self.start, ..*self })
    }

    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        let part = self.split(buffer.len())?;
        self.memory.copy(part.start, buffer).ok_or(part.ended())
    }

    // These three would have to allocate, and no unwinding table needs them.

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        Err(self.ended())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        Err(self.ended())
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Err(self.ended())
    }
}
