//! Buffers as `bytes::Bytes`, without a copy. The memory returns to its pool on the last drop.

use ::bytes::Bytes;

use crate::buffers::Buffer;
use crate::buffers::staging::StagedBuffer;
use crate::types::Allocator;
use crate::wrappers::PooledBuffer;

/// Makes no copy. The memory returns to its pool when the last clone or slice is dropped.
impl<T: Send + Sync + 'static> From<StagedBuffer<T>> for Bytes {
    fn from(buffer: StagedBuffer<T>) -> Self {
        Self::from_owner(buffer)
    }
}

/// Makes no copy. The memory returns to its allocator when the last clone or slice is dropped.
impl<A: Allocator + Send + 'static> From<Buffer<u8, A>> for Bytes {
    fn from(buffer: Buffer<u8, A>) -> Self {
        Self::from_owner(buffer)
    }
}

/// Makes no copy. The memory returns to its pool when the last clone or slice is dropped.
impl<A: Allocator + Send + Sync + 'static> From<PooledBuffer<A>> for Bytes {
    fn from(buffer: PooledBuffer<A>) -> Self {
        Self::from_owner(buffer)
    }
}
