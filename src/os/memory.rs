//! Owners of raw memory. They keep the calls that can destroy data behind safe methods, so that
//! the code which places pages needs no `unsafe`. Two helpers discard or inspect a block's pages.

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use super::{Access, Advice, Errno, Extent, Kernel, Linux};

/// Anonymous memory or address space, unmapped on drop.
pub(crate) struct Mapping {
    kernel: &'static dyn Kernel,
    extent: Extent,
}

impl Mapping {
    pub(crate) fn new(
        kernel: &'static dyn Kernel,
        bytes: usize,
        access: Access,
    ) -> Result<Self, Errno> {
        Ok(Self { kernel, extent: kernel.map(bytes, access)? })
    }

    /// Hugetlb pages, without access until they are [opened](Pages::open).
    pub(crate) fn hugetlb(kernel: &'static dyn Kernel, bytes: usize) -> Result<Self, Errno> {
        Ok(Self { kernel, extent: kernel.map_hugetlb(bytes)? })
    }

    /// Address space that starts on a multiple of `align`.
    pub(crate) fn aligned(
        kernel: &'static dyn Kernel,
        bytes: usize,
        align: usize,
    ) -> Result<Self, Errno> {
        let mut mapping = Self::new(kernel, bytes + align, Access::None)?;
        let padded = mapping.extent;
        let aligned = Extent { start: padded.start.next_multiple_of(align), len: bytes };
        let below = Extent::between(padded.start, aligned.start);
        let above = Extent::between(aligned.end(), padded.end());
        for (padding, rest) in
            [(below, Extent::between(aligned.start, padded.end())), (above, aligned)]
        {
            if padding.len > 0 {
                // SAFETY: it was mapped above, and nobody else has seen it.
                unsafe { kernel.unmap(padding)? };
            }
            mapping.extent = rest;
        }
        Ok(mapping)
    }

    pub(crate) fn extent(&self) -> Extent {
        self.extent
    }

    pub(crate) fn pages(&self) -> Pages<'_> {
        // SAFETY: the mapping is this value's. Whoever keeps data in it does so through raw
        // pointers, and answers for not asking for this meanwhile.
        unsafe { Pages::unused(self.kernel, self.extent, self.extent.start) }
    }

    /// Hands the address space on without unmapping it.
    pub(crate) fn leak(self) -> Extent {
        ManuallyDrop::new(self).extent
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's, and whatever used it has ended.
        if unsafe { self.kernel.unmap(self.extent) }.is_err() {
            // Unmapping fails at the limit on mappings, and then at least the memory goes back.
            let _ = self.pages().discard();
        }
    }
}

/// Whole pages of one of our mappings that hold nothing anyone relies on.
#[derive(Clone, Copy)]
pub(crate) struct Pages<'a> {
    kernel: &'static dyn Kernel,
    extent: Extent,
    open_from: usize,
    owner: PhantomData<&'a ()>,
}

impl Pages<'_> {
    /// # Safety
    ///
    /// For as long as the result lives, `extent` must be whole pages from `kernel` that nothing
    /// else uses, and everything from `open_from` up to it must be in the same mapping.
    pub(crate) unsafe fn unused(
        kernel: &'static dyn Kernel,
        extent: Extent,
        open_from: usize,
    ) -> Self {
        debug_assert!(open_from <= extent.start && extent.start.is_multiple_of(kernel.page_size()));
        Self { kernel, extent, open_from, owner: PhantomData }
    }

    pub(crate) fn extent(self) -> Extent {
        self.extent
    }

    /// Those of the pages that lie wholly in `part`.
    pub(crate) fn part(self, part: Extent) -> Self {
        let start = part.start.clamp(self.extent.start, self.extent.end());
        let inside = Extent::between(start, part.end().min(self.extent.end()));
        let extent = inside.shrunk_to(self.kernel.page_size());
        Self { extent, open_from: extent.start, ..self }
    }

    /// Consecutive pieces that end on multiples of `unit`.
    pub(crate) fn pieces(self, unit: usize) -> impl Iterator<Item = Self> {
        self.extent.pieces(unit).map(move |piece| self.part(piece))
    }

    /// Makes the pages writable, and any gap that alignment left below them too, since a gap
    /// without access would cost two more of the process's limited mappings.
    pub(crate) fn open(self) -> Result<(), Errno> {
        // SAFETY: all of it is in our mapping, and access only widens.
        unsafe { self.kernel.make_writable(Extent::between(self.open_from, self.extent.end())) }
    }

    pub(crate) fn advise(self, advice: Advice) -> Result<(), Errno> {
        // SAFETY: nothing relies on the contents.
        unsafe { self.kernel.advise(self.extent, advice) }
    }

    /// Gives the memory back to the kernel, after which it reads as zero.
    pub(crate) fn discard(self) -> Result<(), Errno> {
        // SAFETY: nothing relies on the contents.
        unsafe { self.kernel.discard(self.extent) }
    }

    /// Leaves only address space, with no access, binding or advice.
    pub(crate) fn reset(self) -> Result<(), Errno> {
        // SAFETY: nothing relies on the contents.
        unsafe { self.kernel.reset(self.extent) }
    }

    /// Writes `mark` to the first byte of each page. They must have been opened.
    pub(crate) fn mark(self, mark: u8) {
        for offset in (0..self.extent.len).step_by(self.kernel.page_size()) {
            // SAFETY: inside the pages. Atomic, since other threads may have copies of this value.
            unsafe { AtomicU8::from_ptr(self.extent.as_ptr().add(offset)) }.store(mark, Relaxed);
        }
    }
}

/// Gives the memory under whole pages of private anonymous memory back to the kernel, after which
/// they read as zero. Returns `false` if that is refused, as it is for locked pages.
pub(crate) fn discard_in_place(pages: &mut [MaybeUninit<u8>]) -> bool {
    let extent = Extent { start: pages.as_mut_ptr().expose_provenance(), len: pages.len() };
    // SAFETY: the caller has these very bytes to itself, and any contents are valid for them.
    extent.shrunk_to(Linux.page_size()) == extent
        && unsafe { Linux.advise(extent, Advice::Discard) }.is_ok()
}

/// Whether the memory holds only zeros, whatever Rust has or has not written there. Reading a page
/// that was never touched does not give it memory.
pub(crate) fn holds_only_zeros(bytes: &mut [MaybeUninit<u8>]) -> bool {
    // SAFETY: as far as the compiler knows, the empty assembly has written all the bytes, and the
    // hardware has no uninitialised state.
    let bytes = unsafe {
        std::arch::asm!("/* {} */", in(reg) bytes.as_mut_ptr(), options(nostack, preserves_flags));
        bytes.assume_init_ref()
    };
    bytes.chunks(64).all(|line| line.iter().fold(0, |any, byte| any | byte) == 0)
}

/// A vector in a mapping of its own, for lists that must grow inside `malloc`.
pub(crate) struct MappedVec<T> {
    mapping: Option<Mapping>,
    len: usize,
    owns: PhantomData<T>,
}

impl<T> MappedVec<T> {
    pub(crate) const fn new() -> Self {
        const { assert!(size_of::<T>() > 0 && size_of::<T>() <= 4096) };
        Self { mapping: None, len: 0, owns: PhantomData }
    }

    fn start(&self) -> *mut T {
        self.mapping.as_ref().map_or(ptr::dangling_mut(), |it| it.extent.as_ptr().cast())
    }

    /// Gives the value back if there is no memory for it. An index past the end appends.
    pub(crate) fn insert(&mut self, index: usize, value: T) -> Result<(), T> {
        let bytes = self.mapping.as_ref().map_or(0, |mapping| mapping.extent.len);
        if self.len == bytes / size_of::<T>() {
            let larger = (2 * bytes).max(Linux.page_size());
            let Ok(larger) = Mapping::new(&Linux, larger, Access::ReadWrite) else {
                return Err(value);
            };
            // SAFETY: the new mapping is page-aligned, longer than the old, and apart from it.
            unsafe { self.start().copy_to_nonoverlapping(larger.extent.as_ptr().cast(), self.len) };
            self.mapping = Some(larger);
        }
        let index = index.min(self.len);
        // SAFETY: there is room for one more, and the gap that the shift leaves is filled at once.
        unsafe {
            let place = self.start().add(index);
            place.copy_to(place.add(1), self.len - index);
            place.write(value);
        }
        self.len += 1;
        Ok(())
    }

    pub(crate) fn remove(&mut self, index: usize) -> Option<T> {
        (index < self.len).then(|| {
            self.len -= 1;
            // SAFETY: the element exists, and its place is overwritten or falls off the end.
            unsafe {
                let place = self.start().add(index);
                let value = place.read();
                place.copy_from(place.add(1), self.len - index);
                value
            }
        })
    }

    /// Empties the vector without dropping the elements.
    pub(crate) fn forget_all(&mut self) {
        self.len = 0;
    }
}

impl<T> Deref for MappedVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` elements are initialised.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl<T> DerefMut for MappedVec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and the vector is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl<T> Drop for MappedVec<T> {
    fn drop(&mut self) {
        // SAFETY: the elements are initialised, and are not used again.
        unsafe { ptr::drop_in_place::<[T]>(&mut **self) };
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn a_mapped_vec_agrees_with_a_vec_and_drops_what_is_left() {
        let (mut mapped, mut plain, owner) = (MappedVec::new(), Vec::new(), Rc::new(()));
        for step in 0..3000 {
            let index = step * 7 % (plain.len() + 1);
            assert!(mapped.insert(index, (step, Rc::clone(&owner))).is_ok());
            plain.insert(index, step);
            if step % 3 == 0 {
                let index = step * 5 % plain.len();
                assert_eq!(mapped.remove(index).unwrap().0, plain.remove(index));
            }
        }
        assert!(mapped.iter().map(|it| it.0).eq(plain) && mapped.remove(2000).is_none());
        drop(mapped);
        assert_eq!(Rc::strong_count(&owner), 1);
    }
}
