//! How to get from one instruction's frame to its caller's, and the cache of such rules.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use bytemuck::{CheckedBitPattern, NoUninit};

use super::key::{Tags, address_of};
use super::layout::{RuleSlot, Store};
use crate::os;

/// Where the caller's stack pointer is. DWARF calls that the CFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit)]
#[repr(u8)]
pub(super) enum Step {
    /// The tables have no rule, or one that needs other registers.
    Unknown,
    /// The thread's first function.
    Outermost,
    /// At an offset from the stack pointer.
    FromStack,
    /// At an offset from the frame pointer.
    FromFrame,
    /// Saved at an offset from the frame pointer, by a function that realigns its stack. The
    /// caller's frame pointer is saved at an offset from there too.
    Realigned,
    /// The kernel saved all registers at offsets from the stack pointer, for a signal handler.
    Signal,
}

/// What became of the caller's frame pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit)]
#[repr(u8)]
pub(super) enum FramePointer {
    Lost,
    Kept,
    Saved,
}

/// Registers are saved at offsets from the caller's stack pointer, unless `step` says otherwise.
#[derive(Clone, Copy, Debug, CheckedBitPattern, NoUninit)]
#[repr(C)]
pub(super) struct Rule {
    /// For code in no object, this is instead the word of code at its address, which shows whether
    /// something else has been mapped there since.
    pub(super) stack_offset: i32,
    pub(super) return_offset: i32,
    pub(super) frame_offset: i32,
    /// The object's index plus one, or 0.
    pub(super) object: u16,
    pub(super) step: Step,
    pub(super) frame_pointer: FramePointer,
}

impl Rule {
    pub(super) const UNKNOWN: Self = Self {
        stack_offset: 0,
        return_offset: 0,
        frame_offset: 0,
        object: 0,
        step: Step::Unknown,
        frame_pointer: FramePointer::Lost,
    };
}

/// A sequence lock that nobody waits for: a slot that is being written is a miss.
impl RuleSlot {
    #[inline(always)]
    fn get(&self, address: usize) -> Option<Rule> {
        // Acquire pairs with the Release store in `set`.
        let version = self.version.load(Acquire);
        if self.address.load(Relaxed) != address as u64 {
            return None;
        }
        let words = [self.rule[0].load(Relaxed), self.rule[1].load(Relaxed)];
        // Pairs with the fence in `set`: whoever saw a new word also sees a new version.
        fence(Acquire);
        (self.version.load(Relaxed) == version & !1).then_some(())?;
        bytemuck::checked::try_cast(words).ok()
    }

    fn set(&self, address: usize, rule: Rule) {
        let even = self.version.load(Relaxed) & !1;
        // Acquire pairs with the last writer's Release.
        if self.version.compare_exchange(even, even + 1, Acquire, Relaxed).is_ok() {
            fence(Release);
            let words: [u64; 2] = bytemuck::cast(rule);
            self.address.store(address as u64, Relaxed);
            self.rule.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
            self.version.store(even + 2, Release);
        }
    }
}

impl Store {
    #[inline(always)]
    fn slots(&self, address: usize) -> &[RuleSlot; 2] {
        &self.rules[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % self.rules.len()]
    }

    #[inline(always)]
    pub(super) fn cached_rule(&self, address: usize) -> Option<Rule> {
        let [first, second] = self.slots(address);
        first.get(address).or_else(|| second.get(address))
    }

    /// By the next sample the rules have left the CPU's caches, and a walk would wait for each in
    /// turn. Stacks mostly share their frames, so this fetches those of the last one all at once.
    pub(super) fn prefetch_likely_rules(&self) {
        let key = &self.image.sites[self.latest_site.usize()].key;
        for frame in &key[Tags::of(key).frames()] {
            os::prefetch(self.slots(address_of(frame.get()) as usize).as_ptr().addr());
        }
    }

    /// Replaces this address's old rule, or else the two slots take turns.
    pub(super) fn cache_rule(&self, address: usize, rule: Rule) {
        let slots = self.slots(address);
        let own = slots.iter().find(|slot| slot.address.load(Relaxed) == address as u64);
        let older = slots.iter().min_by_key(|slot| slot.version.load(Relaxed));
        own.or(older).inspect(|slot| slot.set(address, rule));
    }
}
