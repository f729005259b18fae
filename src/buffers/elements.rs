//! Typed elements in a direct mapping: the core of every big buffer.

use std::marker::PhantomData;
use std::{fmt, ptr};

use bytemuck::Zeroable;

use super::Backing;
use super::crew::Threads;
use super::order::{Memory, Order};
use super::shape::{Shape, Spread};
use crate::os::{Extent, LeafLock};
use crate::registry::NodePool;
use crate::sub_allocator::{Crew, HUGE_PAGE};
use crate::types::{Error, NodeId, NodeSet};

/// `len` initialised elements, once, or for [`Spread::Copies`] once for each node.
pub(super) struct Elements<T> {
    memory: Memory,
    order: Order,
    owns: PhantomData<T>,
}

impl<T> Elements<T> {
    pub(super) fn zeroed(order: Order, len: usize) -> Result<Self, Error>
    where
        T: Zeroable,
    {
        Ok(Self { memory: order.place::<T>(len)?, order, owns: PhantomData })
    }

    /// `source` in each copy.
    pub(super) fn copied(order: Order, source: &[T]) -> Result<Self, Error>
    where
        T: Copy,
    {
        let memory = order.place::<T>(source.len())?;
        let elements = Self { memory, order, owns: PhantomData };
        // SAFETY: the memory is new, and `T` is `Copy`.
        (0..elements.copies()).for_each(|index| unsafe { elements.overwrite(index, source) });
        Ok(elements)
    }

    /// Makes every copy equal to the first.
    pub(super) fn repeat_first(&mut self)
    where
        T: Copy,
    {
        // SAFETY: the elements are borrowed mutably, no two copies overlap, and `T` is `Copy`.
        (1..self.copies()).for_each(|index| unsafe { self.overwrite(index, self.copy(0)) });
    }

    /// Moves the only copy to new memory of one pool, or changes nothing.
    pub(super) fn move_to(&mut self, pool: NodePool) -> Result<(), Error> {
        let order = Order { pools: vec![pool], ..self.order.clone() };
        let new = order.place::<T>(self.shape().len)?;
        // SAFETY: the old memory is borrowed mutably, and goes below without dropping elements.
        unsafe { copy_into(new.start(0), self.copy(0), pool.node(), order.threads) };
        (self.order, self.memory) = (order, new);
        Ok(())
    }

    /// # Safety
    ///
    /// Nothing else may use that copy, and `source` must be as long and safe to duplicate.
    unsafe fn overwrite(&self, index: usize, source: &[T]) {
        let (target, node) = (self.memory.start(index), self.order.pools[index].node());
        // SAFETY: the caller's promise is passed on.
        unsafe { copy_into(target, source, node, self.order.threads) };
    }

    fn copies(&self) -> usize {
        if self.order.spread == Spread::Copies { self.order.pools.len() } else { 1 }
    }

    #[inline]
    fn raw(&self, index: usize) -> *mut [T] {
        assert!(index < self.copies());
        ptr::slice_from_raw_parts_mut(self.memory.start(index), self.shape().len)
    }

    #[inline]
    pub(super) fn copy(&self, index: usize) -> &[T] {
        // SAFETY: each copy is aligned, initialised and this value's.
        unsafe { &*self.raw(index) }
    }

    #[inline]
    pub(super) fn first_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `copy`, and the value is borrowed mutably.
        unsafe { &mut *self.raw(0) }
    }

    pub(super) fn shape(&self) -> &Shape {
        &self.memory.shape
    }

    pub(super) fn backing(&self) -> &Backing {
        &self.memory.backing
    }

    pub(super) fn pools(&self) -> &[NodePool] {
        &self.order.pools
    }

    pub(super) fn nodes(&self) -> impl ExactSizeIterator<Item = NodeId> + '_ {
        self.pools().iter().map(NodePool::node)
    }
}

/// # Safety
///
/// `target` must have room for `source`, and nothing else may use it or write to either.
unsafe fn copy_into<T>(target: *mut T, source: &[T], node: NodeId, threads: Threads) {
    let from = Extent { start: source.as_ptr().expose_provenance(), len: size_of_val(source) };
    let (to, pieces) = (target.expose_provenance(), LeafLock::new(from.pieces(HUGE_PAGE)));
    let next = || pieces.lock().next();
    threads.run(node, from.len, &|| {
        while let Some(piece) = next() {
            let target = ptr::with_exposed_provenance_mut(to + (piece.start - from.start));
            // SAFETY: the piece lies at the same offset in both, and no other thread gets it.
            unsafe { piece.as_ptr().copy_to_nonoverlapping(target, piece.len) };
        }
    });
}

impl<T> Drop for Elements<T> {
    fn drop(&mut self) {
        // SAFETY: the elements are initialised, and are not used again.
        (0..self.copies()).for_each(|index| unsafe { self.raw(index).drop_in_place() });
    }
}

/// Leaves out the elements, of which there are too many.
impl<T> fmt::Debug for Elements<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes: NodeSet = self.nodes().collect();
        write!(f, "{} elements on nodes {nodes}: {}", self.shape().len, self.backing())
    }
}

/// Makes a wrapper whose field `elements` has one copy act as a slice.
macro_rules! act_as_slice {
    ($buffer:ident) => {
        impl<T> std::ops::Deref for $buffer<T> {
            type Target = [T];

            #[inline]
            fn deref(&self) -> &[T] {
                self.elements.copy(0)
            }
        }

        impl<T> std::ops::DerefMut for $buffer<T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut [T] {
                self.elements.first_mut()
            }
        }

        impl<T> AsRef<[T]> for $buffer<T> {
            fn as_ref(&self) -> &[T] {
                self
            }
        }

        impl<T> AsMut<[T]> for $buffer<T> {
            fn as_mut(&mut self) -> &mut [T] {
                self
            }
        }

        impl<T> std::fmt::Debug for $buffer<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($buffer)).field(&self.elements).finish()
            }
        }
    };
}

pub(super) use act_as_slice;
