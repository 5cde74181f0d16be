//! What a threaded Perl's own instructions say of its interpreter.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use unspool_binary::{Arch, Elf};

/// What is looked for comes early in its function.
const MAX_BYTES: u64 = 512;

/// The registers of x86-64 that a call preserves, with their DWARF numbers.
const PRESERVED: [(Register, u8); 6] = [
    (Register::RBX, 3),
    (Register::RBP, 6),
    (Register::R12, 12),
    (Register::R13, 13),
    (Register::R14, 14),
    (Register::R15, 15),
];

/// The preserved register to which `function` copies its first argument.
pub fn register_of_argument(elf: &Elf, function: &str) -> Option<u8> {
    let code = start_of(elf, function)?;
    match elf.arch() {
        Arch::X86_64 => {
            let copies = x86_moves(code).filter(|it| it.op1_register() == Register::RDI);
            let preserved = |copy: Instruction| {
                PRESERVED.iter().find(|(register, _)| *register == copy.op0_register())
            };
            copies.filter_map(preserved).map(|&(_, number)| number).next()
        }
        // mov xN, x0
        Arch::Arm64 => (arm64_words(code).filter(|word| word & !31 == 0xaa00_03e0))
            .map(|word| (word & 31) as u8)
            .find(|register| (19..=28).contains(register)),
    }
}

/// The offset of `PL_curstackinfo` in an interpreter. It is the one field that both the function
/// which grows the contexts and the one which searches them load.
pub fn offset_of_stack(elf: &Elf) -> Option<u64> {
    let (grows, searches) = (loads(elf, "Perl_cxinc")?, loads(elf, "Perl_caller_cx")?);
    // The fields of a stack and of a context have smaller offsets.
    grows.into_iter().find(|offset| (128..1024).contains(offset) && searches.contains(offset))
}

/// The offsets from which `function` loads pointers, other than in its own frame.
fn loads(elf: &Elf, function: &str) -> Option<Vec<u64>> {
    let code = start_of(elf, function)?;
    Some(match elf.arch() {
        Arch::X86_64 => x86_moves(code)
            .filter(|it| it.op0_register().is_gpr64() && it.op1_kind() == OpKind::Memory)
            .filter(|it| it.memory_base().is_gpr64() && it.memory_base() != Register::RSP)
            .map(|load| load.memory_displacement64())
            .collect(),
        // ldr xT, [xN, #offset]
        Arch::Arm64 => arm64_words(code)
            .filter(|word| word >> 22 == 0x3e5 && word >> 5 & 31 != 31)
            .map(|word| u64::from(word >> 10 & 0xfff) * 8)
            .collect(),
    })
}

fn start_of<'a>(elf: &'a Elf, function: &str) -> Option<&'a [u8]> {
    let symbol = elf.find_symbol(function)?;
    elf.bytes_at(symbol.address())?.get(..symbol.size().min(MAX_BYTES) as usize)
}

fn x86_moves(code: &[u8]) -> impl Iterator<Item = Instruction> {
    let decoder = Decoder::new(64, code, DecoderOptions::NONE);
    decoder.into_iter().filter(|instruction| instruction.mnemonic() == Mnemonic::Mov)
}

fn arm64_words(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}
