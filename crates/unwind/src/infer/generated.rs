//! Whether the instructions of generated code bear out a step from its frame to a caller.
//!
//! The code is executed symbolically. Going forward, it must return through the slot from which
//! the walker took the return address. If it has no return in reach, there must be a prologue
//! before it that sets the frame pointer, and a path from there that leaves the register alone.

use unspool_binary::{Arch, ElfAddress};

use super::machine::{Flow, Instruction, Machine, Way};
use super::{decode_bytes, explore_with};

/// How many instructions one search may run.
const BUDGET: usize = 4000;
/// How far back a prologue is looked for, and how many are tried.
const LOOK_BACK: u64 = 16 << 10;
const PROLOGUES: usize = 2;

/// Gives the bytes at an address in generated code.
pub(crate) type Source<'a> = &'a mut dyn FnMut(ElfAddress) -> Option<[u8; 16]>;

/// A step that the walker has taken.
pub(crate) struct Step {
    pub arch: Arch,
    /// The next instruction of the frame that it started from.
    pub address: u64,
    /// How far it moved the stack pointer. On arm64 that is often not known.
    pub size: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Right,
    Wrong,
    Unknown,
}

impl Step {
    pub fn judge(&self, code: Source<'_>) -> Verdict {
        match self.by_what_follows(code) {
            Verdict::Unknown if self.has_room_for_record() && self.follows_prologue(code) => {
                Verdict::Right
            }
            verdict => verdict,
        }
    }

    fn by_what_follows(&self, code: Source<'_>) -> Verdict {
        let mut verdict = Verdict::Unknown;
        let visit = |_, instruction: &Instruction, machine: &Machine| {
            let way = match instruction.flow {
                Flow::Return(register) => machine.way_back(register),
                // A function that has yet to make its frame has none now.
                _ if machine.has_made_record() && !machine.has_called() => {
                    Some(machine.way_back_by_new_record())
                }
                Flow::Unknown => machine.has_taken_other_stack().then_some(Way::Elsewhere),
                _ => None,
            };
            let is_right = match way? {
                Way::ByRecord => self.has_room_for_record(),
                Way::Above(size) => self.size? == size,
                Way::Elsewhere => false,
            };
            // A call may never return, and then what follows it is not this function's.
            if !is_right && !machine.has_called() {
                verdict = Verdict::Wrong;
            }
            is_right.then_some(Verdict::Right)
        };
        self.explore(code, self.address, visit).unwrap_or(verdict)
    }

    fn has_room_for_record(&self) -> bool {
        self.size.is_none_or(|size| size >= 16)
    }

    fn follows_prologue(&self, code: Source<'_>) -> bool {
        let earlier = (self.address.saturating_sub(LOOK_BACK)..self.address).rev();
        let earlier = earlier.filter(|at| self.arch == Arch::X86_64 || at.is_multiple_of(4));
        let starts = earlier.map_while(|at| Some((at, code(ElfAddress(at))?)));
        let starts = starts.filter(|(_, bytes)| pushes_record(self.arch, bytes));
        let starts: Vec<_> = starts.map(|(at, _)| at).take(PROLOGUES).collect();
        let arrive = |at: ElfAddress, _: &Instruction, machine: &Machine| {
            (at.0 == self.address).then(|| machine.has_made_record())
        };
        starts.into_iter().find_map(|start| self.explore(code, start, arrive)) == Some(true)
    }

    fn explore<T>(
        &self,
        code: Source<'_>,
        start: u64,
        visit: impl FnMut(ElfAddress, &Instruction, &Machine) -> Option<T>,
    ) -> Option<T> {
        let decode = |address| decode_generated(self.arch, &code(address)?, address);
        explore_with(decode, BUDGET, ElfAddress(start), Machine::new(self.arch), visit)
    }
}

/// The instruction in `code`. Unlike C compilers, JITs pop arguments with `ret n`, and put a
/// `nop` after a call.
pub fn decode_generated(arch: Arch, code: &[u8; 16], at: ElfAddress) -> Option<Instruction> {
    let instruction = decode_bytes(arch, code, at)?;
    let pops = arch == Arch::X86_64 && code[0] == 0xc2;
    let flow = if pops { Flow::Return(None) } else { instruction.flow };
    Some(Instruction { flow, is_between_functions: false, ..instruction })
}

/// `push rbp; mov rbp, rsp`, or a `stp` of x29 and x30 to the stack.
fn pushes_record(arch: Arch, code: &[u8; 16]) -> bool {
    match (arch, *code) {
        (Arch::X86_64, [0x55, 0x48, 0x89, 0xe5, ..] | [0x55, 0x48, 0x8b, 0xec, ..]) => true,
        (Arch::Arm64, [a, b, c, d, ..]) => {
            u32::from_le_bytes([a, b, c, d]) & 0xff40_7fff == 0xa900_7bfd
        }
        _ => false,
    }
}
