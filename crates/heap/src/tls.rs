//! Where a thread has its thread-local variables.

use object::LittleEndian as LE;
use object::elf::{PT_TLS, Rela64, SHN_UNDEF};
use unspool_binary::{Arch, Elf};
use unspool_target::{State, Target, TargetFile};

use crate::ranges::{Span, span};
use crate::reader::{ADDRESS_BITS, Reader};
use crate::usage::{Problem, ProblemKind};

/// No file's variables are larger, nor further from the thread pointer.
const LARGEST: u64 = 1 << 30;

/// The ID and the thread pointer of each running thread. Warns of those that are not known.
pub fn thread_pointers(target: &Target, problems: &mut Vec<Problem>) -> Vec<(u32, u64)> {
    let mut pointers = Vec::new();
    for thread in target.threads().iter().filter(|thread| thread.state != Some(State::Exited)) {
        let tid = thread.tid;
        match thread.registers.as_ref().map_or(0, |registers| registers.thread_pointer.0) {
            pointer @ 1..=ADDRESS_BITS => pointers.push((tid, pointer)),
            _ => problems.push(ProblemKind::NoRegisters.anywhere(format!(
                "the registers of thread {tid} are unknown, so a few blocks may be wrong"
            ))),
        }
    }
    pointers
}

/// The variables that lie right beside each thread pointer: those of the program, and of the
/// libraries that it started with.
#[derive(Clone, Copy, Debug)]
pub struct StaticArea(u64);

impl StaticArea {
    pub fn of(target: &Target) -> Self {
        const UNKNOWN: u64 = 4096;
        let size = |file| match target.binary(file) {
            Ok(binary) => segment(&binary.elf).map_or(0, |(size, alignment)| size + alignment),
            Err(_) => UNKNOWN,
        };
        Self(target.programs().map(size).sum::<u64>() + 64)
    }

    pub fn size(self) -> u64 {
        self.0
    }

    /// Where it is for the thread whose thread pointer is `pointer`.
    pub fn around(self, reader: &Reader, pointer: u64) -> Span {
        let Some(mapped) = reader.mapping(pointer).map(span) else { return 0..0 };
        match reader.target.arch {
            Arch::Arm64 => pointer..pointer.saturating_add(self.0).min(mapped.end),
            Arch::X86_64 => (pointer.saturating_sub(self.0) & !7).max(mapped.start)..pointer,
        }
    }
}

/// The variables of one file.
pub struct Variables {
    size: u64,
    place: Place,
}

enum Place {
    /// At this distance from the thread pointer.
    Offset(u64),
    /// Where the thread's table of modules, the DTV, says for this number.
    Module(u64),
}

impl Variables {
    /// A library's place is read from a slot that the loader has filled in for its code.
    pub fn of(reader: &Reader, file: &TargetFile) -> Option<Self> {
        let target = reader.target;
        let (elf, bias) = (&target.binary(file).ok()?.elf, target.load_bias(file)?);
        let (size, alignment) = segment(elf)?;
        let place = if target.executable().is_some_and(|main| main.index == file.index) {
            Place::Offset(match target.arch {
                Arch::X86_64 => size.next_multiple_of(alignment).wrapping_neg(),
                Arch::Arm64 => 16_u64.next_multiple_of(alignment),
            })
        } else {
            let mut all = elf.symbolic_relocations().iter().chain(elf.plt_relocations());
            all.find_map(|relocation| Place::by(reader, elf, bias, relocation))?
        };
        Some(Self { size, place })
    }

    /// Where the thread whose thread pointer is `pointer` has them, unless it has never used them.
    pub fn of_thread(&self, reader: &Reader, pointer: u64) -> Option<Span> {
        let start = match self.place {
            Place::Offset(offset) => pointer.wrapping_add(offset) & ADDRESS_BITS,
            Place::Module(number) => {
                let table = match reader.target.arch {
                    Arch::X86_64 => reader.pointer(pointer + 8),
                    Arch::Arm64 => {
                        reader.pointer(pointer).or_else(|| reader.pointer(pointer.wrapping_sub(8)))
                    }
                }?;
                // glibc's entries have two words, and their count comes before them. musl's have one.
                let is_glibc = reader.word(table + 8)? == 0;
                let (count, width) = if is_glibc { (table - 16, 16) } else { (table, 8) };
                reader.word(count).filter(|&count| number <= count)?;
                reader.pointer(table + width * number)?
            }
        };
        Some(start..start + self.size)
    }
}

impl Place {
    fn by(reader: &Reader, elf: &Elf, bias: u64, relocation: &Rela64<LE>) -> Option<Self> {
        // `DTPMOD`, `TPOFF` and `TLSDESC`.
        let kinds = if elf.arch() == Arch::X86_64 { [16, 18, 36] } else { [1028, 1030, 1031] };
        let info = relocation.r_info.get(LE);
        let kind = kinds.iter().position(|&kind| kind == info as u32)?;
        let mut variable = relocation.r_addend.get(LE).cast_unsigned();
        if info >> 32 != 0 {
            let symbol = elf.dynamic_symbols().get((info >> 32) as usize);
            let own = symbol.filter(|symbol| symbol.entry().st_shndx.get(LE) != SHN_UNDEF)?;
            variable = variable.wrapping_add(own.address().0);
        }
        let slot = bias.wrapping_add(relocation.r_offset.get(LE)) & ADDRESS_BITS;
        let module = |at| reader.word(at).filter(|&number| number < LARGEST).map(Self::Module);
        let value = reader.word(if kind == 2 { slot + 8 } else { slot })?;
        match kind {
            0 => module(slot),
            2 if reader.mapping(value).is_some() => module(value),
            _ => Some(Self::Offset(value.wrapping_sub(variable))),
        }
    }
}

/// The size and the alignment of a file's variables.
fn segment(elf: &Elf) -> Option<(u64, u64)> {
    let tls = elf.program_headers().iter().find(|header| header.p_type.get(LE) == PT_TLS)?;
    Some((tls.p_memsz.get(LE).min(LARGEST), tls.p_align.get(LE).clamp(1, LARGEST)))
}
