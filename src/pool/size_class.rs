//! Size classes: steps of 16 bytes up to 128, then four to each doubling.
//!
//! Small classes are cut from slabs. Medium ones are spans of their own, and have classes only so
//! that threads can cache them. Anything larger is a span of whole pages.

use crate::types::{KIB, MIB};

/// The unit of spans, whatever the kernel's page size.
pub(crate) const PAGE: usize = 8 * KIB;
pub(crate) const MIN_ALIGN: usize = 16;
pub(crate) const SMALL_MAX: usize = 32 * KIB;
pub(crate) const MEDIUM_MAX: usize = MIB;
pub(super) const SMALL_CLASSES: usize = 40;
pub(super) const CLASSES: usize = 60;
/// A slab's free map is one cache line.
pub(super) const MAX_SLAB_BLOCKS: usize = 512;

/// Always below `CLASSES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Class(usize);

const fn size_of_class(index: usize) -> usize {
    if index < 8 { (index + 1) * MIN_ALIGN } else { (5 + index % 4) << (index / 4 + 3) }
}

const fn class_of_size(size: usize) -> usize {
    let below = size.saturating_sub(1);
    if size <= 128 {
        return below / MIN_ALIGN;
    }
    let doubling = below.ilog2() as usize;
    4 * (doubling - 6) + (below >> (doubling - 2))
}

/// A table instead of the formula, whose branch mispredicts on mixed sizes.
static SMALL_BY_GRANULES: [u8; SMALL_MAX / MIN_ALIGN + 1] = {
    let mut table = [0; SMALL_MAX / MIN_ALIGN + 1];
    let mut granules = 0;
    while granules < table.len() {
        table[granules] = class_of_size(granules * MIN_ALIGN) as u8;
        granules += 1;
    }
    table
};

#[derive(Clone, Copy)]
pub(super) struct SlabShape {
    pub(super) bytes: usize,
    pub(super) blocks: usize,
    /// `offset * reciprocal >> 32` is a block's index.
    pub(super) reciprocal: usize,
}

static SLAB_SHAPES: [SlabShape; SMALL_CLASSES] = {
    let mut shapes = [SlabShape { bytes: 0, blocks: 0, reciprocal: 0 }; SMALL_CLASSES];
    let mut index = 0;
    while index < SMALL_CLASSES {
        let size = size_of_class(index);
        let wanted_blocks = match size {
            0..=128 => 256,
            129..=8192 => 32 * KIB / size,
            _ => 4,
        };
        let mut bytes = (size * wanted_blocks).next_multiple_of(PAGE);
        while bytes % size > bytes / 64 {
            bytes += PAGE;
        }
        shapes[index] =
            SlabShape { bytes, blocks: bytes / size, reciprocal: (1usize << 32).div_ceil(size) };
        index += 1;
    }
    shapes
};

impl Class {
    /// The small class whose blocks all fit the request, if there is one.
    #[inline(always)]
    pub(crate) fn small(size: usize, align: usize) -> Option<Self> {
        // Slabs start on a page, and a size that is a multiple of the alignment always lands in a
        // class that is one too.
        let size = match align {
            0..=MIN_ALIGN => size,
            _ if align <= PAGE && size <= SMALL_MAX => {
                std::hint::cold_path();
                (size.max(1) + align - 1) & !(align - 1)
            }
            _ => return None,
        };
        (size <= SMALL_MAX).then(|| Self(SMALL_BY_GRANULES[(size + 15) >> 4].into()))
    }

    /// The medium class of a span for `size` bytes, if there is one.
    #[inline]
    pub(super) fn medium(size: usize) -> Option<Self> {
        (SMALL_MAX < size && size <= MEDIUM_MAX).then(|| Self(class_of_size(size)))
    }

    #[inline(always)]
    pub(super) fn from_index(index: u32) -> Option<Self> {
        (index < CLASSES as u32).then_some(Self(index as usize))
    }

    #[inline(always)]
    pub(super) fn small_from_index(index: u32) -> Option<Self> {
        (index < SMALL_CLASSES as u32).then_some(Self(index as usize))
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES).map(Self)
    }

    #[inline(always)]
    pub(super) const fn index(self) -> usize {
        self.0
    }

    #[inline]
    pub(crate) fn is_small(self) -> bool {
        self.index() < SMALL_CLASSES
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        size_of_class(self.index())
    }

    #[inline]
    pub(super) fn slab_shape(self) -> &'static SlabShape {
        &SLAB_SHAPES[self.index()]
    }
}

/// The most blocks of a class that a thread may cache.
pub(super) const fn most_cached(index: usize) -> usize {
    match 256 * KIB / size_of_class(index) {
        0..16 => 16,
        blocks @ 16..512 => blocks,
        _ => 512,
    }
}

/// The length of the span that holds a block of `size` bytes by itself.
#[inline]
pub(super) fn span_bytes(size: usize) -> usize {
    Class::medium(size).map_or(size.max(1).next_multiple_of(PAGE), Class::size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_small_request_gets_the_tightest_aligned_class() {
        for align in (0..=PAGE.ilog2()).map(|shift| 1 << shift) {
            for size in 0..=SMALL_MAX {
                let fits =
                    |class: &Class| class.size() >= size && class.size().is_multiple_of(align);
                assert_eq!(Class::small(size, align), Class::all().find(fits), "{size} {align}");
            }
        }
        assert_eq!(Class::small(SMALL_MAX + 1, 1), None);
        assert_eq!(Class::small(usize::MAX, 64), None);
        assert_eq!(Class::small(1, 2 * PAGE), None);
    }

    #[test]
    fn medium_classes_are_whole_pages_and_end_at_the_limit() {
        let medium: Vec<_> = Class::all().filter(|class| !class.is_small()).collect();
        assert!(medium.iter().all(|class| class.size().is_multiple_of(PAGE)));
        assert!(medium.iter().all(|&class| Class::medium(class.size()) == Some(class)));
        assert_eq!(span_bytes(SMALL_MAX + 1), medium[0].size());
        assert_eq!(medium.last().unwrap().size(), MEDIUM_MAX);
    }

    #[test]
    fn slabs_fit_their_free_map_and_divide_exactly() {
        for class in Class::all().filter(|class| class.is_small()) {
            let shape = class.slab_shape();
            assert!((2..=MAX_SLAB_BLOCKS).contains(&shape.blocks), "{}", class.size());
            for offset in 0..shape.bytes {
                assert_eq!((offset * shape.reciprocal) >> 32, offset / class.size());
            }
        }
    }
}
