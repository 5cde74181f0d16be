//! The assembly with which libcoro switches between fibers, and starts them.

use std::ops::Range;

use memchr::memmem;
use unspool_binary::{Arch, Elf, ElfAddress, ProcessAddress};
use unspool_target::{Memory, Registers};
use unspool_unwind::{Base, Cfa, Location, Rule};

/// Pushes six registers, swaps `rsp`, pops six, and then `pop rcx; jmp rcx`.
const X86_TRANSFER: &[u8] = b"\x55\x53\x41\x54\x41\x55\x41\x56\x41\x57\x48\x89\x27\x48\x8b\x26\
    \x41\x5f\x41\x5e\x41\x5d\x41\x5c\x5b\x5d\x59\xff\xe1";
/// What that leaves on a fiber's stack, upwards, by DWARF number. The last is the return address.
const X86_SAVED: [u8; 7] = [15, 14, 13, 12, 3, 6, 16];

/// `str x2, [x0]; ldr x3, [x1]; ldp x19, x20, [x3]`, the middle of `coro_transfer`.
const ARM64_TRANSFER: &[u8] = b"\x02\0\0\xf9\x23\0\x40\xf9\x73\x50\x40\xa9";
/// That saves x19 to x30, and then eight floating-point registers.
const ARM64_SAVED: Range<u8> = 19..31;
const ARM64_SAVED_BYTES: u64 = 160;
/// `mov x30, #0; sub sp, sp, #16; str x30, [sp]; mov x0, x20; blr x19`
const ARM64_STARTUP: &[u8] =
    b"\x1e\0\x80\xd2\xff\x43\0\xd1\xfe\x03\0\xf9\xe0\x03\x14\xaa\x60\x02\x3f\xd6";

fn find(elf: &Elf, code: &[u8]) -> Option<ElfAddress> {
    elf.segments().iter().filter(|segment| segment.executable).find_map(|segment| {
        Some(segment.address.plus(memmem::find(elf.bytes_at(segment.address)?, code)? as u64))
    })
}

/// An address in `coro_transfer`, if the file has it.
fn find_transfer(elf: &Elf) -> Option<ElfAddress> {
    find(elf, if elf.arch() == Arch::Arm64 { ARM64_TRANSFER } else { X86_TRANSFER })
}

/// The rules for that assembly, which has none or misleading ones.
pub fn rules(elf: &Elf) -> Option<Vec<(Range<ElfAddress>, Rule)>> {
    let (transfer, arch) = (find_transfer(elf)?, elf.arch());
    let part = |start: i64, end: i64| transfer.plus(start as u64)..transfer.plus(end as u64);
    let saved = |registers: &[u8], size: i64| {
        let places = (-size..).step_by(8).map(|offset| Location::SavedAt(Base::Cfa, offset));
        registers.iter().copied().zip(places).collect::<Vec<_>>()
    };
    if arch == Arch::Arm64 {
        let size = ARM64_SAVED_BYTES as i64;
        let restoring = Rule::new(Cfa::at(3, size), saved(&ARM64_SAVED.collect::<Vec<_>>(), size));
        let entry = Rule::at_entry(arch);
        let mut rules =
            vec![(part(-44, 8), entry), (part(8, 52), restoring), (part(52, 56), entry)];
        let startup = find(elf, ARM64_STARTUP);
        rules.extend(startup.map(|at| (at..at.plus(ARM64_STARTUP.len() as u64), Rule::ROOT)));
        return Some(rules);
    }
    let pushing = [0, 1, 2, 4, 6, 8, 10, 16].array_windows().zip(0..);
    let pushing = pushing
        .map(|(&[start, end], done)| (part(start, end), Rule::after_pushing(arch, 8 * done)));
    let popping = [16, 18, 20, 22, 24, 25, 26, 27].array_windows().zip(0..);
    let popping = popping.map(|(&[start, end], done)| {
        let size = 8 * (X86_SAVED.len() - done) as i64;
        (part(start, end), Rule::new(Cfa::at(7, size), saved(&X86_SAVED[done..], size)))
    });
    let jumping = Rule::new(Cfa::at(7, 0), [(16, Location::Equals(Base::Register(2), 0))]);
    Some(pushing.chain(popping).chain([(part(27, 29), jumping)]).collect())
}

/// The registers with which a fiber that saved `sp` will return from `coro_transfer`.
pub fn saved_registers(arch: Arch, sp: u64, memory: &dyn Memory) -> Option<Registers> {
    let (numbers, size) = match arch {
        Arch::X86_64 => (X86_SAVED.to_vec(), 8 * X86_SAVED.len() as u64),
        Arch::Arm64 => (ARM64_SAVED.collect(), ARM64_SAVED_BYTES),
    };
    let mut registers = Registers::default();
    for (number, offset) in numbers.into_iter().zip((0..).step_by(8)) {
        let value = memory.read_u64(ProcessAddress(sp).plus(offset))?;
        match number == arch.return_address() {
            true => registers.pc = ProcessAddress(value),
            false => registers.set(number, value),
        }
    }
    registers.set(arch.stack_pointer(), sp.wrapping_add(size));
    Some(registers)
}
