//! Bytes in a registered region.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::registrations::Registration;
use crate::registry::StagedBlock;
use crate::types::Region;

/// Bytes from a [`StagingPool`](super::StagingPool), to which they return when dropped. `T` is the
/// visitor's token.
///
/// The buffer starts on a page and lies within one region, which stays registered and in place
/// while the buffer exists, even if the pool is dropped. With the `bytes` feature it converts into
/// `bytes::Bytes` without a copy.
pub struct StagedBuffer<T = ()> {
    /// Dropped before the block, whose return may end the registration.
    pub(super) registration: Arc<Registration<T>>,
    block: StagedBlock,
    len: usize,
}

impl<T> StagedBuffer<T> {
    pub(super) fn new(block: StagedBlock, registration: Arc<Registration<T>>) -> Self {
        Self { registration, len: block.bytes().len(), block }
    }

    /// What the visitor returned for this buffer's region.
    pub fn token(&self) -> &T {
        &self.registration.token
    }

    /// The region that this buffer lies in.
    pub fn region(&self) -> Region {
        self.registration.region
    }

    /// How far into its region the buffer starts.
    pub fn offset(&self) -> usize {
        self.as_ptr().addr() - self.region().address
    }

    /// The length that was asked for.
    pub fn capacity(&self) -> usize {
        self.block.bytes().len()
    }

    /// Shortens the buffer to `len` bytes, if it is longer. No memory is returned.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Undoes any truncation. The bytes that come back are as they were left.
    pub fn restore_len(&mut self) {
        self.len = self.capacity();
    }
}

impl<T> Deref for StagedBuffer<T> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.block.bytes()[..self.len]
    }
}

impl<T> DerefMut for StagedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.block.bytes_mut()[..self.len]
    }
}

impl<T> AsRef<[u8]> for StagedBuffer<T> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<T> AsMut<[u8]> for StagedBuffer<T> {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl<T> fmt::Debug for StagedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StagedBuffer")
            .field("len", &self.len)
            .field("region", &self.region())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}
