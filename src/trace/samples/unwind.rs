//! Walks the calling thread's stack, inside `malloc`.
//!
//! The caller may hold the loader's lock or libgcc's, so this calls neither, allocates nothing and
//! uses no thread-local storage but the thread record. Whatever it cannot follow ends the walk.

use super::key::ADDRESS_BITS;
use super::layout::{MOST_FRAMES, Store};
use super::rule::{FramePointer, Rule, Step};
use super::tables;
use crate::os::peek::{self, Registers, StackReader, Window};
use crate::pool::Thread;

/// The objects that this walk has found still loaded, by their numbers.
struct Checked([u16; 16]);

impl Checked {
    #[inline(always)]
    fn slot(&mut self, object: u16) -> &mut u16 {
        &mut self.0[usize::from(object) % 16]
    }
}

impl Store {
    /// Fills `frames`, innermost first. Returns their number, and whether they reach the thread's
    /// first function.
    #[inline(never)]
    pub(super) fn walk(&self, frames: &mut [u64; MOST_FRAMES]) -> (usize, bool) {
        let (mut at, mut stack) = (Registers::here(), StackReader::new(&Thread::current().stack));
        let mut checked = Checked([0; _]);
        for (depth, frame) in frames.iter_mut().enumerate() {
            let Some(rule) = self.rule_at(at.instruction, &mut checked) else {
                return (depth, false);
            };
            *frame = at.instruction as u64 | u64::from(rule.object) << ADDRESS_BITS;
            match caller(at, rule, &mut stack) {
                Some(caller) => at = caller,
                None => return (depth + 1, rule.step == Step::Outermost),
            }
        }
        (MOST_FRAMES, false)
    }

    /// `None` if there can be no code at `address`.
    #[inline(always)]
    fn rule_at(&self, address: usize, checked: &mut Checked) -> Option<Rule> {
        match self.cached_rule(address) {
            Some(rule) if rule.object != 0 && *checked.slot(rule.object) == rule.object => {
                Some(rule)
            }
            cached => {
                let rule = cached.filter(|rule| self.still_holds(rule, address));
                let rule = rule.or_else(|| self.find_rule(address))?;
                *checked.slot(rule.object) = rule.object;
                Some(rule)
            }
        }
    }

    #[inline(never)]
    fn still_holds(&self, rule: &Rule, address: usize) -> bool {
        match usize::from(rule.object).checked_sub(1) {
            Some(index) => self.image.objects[index].is_still_loaded(),
            None => peek::holds(address & !3, rule.stack_offset as u32) == Some(true),
        }
    }

    #[cold]
    #[inline(never)]
    fn find_rule(&self, address: usize) -> Option<Rule> {
        (address >> ADDRESS_BITS == 0).then_some(())?;
        let rule = match self.object_at(address).ok()? {
            Some(index) => {
                let object = &self.image.objects[index];
                let rule = tables::rule_at(object, address).unwrap_or(Rule::UNKNOWN);
                // Otherwise the tables that were read may have been another object's.
                object.is_still_loaded().then_some(Rule { object: index as u16 + 1, ..rule })?
            }
            None => Rule { stack_offset: word_of_code(address)?, ..Rule::UNKNOWN },
        };
        self.cache_rule(address, rule);
        Some(rule)
    }
}

#[inline(never)]
fn word_of_code(address: usize) -> Option<i32> {
    Window::new().read(address & !3)
}

#[inline(always)]
fn caller(at: Registers, rule: Rule, memory: &mut StackReader) -> Option<Registers> {
    let plus = |base: usize, offset: i32| base.wrapping_add_signed(offset as isize);
    // The caller's stack pointer, and what the two saved registers' offsets are from.
    let (stack, return_base, frame_base) = match rule.step {
        Step::FromStack | Step::FromFrame => {
            let base = if rule.step == Step::FromStack { at.stack } else { at.frame };
            let stack = plus(base, rule.stack_offset);
            // A stack only rises, which also keeps corrupt frames from leading in a circle.
            (stack > at.stack).then_some((stack, stack, stack))?
        }
        Step::Realigned => {
            let stack = memory.word(plus(at.frame, rule.stack_offset))?;
            (stack > at.stack).then_some((stack, stack, at.frame))?
        }
        // The handler may have a stack of its own.
        Step::Signal => (memory.word(plus(at.stack, rule.stack_offset))?, at.stack, at.stack),
        Step::Unknown | Step::Outermost => return None,
    };
    let frame = match rule.frame_pointer {
        FramePointer::Kept => at.frame,
        FramePointer::Saved => memory.word(plus(frame_base, rule.frame_offset))?,
        FramePointer::Lost => 0,
    };
    let resumes_at = peek::unsigned(memory.word(plus(return_base, rule.return_offset))?);
    // A call can be its function's last instruction, so the rule is that of the call itself.
    let instruction = resumes_at.checked_sub(usize::from(rule.step != Step::Signal))?;
    Some(Registers { instruction, stack, frame })
}
