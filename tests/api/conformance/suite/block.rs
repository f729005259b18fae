//! A block whose every granted byte holds a pattern of its own, checked at each step.

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::NonNull;

use super::{AllocError, Allocator};

/// A prime, so that contents copied to a wrong page do not match.
const PERIOD: usize = 4093;
static ZEROS: [u8; PERIOD] = [0; PERIOD];
static NOISE: [u8; 2 * PERIOD] = {
    let (mut noise, mut index, mut state) = ([0; 2 * PERIOD], 0, 1u64);
    while index < noise.len() {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        noise[index] = (state >> 56) as u8 | 1;
        index += 1;
    }
    noise
};

/// Must always be given the allocator that it came from.
pub(super) struct Block {
    memory: NonNull<[u8]>,
    pub(super) layout: Layout,
    pattern: &'static [u8],
}

// SAFETY: it owns its memory, which `Allocator` makes valid on any thread.
unsafe impl Send for Block {}

impl Block {
    pub(super) fn allocate(
        allocator: &dyn Allocator,
        layout: Layout,
        zeroed: bool,
        seed: usize,
    ) -> Result<Self, AllocError> {
        let memory =
            if zeroed { allocator.allocate_zeroed(layout) } else { allocator.allocate(layout) }?;
        let mut block = Self { memory, layout, pattern: &NOISE[seed % PERIOD..][..PERIOD] };
        block.check_shape(allocator);
        assert!(!zeroed || block.starts_with(&ZEROS, layout.size()), "not zeroed: {layout:?}");
        block.fill();
        Ok(block)
    }

    pub(super) fn reallocate(
        &mut self,
        allocator: &dyn Allocator,
        new: Layout,
    ) -> Result<(), AllocError> {
        self.check_contents();
        let old = self.layout;
        // SAFETY: the block is live in this allocator with this layout.
        let outcome = unsafe { allocator.reallocate(self.memory.cast(), old, new) };
        self.memory = outcome.inspect_err(|_| self.check_contents())?;
        self.layout = new;
        self.check_shape(allocator);
        let kept = old.size().min(new.size());
        assert!(self.starts_with(self.pattern, kept), "contents lost from {old:?} to {new:?}");
        self.fill();
        Ok(())
    }

    pub(super) fn free(self, allocator: &dyn Allocator) {
        self.check_contents();
        // SAFETY: the block is live in this allocator with this layout, and is consumed.
        let freed = unsafe { allocator.deallocate(self.memory.cast(), self.layout) };
        assert_eq!(freed, self.granted());
    }

    pub(super) fn granted(&self) -> usize {
        self.memory.len()
    }

    pub(super) fn addresses(&self) -> Range<usize> {
        let start = self.memory.addr().get();
        start..start + self.granted()
    }

    fn check_shape(&self, allocator: &dyn Allocator) {
        let (layout, granted) = (self.layout, self.granted());
        assert!(self.addresses().start.is_multiple_of(layout.align()), "misaligned: {layout:?}");
        assert!(granted >= layout.size(), "{granted} bytes for {layout:?}");
        assert_eq!(granted == 0, layout.size() == 0);
        // SAFETY: the block is live in this allocator with this layout.
        assert_eq!(unsafe { allocator.granted_size(self.memory.cast(), layout) }, granted);
    }

    fn check_contents(&self) {
        assert!(self.starts_with(self.pattern, self.granted()), "overwritten: {:?}", self.layout);
    }

    fn starts_with(&self, pattern: &[u8], len: usize) -> bool {
        // SAFETY: callers ask only about granted bytes that were written or zeroed.
        let bytes = unsafe { std::slice::from_raw_parts(self.memory.cast().as_ptr(), len) };
        bytes.chunks(PERIOD).all(|chunk: &[u8]| chunk == &pattern[..chunk.len()])
    }

    fn fill(&mut self) {
        for offset in (0..self.granted()).step_by(PERIOD) {
            let (source, len) = (self.pattern.as_ptr(), PERIOD.min(self.granted() - offset));
            // SAFETY: the range is within the granted size, and the pattern is at least as long.
            unsafe { self.memory.cast::<u8>().add(offset).as_ptr().copy_from(source, len) };
        }
    }
}
