//! The kernel's register sets, which ptrace and core files lay out alike.

use unspool_binary::{Arch, ProcessAddress};

use crate::bytes::{u64_at, words};
use crate::{Registers, SystemCall};

pub const NT_PRSTATUS: u32 = 1;
pub const NT_ARM_TLS: u32 = 0x401;
pub const NT_ARM_PAC_MASK: u32 = 0x406;

/// The DWARF number of the register that has a system call's result, on either architecture.
pub const RESULT: u8 = 0;

/// Where x86-64's `user_regs_struct` keeps each register, in DWARF's order.
const X86_GENERAL: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
const X86_ORIG_RAX: usize = 15;
const X86_RIP: usize = 16;
const X86_FS_BASE: usize = 21;

/// arm64's `user_pt_regs` has x0 to x30 and sp in DWARF's order, and then this.
const ARM64_PC: usize = 32;

/// Reads `NT_PRSTATUS`. Only x86-64 keeps the number of a system call that is under way there.
pub fn general(arch: Arch, bytes: &[u8]) -> Option<(Registers, Option<SystemCall>)> {
    let words = words(bytes);
    let mut registers = Registers::default();
    match arch {
        Arch::X86_64 => {
            registers.thread_pointer = ProcessAddress(*words.get(X86_FS_BASE)?);
            registers.pc = ProcessAddress(words[X86_RIP]);
            (0..).zip(X86_GENERAL).for_each(|(number, at)| registers.set(number, words[at]));
            let arguments = argument_registers(arch).map(|n| registers.general[usize::from(n)]);
            let number = u32::try_from(words[X86_ORIG_RAX]).ok();
            Some((registers, number.map(|number| SystemCall { number, arguments })))
        }
        Arch::Arm64 => {
            registers.pc = ProcessAddress(*words.get(ARM64_PC)?);
            (0..).zip(&words[..ARM64_PC]).for_each(|(number, &value)| registers.set(number, value));
            Some((registers, None))
        }
    }
}

/// The `NT_PRSTATUS` in `bytes`, with the PC and the general registers of `registers`.
pub fn replace(arch: Arch, bytes: &[u8], registers: &Registers) -> Option<Vec<u8>> {
    let mut words = words(bytes);
    match arch {
        Arch::X86_64 => {
            words.get(X86_FS_BASE)?;
            words[X86_RIP] = registers.pc.0;
            X86_GENERAL.into_iter().zip(registers.general).for_each(|(at, word)| words[at] = word);
        }
        Arch::Arm64 => {
            *words.get_mut(ARM64_PC)? = registers.pc.0;
            words[..ARM64_PC].copy_from_slice(&registers.general);
        }
    }
    Some(words.into_iter().flat_map(u64::to_le_bytes).collect())
}

/// Adds one of arm64's further sets to `registers`.
pub fn extend(registers: &mut Registers, set: u32, bytes: &[u8]) {
    match set {
        NT_ARM_TLS => registers.thread_pointer = ProcessAddress(u64_at(bytes, 0).unwrap_or(0)),
        // `user_pac_mask` has the mask for data, and then the one for code.
        NT_ARM_PAC_MASK => registers.pointer_auth_mask = u64_at(bytes, 8).unwrap_or(0),
        _ => {}
    }
}

/// The DWARF numbers of the registers that carry a system call's arguments.
pub const fn argument_registers(arch: Arch) -> [u8; 6] {
    match arch {
        Arch::X86_64 => [5, 4, 1, 10, 8, 9],
        Arch::Arm64 => [0, 1, 2, 3, 4, 5],
    }
}
