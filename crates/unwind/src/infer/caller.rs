//! Whether interrupted code has a frame, where its compiler keeps the frame pointer for that alone.
//!
//! The code is executed symbolically, from the next instruction on. Code that makes a frame record,
//! or returns without taking one apart, has no frame now. Code that makes a call has one.

use unspool_binary::{Arch, ElfAddress};

use super::explore_with;
use super::generated::{Source, decode_generated};
use super::machine::{Flow, Instruction, Machine, ReturnAddress};

/// A question about the code at `address`.
pub struct Interrupted {
    /// What it runs on.
    pub arch: Arch,
    /// Its next instruction.
    pub address: u64,
    /// How many instructions may be run.
    pub budget: usize,
    /// Whether a computed jump is a tail call, unless some path shows otherwise.
    pub has_tail_calls: bool,
    /// A call before this address is made without a frame, to code that makes one.
    pub prologue_end: u64,
}

impl Interrupted {
    /// Where its return address is, if its instructions show that.
    pub fn return_address(&self, code: Source<'_>) -> Option<ReturnAddress> {
        let mut by_tail_call = None;
        let decode = |address| {
            let bytes = code(address)?;
            let instruction = decode_generated(self.arch, &bytes, address)?;
            let is_trap = instruction.flow == Flow::Unknown && !is_computed_jump(self.arch, &bytes);
            let flow =
                if is_computed_jump(self.arch, &bytes) { Flow::Unknown } else { instruction.flow };
            (!is_trap).then_some(Instruction { flow, ..instruction })
        };
        let link = (self.arch == Arch::Arm64).then(|| self.arch.return_address());
        let visit =
            |at: ElfAddress, instruction: &Instruction, machine: &Machine| match instruction.flow {
                _ if machine.has_dropped_record() => Some(ReturnAddress::InRecord),
                _ if machine.has_new_frame_pointer() => machine.return_address_in_new_record(),
                Flow::Return(register) => machine.return_address(register),
                Flow::Call if (self.address..self.prologue_end).contains(&at.0) => {
                    machine.return_address(link)
                }
                Flow::Call => Some(ReturnAddress::InRecord),
                Flow::Unknown if self.has_tail_calls => {
                    by_tail_call = by_tail_call.or(machine.return_address(link));
                    None
                }
                _ => None,
            };
        let start = ElfAddress(self.address);
        explore_with(decode, self.budget, start, Machine::new(self.arch), visit).or(by_tail_call)
    }
}

/// `jmp` to a register or through memory that a register points at, and `br`.
fn is_computed_jump(arch: Arch, code: &[u8; 16]) -> bool {
    match (arch, *code) {
        (Arch::X86_64, [0xff, form, ..] | [0x40..=0x4f, 0xff, form, ..]) => {
            form >> 3 & 7 == 4 && form != 0x25
        }
        (Arch::Arm64, [a, b, c, d, ..]) => {
            u32::from_le_bytes([a, b, c, d]) & 0xffff_fc1f == 0xd61f_0000
        }
        _ => false,
    }
}

/// Whether the instruction that ends at `address` can be a call.
pub fn follows_call(arch: Arch, address: u64, code: Source<'_>) -> bool {
    let lengths: &[u64] = if arch == Arch::Arm64 { &[4] } else { &[5, 2, 3, 4, 6, 7] };
    lengths.iter().any(|&length| {
        let at = ElfAddress(address.wrapping_sub(length));
        let instruction = code(at).and_then(|bytes| decode_generated(arch, &bytes, at));
        instruction.is_some_and(|it| it.flow == Flow::Call && it.length == length)
    })
}
