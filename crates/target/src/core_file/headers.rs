//! A core's ELF header and program headers.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Pod};
use unspool_binary::{Arch, FileOffset, ProcessAddress};

use crate::{Backing, Error, Mapping};

type Entry = ProgramHeader64<LE>;
const ENTRY_SIZE: u64 = size_of::<Entry>() as u64;

pub struct Headers {
    pub arch: Arch,
    /// In order of address.
    pub loads: Vec<Load>,
    /// Where in the file the notes are.
    pub notes: Vec<Range<u64>>,
}

/// A mapping whose first `stored` bytes the core holds at `offset`.
#[derive(Debug)]
pub struct Load {
    pub mapping: Mapping,
    pub offset: FileOffset,
    pub stored: u64,
}

impl Load {
    pub fn end_in_file(&self) -> u64 {
        self.offset.0.saturating_add(self.stored)
    }

    fn new(entry: &Entry) -> Self {
        let (start, flags) = (entry.p_vaddr(LE), entry.p_flags(LE));
        let mapping = Mapping {
            range: ProcessAddress(start)..ProcessAddress(start.saturating_add(entry.p_memsz(LE))),
            readable: flags.contains(elf::PF_R),
            writable: flags.contains(elf::PF_W),
            executable: flags.contains(elf::PF_X),
            backing: Backing::Anonymous,
        };
        let stored = entry.p_filesz(LE).min(mapping.size());
        Self { mapping, offset: FileOffset(entry.p_offset(LE)), stored }
    }
}

impl Headers {
    pub fn read(file: &File, length: u64) -> Result<Self, Error> {
        let cut_short = || Error::Damaged(format!("cut short at {length} bytes, in its headers"));
        let mut start = [0; size_of::<FileHeader64<LE>>()];
        let start = &mut start[..length.min(64) as usize];
        file.read_exact_at(start, 0)?;
        let arch = identify(start)?;
        let header: FileHeader64<LE> = read_at(file, 0).ok_or_else(cut_short)?;
        if u64::from(header.e_phentsize(LE)) != ENTRY_SIZE {
            return Err(Error::Damaged("damaged: its program headers have the wrong size".into()));
        }
        let mut headers = Self { arch, loads: Vec::new(), notes: Vec::new() };
        for index in 0..entry_count(file, &header) {
            let offset = header.e_phoff(LE).saturating_add(index * ENTRY_SIZE);
            let entry: Entry = read_at(file, offset).ok_or_else(cut_short)?;
            let (offset, size) = entry.file_range(LE);
            match entry.p_type(LE) {
                elf::PT_LOAD => headers.loads.push(Load::new(&entry)),
                elf::PT_NOTE => headers.notes.push(offset..offset.saturating_add(size)),
                // Only a wrong count reaches zeros, and a sparse file can hold billions.
                elf::PT_NULL if index > elf::PN_XNUM.into() => break,
                _ => {}
            }
        }
        headers.loads.sort_by_key(|load| load.mapping.range.start);
        Ok(headers)
    }
}

/// Checks a file's first 20 bytes, which mean the same in every class of ELF.
pub fn identify(start: &[u8]) -> Result<Arch, Error> {
    let Some(&[0x7f, b'E', b'L', b'F', class, order, .., t0, t1, m0, m1]) = start.get(..20) else {
        return Err(match start {
            [] => Error::NotCore("it is empty"),
            [0x7f, b'E', b'L', b'F', ..] => Error::Damaged("cut short in its first bytes".into()),
            _ => Error::NotCore("it is neither ELF, nor compressed with zstd, lz4, xz or gzip"),
        });
    };
    let number = if order == 2 { u16::from_be_bytes } else { u16::from_le_bytes };
    if elf::FileType(number([t0, t1])) != elf::ET_CORE {
        return Err(Error::NotCore("it is a program or a library; name those with --exe"));
    }
    let name = match (elf::Machine(number([m0, m1])), class, order) {
        (elf::EM_X86_64, 2, 1) => return Ok(Arch::X86_64),
        (elf::EM_AARCH64, 2, 1) => return Ok(Arch::Arm64),
        (elf::EM_386 | elf::EM_X86_64, 1, _) => "32-bit x86".into(),
        (elf::EM_ARM, ..) => "32-bit Arm".into(),
        (elf::EM_RISCV, ..) => "RISC-V".into(),
        (elf::EM_PPC | elf::EM_PPC64, ..) => "PowerPC".into(),
        (elf::EM_S390, ..) => "s390".into(),
        (elf::Machine(machine), _, 2) => format!("big-endian ELF machine {machine}"),
        (elf::Machine(machine), ..) => format!("ELF machine {machine}"),
    };
    Err(Error::UnsupportedArch(name))
}

/// A count of 65,535 or more is kept in the first section header. The kernel writes that last,
/// so in a core that was cut short, the count comes from where the notes start.
fn entry_count(file: &File, header: &FileHeader64<LE>) -> u64 {
    if header.e_phnum(LE) != elf::PN_XNUM {
        return header.e_phnum(LE).into();
    }
    let section = read_at::<SectionHeader64<LE>>(file, header.e_shoff(LE));
    let up_to_notes = || {
        let first: Entry = read_at(file, header.e_phoff(LE))?;
        u32::try_from(first.p_offset(LE).checked_sub(header.e_phoff(LE))? / ENTRY_SIZE).ok()
    };
    let count = section.map(|section| section.sh_info.get(LE)).or_else(up_to_notes);
    count.unwrap_or(elf::PN_XNUM.into()).into()
}

fn read_at<T: Pod>(file: &File, offset: u64) -> Option<T> {
    let bytes = &mut [0; 64][..size_of::<T>()];
    file.read_exact_at(bytes, offset).ok()?;
    object::from_bytes(bytes).ok().map(|(value, _)| *value)
}
