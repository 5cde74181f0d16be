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
