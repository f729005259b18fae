//! A finished read or write.

use std::{fmt, io};

use super::{Slot, StagedBuffer};

/// The outcome of one request to a [`Ring`](super::Ring), and its buffer.
#[non_exhaustive]
pub struct Completion<T = Slot> {
    /// The number that the request's call returned.
    pub id: u64,
    /// How many bytes were read or written, which can be fewer than the buffer's length.
    pub result: io::Result<usize>,
    /// The buffer, with the length that it had.
    pub buffer: StagedBuffer<T>,
}

impl<T> Completion<T> {
    /// The buffer, truncated to the bytes that were transferred.
    pub fn into_transferred(mut self) -> io::Result<StagedBuffer<T>> {
        self.buffer.truncate(self.result?);
        Ok(self.buffer)
    }
}

impl<T> fmt::Debug for Completion<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("id", &self.id)
            .field("result", &self.result)
            .field("buffer", &self.buffer)
            .finish()
    }
}
