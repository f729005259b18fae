//! An owned slice in any allocator.

use std::alloc::Layout;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Zeroable;

use super::require_unregistered;
use crate::config::WhenFull;
use crate::os::Extent;
use crate::pool;
use crate::registry::NodePool;
use crate::types::{AllocError, Allocator, Cause, Error};

/// An owned slice, like `Box<[T]>`, whose allocation can fail with an error.
///
/// ```
/// use numapool::{Buffer, ProcessState};
///
/// let state = ProcessState::new()?;
/// let pool = state.local_pool()?;
///
/// let mut weights = Buffer::<f32>::zeroed(pool, 1 << 20)?;
/// weights[3] = 0.5;
/// let squares = Buffer::from_fn(pool, 4, |index| index * index)?;
/// assert_eq!(*squares, [0, 1, 4, 9]);
/// # Ok::<(), numapool::Error>(())
/// ```
pub struct Buffer<T, A: Allocator = NodePool> {
    block: OwnedBlock<A>,
    /// This many leading elements are initialised.
    len: usize,
    owns: PhantomData<T>,
}

/// Frees its memory even if an element's destructor panics.
struct OwnedBlock<A: Allocator> {
    start: NonNull<u8>,
    layout: Layout,
    allocator: A,
}

impl<A: Allocator> Drop for OwnedBlock<A> {
    fn drop(&mut self) {
        // SAFETY: the block is live in this allocator with this layout, and has no other owner.
        unsafe { self.allocator.deallocate(self.start, self.layout) };
    }
}

// SAFETY: a buffer owns its elements and its allocator, as a `Box` does.
unsafe impl<T: Send, A: Allocator + Send> Send for Buffer<T, A> {}
// SAFETY: a shared buffer gives only shared access to them.
unsafe impl<T: Sync, A: Allocator + Sync> Sync for Buffer<T, A> {}

fn layout_of<T>(len: usize, align: usize) -> Result<Layout, AllocError> {
    let too_large = || AllocError::new(Cause::TooLarge, len.saturating_mul(size_of::<T>()));
    let align = align.checked_next_power_of_two().ok_or_else(too_large)?;
    Layout::array::<T>(len).and_then(|layout| layout.align_to(align)).map_err(|_| too_large())
}

impl<T, A: Allocator> Buffer<T, A> {
    /// `len` elements of all zero bits.
    pub fn zeroed(allocator: A, len: usize) -> Result<Self, AllocError>
    where
        T: Zeroable,
    {
        Self::zeroed_aligned(allocator, len, 1)
    }

    /// As [`zeroed`](Self::zeroed), at a multiple of `align` rounded up to a power of two.
    pub fn zeroed_aligned(allocator: A, len: usize, align: usize) -> Result<Self, AllocError>
    where
        T: Zeroable,
    {
        let layout = layout_of::<T>(len, align)?;
        let start = allocator.allocate_zeroed(layout)?.cast();
        Ok(Self { block: OwnedBlock { start, layout, allocator }, len, owns: PhantomData })
    }

    /// `len` elements, each made from its index.
    pub fn from_fn(
        allocator: A,
        len: usize,
        element: impl FnMut(usize) -> T,
    ) -> Result<Self, AllocError> {
        let layout = layout_of::<T>(len, 1)?;
        let start = allocator.allocate(layout)?.cast();
        // SAFETY: the layout is that of `len` elements.
        Ok(unsafe { Self::initialise(OwnedBlock { start, layout, allocator }, len, element) })
    }

    /// `len` clones of `value`.
    pub fn filled(allocator: A, len: usize, value: T) -> Result<Self, AllocError>
    where
        T: Clone,
    {
        Self::from_fn(allocator, len, |_| value.clone())
    }

    /// A copy of `elements`.
    pub fn from_slice(allocator: A, elements: &[T]) -> Result<Self, AllocError>
    where
        T: Clone,
    {
        Self::from_fn(allocator, elements.len(), |index| elements[index].clone())
    }

    /// The allocator that the memory returns to.
    pub fn allocator(&self) -> &A {
        &self.block.allocator
    }

    /// # Safety
    ///
    /// The block must have the size and alignment for `len` elements.
    unsafe fn initialise(
        block: OwnedBlock<A>,
        len: usize,
        mut element: impl FnMut(usize) -> T,
    ) -> Self {
        // If `element` panics, the buffer drops those made so far.
        let mut buffer = Self { block, len: 0, owns: PhantomData };
        while buffer.len < len {
            let value = element(buffer.len);
            // SAFETY: the index is within the block.
            unsafe { buffer.block.start.cast::<T>().add(buffer.len).write(value) };
            buffer.len += 1;
        }
        buffer
    }

    fn elements(&self) -> NonNull<[T]> {
        NonNull::slice_from_raw_parts(self.block.start.cast(), self.len)
    }
}

impl<T> Buffer<T> {
    /// As [`filled`](Self::filled), but waits as [`NodePool::allocate_async`] does.
    pub async fn filled_async(pool: NodePool, len: usize, value: T) -> Result<Self, AllocError>
    where
        T: Clone,
    {
        let layout = layout_of::<T>(len, 1)?;
        let start = pool.allocate_async(layout).await?.cast();
        let block = OwnedBlock { start, layout, allocator: pool };
        // SAFETY: the layout is that of `len` elements.
        Ok(unsafe { Self::initialise(block, len, |_| value.clone()) })
    }

    /// Moves the elements into `pool`, and has the kernel confirm that they are on its node.
    ///
    /// They are copied, so both blocks exist for a moment, and the address changes. A move never
    /// waits or spills. If it fails, the buffer is as it was, and one that is in `pool` already is
    /// left alone. Under [first touch](crate::Policy::FirstTouch) nothing can be confirmed.
    ///
    /// Fails with [`ErrorKind::Registered`](crate::ErrorKind::Registered) if visitors have seen
    /// the memory.
    pub fn move_to(&mut self, pool: NodePool) -> Result<(), Error> {
        let OwnedBlock { start: old, layout, .. } = self.block;
        // A block that has spilled is not in its allocator's pool.
        let source = pool::owner(old.addr().get()).filter(|_| layout.size() > 0);
        let Some(source) = source.filter(|source| source.key() != pool.pool().key()) else {
            self.block.allocator = pool;
            return Ok(());
        };
        require_unregistered(source)?;
        let start = pool.when_full(WhenFull::Fail).allocate(layout)?.cast::<u8>();
        let new = OwnedBlock { start, layout, allocator: pool };
        // As addresses, because a helper thread may do the copying.
        let [from, to] = [old, start]
            .map(|it| Extent { start: it.as_ptr().expose_provenance(), len: layout.size() });
        // SAFETY: two live blocks of this layout. Only one of them is ever read as elements.
        pool.fill_block(to, || unsafe {
            from.as_ptr().copy_to_nonoverlapping(to.as_ptr(), to.len)
        })?;
        self.block = new;
        Ok(())
    }
}

impl<T, A: Allocator> Deref for Buffer<T, A> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are initialised and this buffer's.
        unsafe { self.elements().as_ref() }
    }
}

impl<T, A: Allocator> DerefMut for Buffer<T, A> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and the buffer is borrowed mutably.
        unsafe { self.elements().as_mut() }
    }
}

impl<T, A: Allocator> AsRef<[T]> for Buffer<T, A> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T, A: Allocator> AsMut<[T]> for Buffer<T, A> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T, A: Allocator> Drop for Buffer<T, A> {
    fn drop(&mut self) {
        // SAFETY: the elements are initialised, and are not used again.
        unsafe { self.elements().drop_in_place() };
    }
}

impl<T: fmt::Debug, A: Allocator> fmt::Debug for Buffer<T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
