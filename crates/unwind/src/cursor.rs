//! A walk in progress, which the kernel can hand to user space.

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::{Memory, Registers};
use zerocopy::FromZeros;

use crate::{CodeAddress, Cursor, End, Miss, types};

impl Cursor {
    /// The start of a walk.
    pub fn new(arch: Arch, registers: &Registers) -> Self {
        Self {
            pc: registers.pc.0,
            reg: registers.general,
            thread_pointer: registers.thread_pointer.0,
            pointer_auth_mask: registers.pointer_auth_mask,
            valid: registers.valid & (u32::MAX >> (32 - arch.register_names().len())),
            ..Self::new_zeroed()
        }
    }

    /// The start of a walk whose first frame waits for a call to return.
    pub fn in_call(self) -> Self {
        Self { pc_is_return: 1, ..self }
    }

    /// The registers of a walk that has not taken a step.
    pub fn registers(&self) -> Registers {
        Registers {
            pc: ProcessAddress(self.pc),
            general: self.reg,
            valid: self.valid & !self.spilled,
            thread_pointer: ProcessAddress(self.thread_pointer),
            pointer_auth_mask: self.pointer_auth_mask,
        }
    }

    /// The registers of the frame that comes next, with those that its callees have saved.
    pub(crate) fn loaded(&self, arch: Arch, memory: &dyn Memory) -> Registers {
        let mut registers = self.registers();
        for number in (0..32).filter(|number| (self.valid & self.spilled) >> number & 1 == 1) {
            if let Some(value) = memory.read_u64(ProcessAddress(self.reg[usize::from(number)])) {
                registers.set(number, value);
            }
        }
        if self.pc_is_return != 0 {
            registers.valid &= arch.callee_saved() | 1 << arch.stack_pointer();
        }
        registers
    }

    /// The frame that comes next.
    pub fn address(&self) -> CodeAddress {
        match self.pc_is_return {
            0 => CodeAddress::Instruction(ProcessAddress(self.pc)),
            _ => CodeAddress::Return(ProcessAddress(self.pc)),
        }
    }

    /// How the walk ended, unless it waits to be resumed.
    pub fn end(&self) -> Option<End> {
        End::from_code(self.end)
    }

    /// Why the kernel has left the rest of the walk to user space, if it has.
    pub fn miss(&self) -> Option<Miss> {
        (self.end == types::END_MISS).then_some(Miss(self.miss))
    }

    /// Whether no unwind information vouches for the next frame.
    pub(crate) fn is_guess(&self) -> bool {
        self.origin >= types::FROM_INFERRED_RULE
    }
}
