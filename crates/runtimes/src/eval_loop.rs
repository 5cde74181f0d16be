//! Where an interpreter's main loop is. Compilers and BOLT move its rarely run parts elsewhere,
//! and a stripped file names only the first.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};
use unspool_binary::{Arch, Elf, ElfAddress};
use unspool_unwind::{FrameSection, Module, Rule};

const MAX_PARTS: usize = 8;
const MAX_PART_BYTES: u64 = 1 << 20;

/// The parts of the function whose first part is `entry`.
pub fn parts(module: &Module, entry: Range<ElfAddress>) -> Vec<Range<ElfAddress>> {
    let elf = module.elf();
    let mut parts = vec![entry];
    let Some(section) = FrameSection::eh_frame(elf) else { return parts };
    let mut next = 0;
    while let Some(part) = parts.get(next).filter(|_| next < MAX_PARTS).cloned() {
        next += 1;
        for target in branch_targets(elf, &part, false) {
            // A jump to another function is a tail call, and leaves the stack as at an entry.
            let keeps_frame = |rule: Rule| !rule.has_cfa_of(&Rule::at_entry(elf.arch()));
            if !parts.iter().any(|part| part.contains(&target))
                && module.described_rule(target).is_some_and(keeps_frame)
            {
                parts.extend(section.function_at(elf, target));
            }
        }
    }
    parts
}

/// The bytes of `part`, as far as the file has them.
pub fn code<'a>(elf: &'a Elf, part: &Range<ElfAddress>) -> &'a [u8] {
    let length = part.end.offset_from(part.start).unwrap_or(0).min(MAX_PART_BYTES);
    elf.bytes_at(part.start).and_then(|code| code.get(..length as usize)).unwrap_or_default()
}

/// Where the direct jumps in `part` lead, and its direct calls too if `with_calls`.
pub fn branch_targets(elf: &Elf, part: &Range<ElfAddress>, with_calls: bool) -> Vec<ElfAddress> {
    let code = code(elf, part);
    match elf.arch() {
        Arch::X86_64 => Decoder::with_ip(64, code, part.start.0, DecoderOptions::NONE)
            .into_iter()
            .filter(|it| it.is_jmp_near() || it.is_jcc_near() || with_calls && it.is_call_near())
            .map(|jump| ElfAddress(jump.near_branch_target()))
            .collect(),
        // Only `b` and `bl` reach far enough to lead to another section.
        Arch::Arm64 => (code.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word)).zip(0..))
            .filter(|(word, _)| word >> 26 & 31 == 5 && (with_calls || *word >= 0))
            .map(|(word, index)| part.start.plus((4 * index + i64::from(word << 6 >> 4)) as u64))
            .collect(),
    }
}
