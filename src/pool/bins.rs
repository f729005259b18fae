//! A thread's free blocks: one stack of addresses per class.

use std::ptr;

use super::size_class::{CLASSES, Class, most_cached};
use super::thread_stats::Charge;
use crate::os::{Kernel, Linux, discard_in_place, prefetch};

/// A pop prefetches the block this many places further down. Nothing else reads a free block, so
/// without that a caller's first writes wait for memory one after another.
const LOOKAHEAD: usize = 4;

const MOST_CACHED: [u16; CLASSES] = {
    let (mut table, mut index) = ([0; CLASSES], 0);
    while index < CLASSES {
        table[index] = most_cached(index) as u16;
        index += 1;
    }
    table
};

pub(super) const SLOTS: usize = {
    let (mut slots, mut index) = (0, 0);
    while index < CLASSES {
        slots += LOOKAHEAD + most_cached(index);
        index += 1;
    }
    // Whole pages, so that all can be given back.
    slots.next_multiple_of(512)
};

/// For each class, `floor <= top <= ceiling`, all within or at the end of the class's own slots, of
/// which `LOOKAHEAD` lie below `floor`; or all null. An array for each field lets the class index it
/// with no arithmetic.
pub(super) struct Bins {
    tops: [*mut usize; CLASSES],
    floors: [*mut usize; CLASSES],
    ceilings: [*mut usize; CLASSES],
    /// Here, because counting needs them on every call.
    charges: [Charge; CLASSES],
    /// The bytes in the medium classes, which share one budget.
    pub(super) medium_bytes: usize,
}

// SAFETY: the pointers lead only to slots that this value has to itself.
unsafe impl Send for Bins {}

/// One class's stack.
pub(super) struct Bin<'a> {
    top: &'a mut *mut usize,
    floor: &'a *mut usize,
    ceiling: &'a mut *mut usize,
    charge: Charge,
}

impl Bins {
    /// Bins that are always both empty and full.
    pub(super) const fn without_slots() -> Self {
        let none = [ptr::null_mut(); CLASSES];
        let charges = [Charge::of(0, false); CLASSES];
        Self { tops: none, floors: none, ceilings: none, charges, medium_bytes: 0 }
    }

    /// Every bin starts with no capacity, and earns it by missing.
    pub(super) fn new(slots: &'static mut [usize; SLOTS]) -> Self {
        let mut bins = Self::without_slots();
        // One pointer for all, since `release_slots` reaches across the bins.
        let mut rest = slots.as_mut_ptr();
        for class in Class::all() {
            bins.floors[class.index()] = rest.wrapping_add(LOOKAHEAD);
            bins.charges[class.index()] = Charge::of(class.size(), false);
            rest = rest.wrapping_add(LOOKAHEAD + most_cached(class.index()));
        }
        Self { tops: bins.floors, ceilings: bins.floors, ..bins }
    }

    pub(super) fn set_charges(&mut self, is_wary: bool) {
        for class in Class::all() {
            self.charges[class.index()] = Charge::of(class.size(), is_wary);
        }
    }

    /// Gives the slots' memory back to the kernel. Every bin must be empty.
    pub(super) fn release_slots(&mut self) {
        assert!(self.tops == self.floors && !self.floors[0].is_null());
        self.ceilings = self.floors;
        let page = Linux.page_size();
        let bytes = size_of::<[usize; SLOTS]>() / page * page;
        // SAFETY: the slots begin this far below the first floor, and are ours. Zeros are valid.
        discard_in_place(unsafe {
            std::slice::from_raw_parts_mut(self.floors[0].sub(LOOKAHEAD).cast(), bytes)
        });
    }

    /// Changes a bin's capacity, as far as its slots and the blocks in it allow.
    #[inline]
    pub(super) fn resize(&mut self, class: Class, change: impl FnOnce(usize) -> usize) -> Bin<'_> {
        let bin = self.of(class);
        if !bin.floor.is_null() {
            let capacity = change(bin.capacity()).min(MOST_CACHED[class.index()].into());
            if bin.capacity() == 0 && capacity > 0 {
                // Prefetching address zero would cost a page walk each time. Set this late, the
                // slots of unused classes stay untouched.
                let decoys = [bin.floor.addr(); LOOKAHEAD];
                // SAFETY: these slots below `floor` are ours.
                unsafe { bin.floor.sub(LOOKAHEAD).cast::<[usize; LOOKAHEAD]>().write(decoys) };
            }
            *bin.ceiling = bin.floor.wrapping_add(capacity.max(bin.len()));
        }
        bin
    }

    #[inline(always)]
    pub(super) fn of(&mut self, class: Class) -> Bin<'_> {
        let index = class.index();
        // SAFETY: a class's index is always below `CLASSES`.
        unsafe { std::hint::assert_unchecked(index < CLASSES) };
        let (floor, charge) = (&self.floors[index], self.charges[index]);
        Bin { top: &mut self.tops[index], floor, ceiling: &mut self.ceilings[index], charge }
    }
}

impl Bin<'_> {
    #[inline(always)]
    pub(super) fn charge(&self) -> Charge {
        self.charge
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<usize> {
        if *self.top == *self.floor {
            return None;
        }
        // SAFETY: `top` is above `floor`, so the slot below it is ours, and `LOOKAHEAD` more.
        unsafe {
            *self.top = self.top.sub(1);
            prefetch(self.top.sub(LOOKAHEAD).read());
            Some(self.top.read())
        }
    }

    /// Returns `false` if the bin is full.
    #[inline(always)]
    pub(super) fn push(&mut self, block: usize) -> bool {
        let top = *self.top;
        if top == *self.ceiling {
            return false;
        }
        // SAFETY: `top` is below `ceiling`, so its slot is ours.
        unsafe {
            top.write(block);
            *self.top = top.add(1);
        }
        true
    }

    pub(super) fn len(&self) -> usize {
        (self.top.addr() - self.floor.addr()) / size_of::<usize>()
    }

    pub(super) fn capacity(&self) -> usize {
        (self.ceiling.addr() - self.floor.addr()) / size_of::<usize>()
    }

    /// The slots up to the capacity, the oldest block first.
    fn slots(&mut self) -> &mut [usize] {
        if self.floor.is_null() {
            return &mut [];
        }
        // SAFETY: the slots from `floor` to `ceiling` are ours, and were initialised to zero.
        unsafe { std::slice::from_raw_parts_mut(*self.floor, self.capacity()) }
    }

    /// Lets `source` add up to `most` blocks, and say how many. Its first will be popped first.
    pub(super) fn refill(&mut self, most: usize, source: impl FnOnce(&mut [usize]) -> usize) {
        let len = self.len();
        let vacant = &mut self.slots()[len..];
        let most = most.min(vacant.len());
        let added = source(&mut vacant[..most]);
        debug_assert!(added <= most);
        vacant[..added].reverse();
        *self.top = self.top.wrapping_add(added);
    }

    /// Hands the oldest blocks to `sink`, until only `kept` are left.
    pub(super) fn spill(&mut self, kept: usize, sink: impl FnOnce(&[usize])) {
        let len = self.len();
        if len > kept {
            let blocks = &mut self.slots()[..len];
            sink(&blocks[..len - kept]);
            blocks.copy_within(len - kept.., 0);
            *self.top = self.floor.wrapping_add(kept);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bin_that_comes_into_use_leaves_its_full_neighbour_alone() {
        let mut bins = Bins::new(vec![0; SLOTS].leak().try_into().unwrap());
        let blocks = |class: Class| (0..most_cached(class.index())).map(move |n| n + class.size());
        for class in Class::all() {
            let mut bin = bins.resize(class, |_| usize::MAX);
            assert!(blocks(class).all(|block| bin.push(block)) && !bin.push(0));
        }
        for class in Class::all() {
            let popped = std::iter::from_fn(|| bins.of(class).pop());
            assert!(popped.eq(blocks(class).rev()), "{class:?}");
        }
    }

    #[test]
    fn emptying_a_cache_writes_to_no_slot_of_an_unused_class() {
        let mut bins = Bins::new(vec![0; SLOTS].leak().try_into().unwrap());
        for class in Class::all() {
            let floor = *bins.resize(class, |capacity| capacity / 2).floor;
            // SAFETY: `LOOKAHEAD` slots lie below `floor`.
            let decoy = || unsafe { floor.sub(LOOKAHEAD).read() };
            assert_eq!(decoy(), 0, "{class:?}");
            bins.resize(class, |_| 1);
            assert_ne!(decoy(), 0, "{class:?}");
        }
    }
}
