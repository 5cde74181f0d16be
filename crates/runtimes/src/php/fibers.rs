//! Rules for the assembly that starts fibers and switches between them, which has none.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use unspool_binary::{Arch, Elf, ElfAddress};
use unspool_unwind::{Base, Cfa, End, Location, Reason, Rule};

use super::recognize::code;

/// Rules by their offsets in a function.
type Rules = Vec<(Range<u64>, Rule)>;

/// What a switch leaves below the return address on x86-64, upwards, by DWARF number.
const X86_SAVED: [u8; 7] = [12, 13, 14, 15, 3, 6, 16];
/// On arm64 it saves x19 to x30, which start this far below the end of its frame.
const ARM64_SAVED: (Range<u8>, i64) = (19..31, 0x70);
const ARM64_FRAME: i64 = 0xb0;

pub fn rules(elf: &Elf) -> Vec<(Range<ElfAddress>, Rule)> {
    let of = |name, rules: fn(&[u8]) -> Option<Rules>| {
        let (start, code) = code(elf, name)?;
        let place = move |part: Range<u64>| start.plus(part.start)..start.plus(part.end);
        Some(rules(code)?.into_iter().map(move |(part, rule)| (place(part), rule)))
    };
    let both = match elf.arch() {
        Arch::X86_64 => [of("make_fcontext", x86_start), of("jump_fcontext", x86_switch)],
        Arch::Arm64 => [of("make_fcontext", arm64_start), of("jump_fcontext", arm64_switch)],
    };
    both.into_iter().flatten().flatten().collect()
}

fn instructions(code: &[u8]) -> impl Iterator<Item = Instruction> {
    Decoder::new(64, code, DecoderOptions::NONE).into_iter()
}

/// A fiber's first function returns to the code after `make_fcontext`'s own.
fn x86_start(code: &[u8]) -> Option<Rules> {
    let ret = instructions(code).find(|it| it.mnemonic() == Mnemonic::Ret)?;
    // A new fiber seems to return to just after this, so it can be either of two frames.
    let unknown = Rule::ending(End::Incomplete(Reason::NoUnwindInfo));
    Some(vec![(ret.ip()..ret.next_ip(), unknown), (ret.next_ip()..code.len() as u64, Rule::ROOT)])
}

/// Makes room, saves the registers, takes the other stack, and then does the reverse.
fn x86_switch(code: &[u8]) -> Option<Rules> {
    let moves: Vec<_> =
        instructions(code).filter(|it| it.op0_register() == Register::RSP).collect();
    let [lower, swap, raise] = moves[..] else { return None };
    let size = raise.memory_displacement64().cast_signed();
    let (arch, sp) = (Arch::X86_64, Arch::X86_64.stack_pointer());
    let places = (-8 * X86_SAVED.len() as i64..).step_by(8);
    let saved = X86_SAVED.into_iter().zip(places.map(|at| Location::SavedAt(Base::Cfa, at)));
    let in_r8 = (arch.return_address(), Location::Equals(Base::Register(8), 0));
    Some(vec![
        (0..lower.next_ip(), Rule::at_entry(arch)),
        (lower.next_ip()..swap.next_ip(), Rule::after_pushing(arch, size.checked_sub(8)?)),
        (swap.next_ip()..raise.next_ip(), Rule::new(Cfa::at(sp, size), saved)),
        (raise.next_ip()..code.len() as u64, Rule::new(Cfa::at(sp, 0), [in_r8])),
    ])
}

/// The offset just after the instruction `word`.
fn after(code: &[u8], word: u32) -> Option<u64> {
    let index = code.as_chunks().0.iter().position(|&it| u32::from_le_bytes(it) == word)?;
    Some(4 * index as u64 + 4)
}

/// A return address is looked up in the last byte of the instruction before it.
fn arm64_start(code: &[u8]) -> Option<Rules> {
    Some(vec![(after(code, 0xd65f_03c0)? - 1..code.len() as u64, Rule::ROOT)])
}

fn arm64_switch(code: &[u8]) -> Option<Rules> {
    // sub sp, sp, #0xb0; mov sp, x0; add sp, sp, #0xb0
    let [lower, swap, raise] = [0xd102_c3ff, 0x9100_001f, 0x9102_c3ff].map(|it| after(code, it));
    let (lower, swap, raise, arch) = (lower?, swap?, raise?, Arch::Arm64);
    let places = (-ARM64_SAVED.1..).step_by(8).map(|at| Location::SavedAt(Base::Cfa, at));
    let restoring =
        Rule::new(Cfa::at(arch.stack_pointer(), ARM64_FRAME), ARM64_SAVED.0.zip(places));
    Some(vec![
        (0..lower, Rule::at_entry(arch)),
        (lower..swap, Rule::after_pushing(arch, ARM64_FRAME)),
        (swap..raise, restoring),
        (raise..code.len() as u64, Rule::at_entry(arch)),
    ])
}
