//! A thread's free blocks: one stack of addresses per class.

use std::ptr;

use super::size_class::{CLASSES, Class, most_cached};
use super::thread_stats::Charge;
use crate::os::{LARGEST_PAGE, discard_in_place, prefetch};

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

/// Every bin starts with this many slots, packed together so that a thread which allocates little
/// touches few pages.
const FIRST_SLOTS: usize = 16;

/// Where each class's full set of slots begins, and where the last one ends.
const FULL_SLOTS_AT: [u32; CLASSES + 1] = {
    let (mut table, mut index) = ([(CLASSES * (LOOKAHEAD + FIRST_SLOTS)) as u32; CLASSES + 1], 0);
    while index < CLASSES {
        let needed =
            if most_cached(index) > FIRST_SLOTS { LOOKAHEAD + most_cached(index) } else { 0 };
        table[index + 1] = table[index] + needed as u32;
        index += 1;
    }
    table
};

/// Whole pages, so that all can be given back.
pub(super) const SLOTS: usize =
    (FULL_SLOTS_AT[CLASSES] as usize).next_multiple_of(LARGEST_PAGE / size_of::<usize>());

/// For each class, `floor <= top <= ceiling`, all within or at the end of either its first or its full
/// set of slots, of which `LOOKAHEAD` lie below `floor`; or all null. An array for each field lets the
/// class index it with no arithmetic.
pub(super) struct Bins {
    tops: [*mut usize; CLASSES],
    floors: [*mut usize; CLASSES],
    ceilings: [*mut usize; CLASSES],
    /// Here, because counting needs them on every call.
    charges: [Charge; CLASSES],
    slots: *mut usize,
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
        Self {
            tops: none,
            floors: none,
            ceilings: none,
            charges,
            slots: ptr::null_mut(),
            medium_bytes: 0,
        }
    }

    /// Every bin starts with no capacity, and earns it by missing.
    pub(super) fn new(slots: &'static mut [usize; SLOTS]) -> Self {
        // One pointer for all, since `release_slots` reaches across the bins.
        let mut bins = Self { slots: slots.as_mut_ptr(), ..Self::without_slots() };
        bins.set_charges(false);
        bins.start_afresh();
        bins
    }

    fn start_afresh(&mut self) {
        for (index, floor) in self.floors.iter_mut().enumerate() {
            *floor = self.slots.wrapping_add(index * (LOOKAHEAD + FIRST_SLOTS) + LOOKAHEAD);
        }
        (self.tops, self.ceilings) = (self.floors, self.floors);
    }

    pub(super) fn set_charges(&mut self, is_wary: bool) {
        for class in Class::all() {
            self.charges[class.index()] = Charge::of(class.size(), is_wary);
        }
    }

    /// Gives the slots' memory back to the kernel. Every bin must be empty.
    pub(super) fn release_slots(&mut self) {
        assert!(self.tops == self.floors && !self.slots.is_null());
        self.start_afresh();
        let bytes = size_of::<[usize; SLOTS]>();
        // SAFETY: the slots are ours, and zeros are valid.
        discard_in_place(unsafe { std::slice::from_raw_parts_mut(self.slots.cast(), bytes) });
    }

    /// Changes a bin's capacity, as far as its slots and the blocks in it allow.
    #[inline]
    pub(super) fn resize(&mut self, class: Class, change: impl FnOnce(usize) -> usize) -> Bin<'_> {
        let (index, bin) = (class.index(), self.of(class));
        let (len, before, old_floor) = (bin.len(), bin.capacity(), *bin.floor);
        if !self.slots.is_null() {
            let capacity = change(before).min(MOST_CACHED[index].into()).max(len);
            let full_floor = self.slots.wrapping_add(FULL_SLOTS_AT[index] as usize + LOOKAHEAD);
            let floor = if capacity > FIRST_SLOTS { full_floor } else { old_floor };
            if floor != old_floor {
                // SAFETY: the class's two sets of slots are ours and apart, and both hold `len`.
                unsafe { floor.copy_from_nonoverlapping(old_floor, len) };
                (self.floors[index], self.tops[index]) = (floor, floor.wrapping_add(len));
            }
            if floor != old_floor || (before == 0 && capacity > 0) {
                // Prefetching address zero would cost a page walk each time. Set this late, the
                // slots of unused classes stay untouched.
                let decoys = [floor.addr(); LOOKAHEAD];
                // SAFETY: these slots below `floor` are ours.
                unsafe { floor.sub(LOOKAHEAD).cast::<[usize; LOOKAHEAD]>().write(decoys) };
            }
            self.ceilings[index] = floor.wrapping_add(capacity);
        }
        self.of(class)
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

    /// Pops the top block if `accept` makes something of it.
    #[inline(always)]
    pub(super) fn pop_with<T>(&mut self, accept: impl FnOnce(usize) -> Option<T>) -> Option<T> {
        let top = *self.top;
        if top == *self.floor {
            return None;
        }
        // SAFETY: `top` is above `floor`, so the slot below it is ours, and `LOOKAHEAD` more.
        unsafe {
            let outcome = accept(top.sub(1).read())?;
            *self.top = top.sub(1);
            prefetch(top.sub(1 + LOOKAHEAD).read());
            Some(outcome)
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
    fn a_bin_keeps_its_blocks_as_it_outgrows_its_first_slots() {
        let mut bins = Bins::new(vec![0; SLOTS].leak().try_into().unwrap());
        let blocks = |class: Class, count: usize| (0..count).map(move |n| 1000 * class.size() + n);
        for class in Class::all() {
            let mut bin = bins.resize(class, |_| FIRST_SLOTS);
            assert!(blocks(class, FIRST_SLOTS).all(|block| bin.push(block)));
        }
        let end_of_first_slots = bins.slots.wrapping_add(FULL_SLOTS_AT[0] as usize);
        assert!(bins.ceilings.iter().all(|&ceiling| ceiling <= end_of_first_slots));
        for class in Class::all() {
            let mut bin = bins.resize(class, |_| usize::MAX);
            assert!(blocks(class, bin.capacity()).skip(FIRST_SLOTS).all(|block| bin.push(block)));
        }
        for class in Class::all() {
            let popped = std::iter::from_fn(|| bins.of(class).pop());
            assert!(popped.eq(blocks(class, most_cached(class.index())).rev()), "{class:?}");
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
