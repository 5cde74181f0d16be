//! A thread's user-space registers, in one shape for every architecture.

use unspool_binary::{Arch, ProcessAddress};

/// The registers that a walk starts from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// The next instruction to run.
    pub pc: ProcessAddress,
    /// The general registers, indexed by DWARF number.
    pub general: [u64; 32],
    /// Which of `general` are known, as a bit for each.
    pub valid: u32,
    /// The base of thread-local storage: `fs_base` or `tpidr_el0`. Zero where unknown.
    pub thread_pointer: ProcessAddress,
    /// The bits of a code pointer that hold its arm64 authentication code, as the kernel gives them.
    pub pointer_auth_mask: u64,
}

impl Registers {
    /// The register with this DWARF number, if it is known.
    pub fn get(&self, number: u8) -> Option<u64> {
        self.general.get(usize::from(number)).copied().filter(|_| self.valid >> number & 1 == 1)
    }

    /// Whether every general register is known.
    pub fn is_whole(&self, arch: Arch) -> bool {
        self.valid.trailing_ones() as usize >= arch.register_names().len()
    }

    /// The name and value of the PC, and of each general register that is known.
    pub fn named(&self, arch: Arch) -> impl Iterator<Item = (&'static str, u64)> {
        let pc = if arch == Arch::X86_64 { "rip" } else { "pc" };
        let general = (0..).zip(arch.register_names());
        let known = general.filter_map(|(number, &name)| Some((name, self.get(number)?)));
        known.chain([(pc, self.pc.0)])
    }

    /// Sets the register with this DWARF number, which must be below 32.
    pub fn set(&mut self, number: u8, value: u64) {
        self.general[usize::from(number)] = value;
        self.valid |= 1 << number;
    }
}

/// The bits of a code pointer that this CPU, as the kernel has set it up, keeps a signature in.
#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
pub fn own_pointer_auth_mask() -> u64 {
    // Bit 55 selects the half of the address space, and the top byte is no part of the signature.
    const ALL: u64 = (1 << 55) - 1;
    let mut pointer = ALL;
    // SAFETY: `xpaclri` only strips the link register, and does nothing on a CPU that cannot sign.
    unsafe { std::arch::asm!("hint #7", inout("lr") pointer, options(nomem, nostack, pure)) };
    ALL & !pointer
}

/// None, on an architecture that does not sign pointers.
#[cfg(not(target_arch = "aarch64"))]
pub fn own_pointer_auth_mask() -> u64 {
    0
}
