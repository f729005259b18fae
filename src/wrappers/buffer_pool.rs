//! Reusable buffers of one size.

use std::alloc::Layout;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::os::Mutex;
use crate::pool;
use crate::types::{AllocError, Allocator, Cause};

/// Keeps buffers from sharing a cache line, and suits any vector load.
const DEFAULT_ALIGN: usize = 64;

/// A live block of the pool's layout, initialised, that nothing else points to.
#[derive(Clone, Copy)]
struct Memory(NonNull<u8>);

// SAFETY: it is plain bytes with one owner, and `Allocator` makes them valid on any thread.
unsafe impl Send for Memory {}
// SAFETY: shared access only reads.
unsafe impl Sync for Memory {}

struct Stock {
    /// The last returned is the first reused, while it is warm in cache.
    idle: Vec<Memory>,
    /// Idle, handed out, or being made.
    existing: usize,
    cap: usize,
}

struct Shared<A: Allocator> {
    allocator: A,
    /// Or the size that no layout can describe.
    layout: Result<Layout, usize>,
    stock: Mutex<Stock>,
}

impl<A: Allocator> Shared<A> {
    fn destroy_idle(&self) -> usize {
        let Ok(layout) = self.layout else { return 0 };
        // One at a time, so that the list keeps its capacity.
        let take = |_| self.stock.with(|stock| stock.idle.pop().inspect(|_| stock.existing -= 1));
        let idle = (0..self.stock.with(|stock| stock.idle.len())).map_while(take);
        // SAFETY: an idle buffer is live with this layout, and has just left the list.
        idle.map(|memory| unsafe { self.allocator.deallocate(memory.0, layout) })
            .fold(0, |n, _| n + 1)
    }

    /// Makes room to list every buffer as idle, so that dropping one never allocates. The global
    /// heap may be full, so it is asked with the lock released.
    fn reserve_list(&self) -> Result<(), AllocError> {
        let (capacity, wanted) = self.stock.with(|stock| (stock.idle.capacity(), stock.existing));
        if capacity < wanted {
            let mut larger = Vec::new();
            let refused = |_| AllocError::new(Cause::Limit, 2 * wanted * size_of::<Memory>());
            larger.try_reserve_exact(2 * wanted).map_err(refused)?;
            self.stock.with(|stock| {
                if larger.capacity() > stock.idle.capacity() {
                    larger.append(&mut stock.idle);
                    std::mem::swap(&mut larger, &mut stock.idle);
                }
            });
        }
        Ok(())
    }
}

impl<A: Allocator> Drop for Shared<A> {
    fn drop(&mut self) {
        self.destroy_idle();
    }
}

/// Buffers of one size over any allocator, reused instead of freed.
///
/// Clones share the buffers, which are freed when the last clone and the last buffer are gone.
///
/// ```
/// use numapool::{BufferPool, ProcessState};
///
/// let state = ProcessState::new()?;
/// let buffers = BufferPool::new(state.local_pool()?, 64 << 10).with_cap(8);
///
/// let mut first = buffers.get()?;
/// first[0] = 7;
/// drop(first);
/// assert_eq!(buffers.get()?[0], 7); // the same buffer, as it was left
/// # Ok::<(), numapool::Error>(())
/// ```
pub struct BufferPool<A: Allocator>(Arc<Shared<A>>);

impl<A: Allocator> BufferPool<A> {
    /// Buffers of `buffer_bytes`, aligned to 64 bytes. None is made until it is asked for.
    pub fn new(allocator: A, buffer_bytes: usize) -> Self {
        Self::of(
            allocator,
            Layout::from_size_align(buffer_bytes, DEFAULT_ALIGN).or(Err(buffer_bytes)),
        )
    }

    /// Buffers of the given size and alignment, such as `O_DIRECT` needs.
    pub fn with_layout(allocator: A, layout: Layout) -> Self {
        Self::of(allocator, Ok(layout))
    }

    fn of(allocator: A, layout: Result<Layout, usize>) -> Self {
        pool::prepare_process();
        let stock = Mutex::new(Stock { idle: Vec::new(), existing: 0, cap: usize::MAX });
        Self(Arc::new(Shared { allocator, layout, stock }))
    }

    /// Makes no buffer while `buffers` exist, idle or handed out.
    #[must_use]
    pub fn with_cap(self, buffers: usize) -> Self {
        self.0.stock.with(|stock| stock.cap = buffers);
        self
    }

    /// The most recently returned buffer with its old contents, or else a new one of zeros.
    ///
    /// At the cap it fails at once with [`Cause::BufferCap`]. A returned buffer does not cut short
    /// a wait in the allocator, so choose a cap that keeps the buffers within its limit.
    pub fn get(&self) -> Result<PooledBuffer<A>, AllocError> {
        let layout = self.0.layout.map_err(|bytes| AllocError::new(Cause::TooLarge, bytes))?;
        let idle = self.0.stock.with(|stock| match stock.idle.pop() {
            None if stock.existing >= stock.cap => {
                Err(AllocError::new(Cause::BufferCap, layout.size()))
            }
            idle => {
                stock.existing += usize::from(idle.is_none());
                Ok(idle)
            }
        })?;
        // Unlocked, because the allocator may wait for a buffer to be destroyed.
        let make = || match self
            .0
            .reserve_list()
            .and_then(|()| self.0.allocator.allocate_zeroed(layout))
        {
            Ok(block) => Ok(Memory(block.cast())),
            // One may have come back while the allocator waited.
            Err(error) => self
                .0
                .stock
                .with(|stock| {
                    stock.existing -= 1;
                    stock.idle.pop()
                })
                .ok_or(error),
        };
        let memory = idle.map_or_else(make, Ok)?;
        Ok(PooledBuffer { memory, len: layout.size(), pool: Arc::clone(&self.0) })
    }

    /// Frees the idle buffers and returns how many there were. Those handed out stay valid.
    pub fn destroy_idle(&self) -> usize {
        self.0.destroy_idle()
    }

    /// The number of buffers waiting to be reused.
    pub fn idle(&self) -> usize {
        self.0.stock.with(|stock| stock.idle.len())
    }

    /// The number of buffers handed out.
    pub fn in_use(&self) -> usize {
        self.0.stock.with(|stock| stock.existing - stock.idle.len())
    }
}

impl<A: Allocator> Clone for BufferPool<A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<A: Allocator> fmt::Debug for BufferPool<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferPool")
            .field("idle", &self.idle())
            .field("in_use", &self.in_use())
            .finish_non_exhaustive()
    }
}

/// Bytes from a [`BufferPool`], to which they return when dropped.
pub struct PooledBuffer<A: Allocator> {
    memory: Memory,
    len: usize,
    pool: Arc<Shared<A>>,
}

impl<A: Allocator> Deref for PooledBuffer<A> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block is live, this long, zeroed when made, and this buffer's alone.
        unsafe { std::slice::from_raw_parts(self.memory.0.as_ptr(), self.len) }
    }
}

impl<A: Allocator> DerefMut for PooledBuffer<A> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the buffer is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.memory.0.as_ptr(), self.len) }
    }
}

impl<A: Allocator> AsRef<[u8]> for PooledBuffer<A> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<A: Allocator> AsMut<[u8]> for PooledBuffer<A> {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl<A: Allocator> Drop for PooledBuffer<A> {
    fn drop(&mut self) {
        self.pool.stock.with(|stock| stock.idle.push(self.memory));
    }
}

impl<A: Allocator> fmt::Debug for PooledBuffer<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PooledBuffer").field("len", &self.len).finish_non_exhaustive()
    }
}
