//! The innermost frame of V8's, where a thread was interrupted.
//!
//! Bytecode handlers and many built-ins make no frame, and other code has none at its start and its
//! end. The frame pointer is then the caller's, and the caller's own address has to be found.

use std::sync::Arc;

use unspool_binary::{Arch, ElfAddress, ProcessAddress};
use unspool_unwind::infer::{Interrupted, ReturnAddress, follows_call};

use super::code::{Compiled, Role};
use super::frames::Namer;
use crate::types::v8::{V8_KEPT_REGISTERS, V8State};

/// How many instructions are followed. Compiled functions leave or make a frame within a few.
const BUILTIN_BUDGET: usize = 2000;
const COMPILED_BUDGET: usize = 100;

impl Namer<'_> {
    /// Where the code at `address` has its return address. `code` holds it, if V8's heap does.
    pub fn return_address(
        &mut self,
        address: u64,
        digest: u16,
        code: Option<&Arc<Compiled>>,
    ) -> Option<ReturnAddress> {
        let is_builtin = self.places.builtin(address).is_some();
        let prologue = code.and_then(|code| match &code.role {
            Role::Function(body) => Some(code.start + body.prologue),
            _ => None,
        });
        let question = Interrupted {
            arch: self.reader.heap.layout.arch,
            address,
            budget: if code.is_some() { COMPILED_BUDGET } else { BUILTIN_BUDGET },
            has_tail_calls: is_builtin,
            prologue_end: prologue.unwrap_or(0),
        };
        let stamp = code.map_or(digest.into(), |code| code.stamp);
        let mut answers = std::mem::take(&mut self.known.return_addresses);
        let answer = || {
            self.instruction(address, code)?;
            let found = question.return_address(&mut |at| self.instruction(at.0, code));
            Some(found.or((!is_builtin).then_some(ReturnAddress::InRecord)))
        };
        let found = answers.get_or_read(address, stamp, answer).copied().flatten();
        self.known.return_addresses = answers;
        found
    }

    /// The address that the sample has kept at `place`, if a call in V8's code returns to it.
    pub fn caller(&mut self, place: ReturnAddress, kept: &V8State) -> Option<u64> {
        let arch = self.reader.heap.layout.arch;
        let first = if arch == Arch::Arm64 { V8_KEPT_REGISTERS as u8 } else { 0 };
        let word = match place {
            ReturnAddress::InRegister(number) => {
                kept.registers.get(usize::from(number.checked_sub(first)?))
            }
            ReturnAddress::OnStack(offset) => kept.words.get(offset as usize / 8),
            ReturnAddress::InRecord => None,
        };
        // The upper bits can hold a signature.
        let address = word? & ((1 << 48) - 1);
        let is_call = |namer: &Self, code: Option<&Arc<Compiled>>| {
            follows_call(arch, address, &mut |at| namer.instruction(at.0, code))
        };
        let is_v8 = self.places.builtin(address).is_some() || self.places.is_generated(address);
        let known = self.known.codes.known(address);
        (is_v8 && (is_call(self, known.as_ref()) || is_call(self, None))).then_some(address)
    }

    fn instruction(&self, address: u64, code: Option<&Arc<Compiled>>) -> Option<[u8; 16]> {
        if let Some(at) = self.places.builtin(address) {
            return self.reader.elf.bytes_at(ElfAddress(at))?.first_chunk().copied();
        }
        if let Some(code) = code.filter(|code| code.holds(address)) {
            return code.bytes(address);
        }
        let mut bytes = [0; 16];
        self.reader.heap.memory.read(ProcessAddress(address), &mut bytes).map(|()| bytes)
    }
}
