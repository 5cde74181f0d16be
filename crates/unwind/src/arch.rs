//! An architecture, as the data that the walker needs.

use unspool_binary::Arch;

use crate::ArchData;

impl ArchData {
    /// The data for `arch`.
    pub fn of(arch: Arch) -> Self {
        // Both layouts are `struct rt_sigframe`, with the kernel's uapi/asm/sigcontext.h inside.
        let (first, order): (u16, Vec<usize>) = match arch {
            Arch::X86_64 => (40, vec![8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7]),
            Arch::Arm64 => (312, (0..32).collect()),
        };
        let mut signal_registers = [0; 32];
        for (slot, &register) in (0..).zip(&order) {
            signal_registers[register] = first + 8 * slot;
        }
        Self {
            sp: arch.stack_pointer(),
            fp: arch.frame_pointer(),
            return_address: arch.return_address(),
            has_link_register: (arch == Arch::Arm64).into(),
            callee_saved: arch.callee_saved() | kept_by_agreement(arch),
            signal_registers,
            signal_pc: u32::from(first) + 8 * order.len() as u32,
        }
    }
}

/// glibc's `vfork` and `rawmemchr` keep their return addresses in x13 to x15, across calls that
/// they know to spare them. Only a rule that says so ever reads one in a caller's frame.
fn kept_by_agreement(arch: Arch) -> u32 {
    if arch == Arch::Arm64 { 0b111 << 13 } else { 0 }
}
