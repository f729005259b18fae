//! Works out an instruction's [`Rule`] from its object's `.eh_frame`.
//!
//! gimli finds and parses the entry. Its own evaluator tracks every register, which takes more
//! stack than a small thread has, so this one follows only the three that a walk needs.

use gimli::{
    BaseAddresses, CallFrameInstruction as Instruction, EhFrame, EhFrameHdr, FrameDescriptionEntry,
    Reader, Register, UnwindExpression, UnwindSection, Vendor,
};

use super::layout::Object;
use super::rule::{FramePointer, Rule, Step};
use super::section::Section;
use crate::os::peek::Window;

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");
const STACK_POINTER: Register = if IS_AARCH64 { gimli::AArch64::SP } else { gimli::X86_64::RSP };
const FRAME_POINTER: Register = if IS_AARCH64 { gimli::AArch64::X29 } else { gimli::X86_64::RBP };

type Table<'a> = EhFrame<Section<'a>>;
type Entry<'a> = FrameDescriptionEntry<Section<'a>>;

/// Where a value of the caller's is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Unchanged,
    Undefined,
    /// Somewhere that a walk does not follow.
    Elsewhere,
    /// It is this register plus an offset.
    Sum(Register, i32),
    /// In memory, at an offset from this register.
    Near(Register, i32),
    /// In memory, at an offset from the caller's stack pointer.
    InFrame(i32),
}

#[derive(Clone, Copy)]
struct Row {
    stack: Place,
    frame: Place,
    returns_to: Place,
}

/// `None` if the tables have no rule that a walk can follow.
#[inline(never)]
pub(super) fn rule_at(object: &Object, address: usize) -> Option<Rule> {
    let mut memory = Window::new();
    let segment = object.open_tables(&mut memory);
    let section =
        |start| segment.contains(&start).then(|| Section::new(&memory, start, segment.end));
    let bases = BaseAddresses::default().set_eh_frame_hdr(object.tables.get());
    let header = EhFrameHdr::from(section(object.tables.usize())?).parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let (mut table, bases) = (Table::from(section(start as usize)?), bases.set_eh_frame(start));
    table.set_vendor(if IS_AARCH64 { Vendor::AArch64 } else { Vendor::Default });
    // A wild count would overflow in gimli's search.
    let index = header.table().filter(|it| it.iter(&bases).size_hint().0 < segment.len())?;
    let entry =
        index.fde_for_address(&table, &bases, address as u64, Table::cie_from_offset).ok()?;
    row_at(&table, &bases, &entry, address as u64)?.rule(entry.is_signal_trampoline())
}

#[inline(never)]
fn row_at(table: &Table, bases: &BaseAddresses, entry: &Entry, address: u64) -> Option<Row> {
    let common = entry.cie();
    let scaled =
        |offset: i64| i32::try_from(offset.checked_mul(common.data_alignment_factor())?).ok();
    let mut row =
        Row { stack: Place::Elsewhere, frame: Place::Unchanged, returns_to: Place::Unchanged };
    let (mut remembered, mut depth) = ([row; 4], 0usize);
    let mut location = entry.initial_address();
    for mut instructions in [common.instructions(table, bases), entry.instructions(table, bases)] {
        let initial = row;
        while location <= address
            && let Some(instruction) = instructions.next().ok()?
        {
            let mut save = |register, frame, returns_to| match register {
                FRAME_POINTER => row.frame = frame,
                _ if register == common.return_address_register() => row.returns_to = returns_to,
                _ => {}
            };
            let mut set = |register, place| save(register, place, place);
            match instruction {
                Instruction::SetLoc { address } => location = address,
                Instruction::AdvanceLoc { delta } => {
                    let bytes = u64::from(delta).checked_mul(common.code_alignment_factor())?;
                    location = location.checked_add(bytes)?;
                }
                Instruction::DefCfa { register, offset } => {
                    row.stack = Place::Sum(register, offset.try_into().ok()?);
                }
                Instruction::DefCfaSf { register, factored_offset } => {
                    row.stack = Place::Sum(register, scaled(factored_offset)?);
                }
                Instruction::DefCfaRegister { register } => row.move_stack(Some(register), None),
                Instruction::DefCfaOffset { offset } => {
                    row.move_stack(None, Some(offset.try_into().ok()?));
                }
                Instruction::DefCfaOffsetSf { factored_offset } => {
                    row.move_stack(None, Some(scaled(factored_offset)?));
                }
                Instruction::DefCfaExpression { expression } => {
                    row.stack = near(table, expression, &[gimli::DW_OP_deref.0]);
                }
                Instruction::Offset { register, factored_offset } => {
                    set(register, Place::InFrame(scaled(factored_offset.try_into().ok()?)?));
                }
                Instruction::OffsetExtendedSf { register, factored_offset } => {
                    set(register, Place::InFrame(scaled(factored_offset)?));
                }
                Instruction::Expression { register, expression } => {
                    set(register, near(table, expression, &[]));
                }
                Instruction::Undefined { register } => set(register, Place::Undefined),
                Instruction::SameValue { register } => set(register, Place::Unchanged),
                Instruction::ValOffset { register, .. }
                | Instruction::ValOffsetSf { register, .. }
                | Instruction::ValExpression { register, .. }
                | Instruction::Register { dest_register: register, .. } => {
                    set(register, Place::Elsewhere);
                }
                Instruction::Restore { register } => {
                    save(register, initial.frame, initial.returns_to)
                }
                Instruction::RememberState => {
                    *remembered.get_mut(depth)? = row;
                    depth += 1;
                }
                Instruction::RestoreState => {
                    depth = depth.checked_sub(1)?;
                    row = remembered[depth];
                }
                Instruction::ArgsSize { .. } | Instruction::NegateRaState | Instruction::Nop => {}
            }
        }
    }
    Some(row)
}

/// Understands the one form of expression that compilers and signal frames use: a register plus an
/// offset, followed by the operations in `ending`.
fn near(table: &Table, expression: UnwindExpression<usize>, ending: &[u8]) -> Place {
    let parse = || {
        let mut code = expression.get(table).ok()?.0;
        let register =
            code.read_u8().ok()?.checked_sub(gimli::DW_OP_breg0.0).filter(|&it| it < 32)?;
        let offset = code.read_sleb128().ok()?.try_into().ok()?;
        let ends_so = ending.iter().all(|&it| code.read_u8() == Ok(it)) && code.is_empty();
        ends_so.then_some(Place::Near(Register(register.into()), offset))
    };
    parse().unwrap_or(Place::Elsewhere)
}

impl Row {
    fn move_stack(&mut self, new_register: Option<Register>, new_offset: Option<i32>) {
        self.stack = match self.stack {
            Place::Sum(register, offset) => {
                Place::Sum(new_register.unwrap_or(register), new_offset.unwrap_or(offset))
            }
            _ => Place::Elsewhere,
        };
    }

    fn rule(self, is_signal_frame: bool) -> Option<Rule> {
        use Place::{InFrame, Near, Sum};
        let (step, stack_offset, return_offset) = match (self.stack, self.returns_to) {
            (_, Place::Undefined) => (Step::Outermost, 0, 0),
            (Near(STACK_POINTER, stack), Near(STACK_POINTER, to)) if is_signal_frame => {
                (Step::Signal, stack, to)
            }
            _ if is_signal_frame => return None,
            (Sum(STACK_POINTER, stack), InFrame(to)) => (Step::FromStack, stack, to),
            (Sum(FRAME_POINTER, stack), InFrame(to)) => (Step::FromFrame, stack, to),
            (Near(FRAME_POINTER, stack), InFrame(to)) => (Step::Realigned, stack, to),
            _ => return None,
        };
        let (frame_pointer, frame_offset) = match (step, self.frame) {
            (_, Place::Unchanged) => (FramePointer::Kept, 0),
            (Step::FromStack | Step::FromFrame, InFrame(offset))
            | (Step::Realigned, Near(FRAME_POINTER, offset))
            | (Step::Signal, Near(STACK_POINTER, offset)) => (FramePointer::Saved, offset),
            _ => (FramePointer::Lost, 0),
        };
        Some(Rule { stack_offset, return_offset, frame_offset, object: 0, step, frame_pointer })
    }
}
