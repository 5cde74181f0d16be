//! Reads offsets out of the arm64 interpreter, which `vm_arm64.dasc` makes.
//!
//! x19 is the frame's base, x21 the bytecode's PC, x22 `global_State` and x23 the Lua thread.

use unspool_binary::Arch;
use unspool_unwind::{Base, Cfa, Location, Rule};

use super::Vm;
use super::recognize::{Assembly, agreed};
use super::shared::{CFrame, Layout};

/// `ldr w16, [x21], #4`
pub const DISPATCH: &[u8] = &0xb840_46b0_u32.to_le_bytes();

const FRAME_SIZE: i64 = 208;
/// `sub sp, sp, #208`, and before 2021 `stp x29, x30, [sp, #-208]!`
const PROLOGUES: [u32; 2] = [0xd103_43ff, 0xa9b3_7bfd];
/// `add sp, sp, #208`, and before 2021 `ldp x29, x30, [sp], #208`
const EPILOGUES: [u32; 2] = [0x9103_43ff, 0xa8cd_7bfd];
/// `sub sp, sp, #512`
const EXIT_HANDLER: u32 = 0xd108_03ff;
/// `eor w3, w0, w1`, which starts `lj_vm_modi`.
const FIRST_HELPER: u32 = 0x4a01_0003;

const SP: u32 = 31;
/// The twelve bits that hold an instruction's constant.
const CONSTANT: u32 = 0xfff << 10;
const LOAD: u32 = 0xf940_0000;
const STORE: u32 = 0xf900_0000;
const STORE_32: u32 = 0xb900_0000;
const ADD: u32 = 0x9100_0000;
const COMPARE_32: u32 = 0x7100_0000;

/// The constant of each instruction with this operation and these registers.
fn constants(code: &[u32], operation: u32, value: u32, base: u32) -> impl Iterator<Item = u32> {
    let matching =
        code.iter().filter(move |&word| word & !CONSTANT == operation | base << 5 | value);
    matching.map(|word| (word & CONSTANT) >> 10)
}

pub fn extract(assembly: &mut Assembly<'_>) -> Option<Vm> {
    let code: Vec<_> =
        assembly.code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let code = code.as_slice();
    let offsets =
        |code, operation, value, base| constants(code, operation, value, base).map(|n| 8 * n);
    let mut layout = Layout::of_objects(true);
    (layout.base_register, layout.kept_base_register, layout.pc_register) = (19, 19, 21);
    // A new frame has the thread in its own slot, and in that of the PC just below.
    let thread = offsets(code, STORE, 23, SP).max().filter(|&thread| thread >= 16)?;
    let record = constants(code, ADD, 29, SP).next()?;
    layout.cframe =
        CFrame { thread, pc: thread - 8, previous: thread - 16, results: thread + 24, record };

    let Layout { thread, cframe, proto, .. } = &layout;
    let expected = [
        (STORE, 8, 23, thread.cframe),
        (STORE, 19, 23, thread.base),
        (LOAD, 0, 23, thread.limit),
        (LOAD, 22, 23, thread.global),
        (STORE, 21, SP, cframe.pc),
        (STORE, 28, SP, cframe.previous),
    ];
    // ldur x20, [x21, #constants], from just past the first bytecode
    let constants_load = 0xf840_02b4 | (proto.constants.wrapping_sub(proto.size + 4) & 0x1ff) << 12;
    let is_there =
        |(operation, value, base, at)| offsets(code, operation, value, base).any(|n| n == at);
    (expected.into_iter().all(is_there) && code.contains(&constants_load)).then_some(())?;

    let exits = code.iter().position(|&word| word == EXIT_HANDLER);
    let helpers = code.iter().rposition(|&word| word == FIRST_HELPER)?;
    let length = code[helpers..].iter().position(|word| PROLOGUES.contains(word));
    let helpers_end = length.map_or(code.len(), |length| helpers + length);
    let mut first_header = 89;
    if let Some(exits) = exits {
        layout.vm_state = 4 * agreed(constants(code, STORE_32, 26, 22))?;
        // The way into a trace has `ldr x28, [x0, x28, lsl #3]`.
        let index = code.iter().position(|&word| word == 0xf87c_781c)?;
        let entry = code.get(index.checked_sub(3)?..index + 8)?;
        layout.traces = agreed(offsets(entry, LOAD, 0, 22))?;
        offsets(entry, LOAD, 27, 28).find(|&at| at == layout.trace_code)?;
        let exit = code.get(exits..helpers)?;
        let is_cleared = |at: &u32| offsets(exit, STORE, 31, 22).any(|cleared| cleared == *at);
        layout.jit_base = agreed(offsets(entry, STORE, 19, 22).filter(is_cleared))?;
        // The way out compares a bytecode with the first header, and with the first built-in's.
        first_header = constants(exit, COMPARE_32, 31, 17).take(2).min()?.try_into().ok()?;
    }
    layout.exits = 4 * exits.unwrap_or(helpers) as u64;
    (layout.helpers, layout.helpers_end) = (4 * helpers as u64, 4 * helpers_end as u64);

    let mut correct = |part: std::ops::Range<usize>, rule| {
        assembly.corrections.push((4 * part.start..4 * part.end, rule));
    };
    correct(helpers..helpers_end, Rule::at_entry(Arch::Arm64).inferred());
    correct_edges(code, record, &mut correct);
    Some(Vm { arch: Arch::Arm64, layout, is_supported: true, dispatch: 0, first_header })
}

/// The unwind entry describes the whole frame, even where it is being built or taken down.
fn correct_edges(
    code: &[u32],
    record: u32,
    correct: &mut impl FnMut(std::ops::Range<usize>, Rule),
) {
    let (outside, bare) =
        (Rule::at_entry(Arch::Arm64), Rule::after_pushing(Arch::Arm64, FRAME_SIZE));
    let saved = Location::SavedAt(Base::Cfa, i64::from(record) - FRAME_SIZE);
    let linked = Rule::new(Cfa::at(SP as u8, FRAME_SIZE), [(29, saved)]);
    let sets_frame_pointer = |word: u32| word & !CONSTANT == ADD | SP << 5 | 29;
    let saves_pair = |word: u32| matches!(word >> 22, 0x2a4 | 0x1b4) && word >> 5 & 31 == SP;
    for (at, word) in code.iter().enumerate() {
        if PROLOGUES.contains(word) {
            correct(at..at + 1, outside);
            let mut rule = bare;
            let rest = code[at + 1..].iter().zip(at + 1..);
            for (&word, at) in
                rest.take_while(|(word, _)| sets_frame_pointer(**word) || saves_pair(**word))
            {
                correct(at..at + 1, rule);
                rule = if sets_frame_pointer(word) { linked } else { rule };
            }
        } else if EPILOGUES.contains(word) {
            if *word == EPILOGUES[0] {
                correct(at..at + 1, bare);
            }
            correct(at + 1..at + 2, outside);
        }
    }
}
