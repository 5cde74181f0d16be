//! Finding Go's table, and the two addresses that its offsets count from.
//!
//! An external linker may leave the table without a section of its own, and puts C code before Go's
//! text. Go 1.26 no longer gives the text's start in the table. The runtime's `moduledata` has all
//! of this in every case, and is recognized by pointing at the table and agreeing with it.

use memchr::memmem;
use object::LittleEndian as LE;
use object::elf::{self, Rela64};
use object::read::elf::SectionHeader;

use super::{GoTable, Part, u64_at};
use crate::{Arch, Elf, ElfAddress};

const MAGIC_1_18: u8 = 0xf0;
const MAGIC_1_20: u8 = 0xf1;
const BUILD_INFO: &[u8] = b"\xff Go buildinf:";

// Words of `moduledata` that no release has moved.
const NAMES: u64 = 1;
const MIN_PC: u64 = 20;
const MAX_PC: u64 = 21;
const TEXT: u64 = 22;

/// A file can hold other Go programs as data, and a hostile one any number of look-alikes.
const MAX_CANDIDATES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(super) header: ElfAddress,
    pub(super) module_data: ElfAddress,
    pub(super) text: ElfAddress,
    /// `go:func.*`, without which there are no inlined calls.
    pub(super) function_data: Option<ElfAddress>,
    pub(super) since_1_20: bool,
}

impl Layout {
    pub(super) fn find(elf: &Elf) -> Option<Self> {
        let own_section = section_start(elf, ".gopclntab");
        if own_section.is_none() {
            build_info(elf)?;
        }
        let rest_of_magic = [0xff, 0xff, 0xff, 0, 0, quantum(elf.arch()), 8];
        let found = search(elf, &rest_of_magic, false).map(|at| ElfAddress(at.0.wrapping_sub(1)));
        let is_header = |&at: &_| matches!(elf.bytes_at(at), Some([MAGIC_1_18 | MAGIC_1_20, ..]));
        let headers = own_section.into_iter().chain(found).filter(is_header);
        headers.take(MAX_CANDIDATES).find_map(|header| Self::for_header(elf, header))
    }

    fn for_header(elf: &Elf, header: ElfAddress) -> Option<Self> {
        let pointer = header.0.to_le_bytes();
        let relocated =
            relative_relocations(elf).filter(|(_, value)| *value == header).map(|it| it.0);
        let mut candidates = section_start(elf, ".go.module")
            .into_iter()
            .chain(search(elf, &pointer, true).take(MAX_CANDIDATES))
            .chain(relocated.take(MAX_CANDIDATES));
        candidates.find_map(|module_data| Self::checked(elf, header, module_data))
    }

    fn checked(elf: &Elf, header: ElfAddress, module_data: ElfAddress) -> Option<Self> {
        let word = |index: u64| pointer_at(elf, module_data.plus(index * 8));
        let bytes = elf.bytes_at(header)?;
        if word(NAMES)? != header.plus(u64_at(bytes, Part::Names as usize * 8)?) {
            return None;
        }
        let since_1_20 = bytes.first() == Some(&MAGIC_1_20);
        let layout =
            Self { header, module_data, text: word(TEXT)?, function_data: None, since_1_20 };
        // These differ too where an external linker has moved the pieces of a huge text apart.
        if GoTable::new(elf, layout)?.addresses() != (word(MIN_PC)?..word(MAX_PC)?) {
            return None;
        }
        // Releases add fields before `gofunc` and keep the magic number, so each place is tried.
        let first = if since_1_20 { 40 } else { 38 };
        let mut guesses = (first..first + 8).map(|n| Self { function_data: word(n), ..layout });
        Some(guesses.find(|&guess| has_sound_inlined_calls(elf, guess)).unwrap_or(layout))
    }
}

fn has_sound_inlined_calls(elf: &Elf, layout: Layout) -> bool {
    GoTable::new(elf, layout).is_some_and(|table| {
        let mut sample = table.functions().filter(|function| function.has_inlined_calls()).take(16);
        sample.all(|function| function.inlined_call(0).is_some())
    })
}

/// The size of the shortest instruction.
pub(super) fn quantum(arch: Arch) -> u8 {
    match arch {
        Arch::X86_64 => 1,
        Arch::Arm64 => 4,
    }
}

/// The block that `go version` reads, which marks a file as Go's.
pub(super) fn build_info(elf: &Elf) -> Option<&[u8]> {
    let without_sections = elf.section_headers().len() <= 1;
    let found = || without_sections.then(|| search(elf, BUILD_INFO, true).next())?;
    // Go's own linker starts a segment with it, which helps where stripping garbled section names.
    let starts =
        elf.segments().iter().filter(|it| it.writable).take(MAX_CANDIDATES).map(|it| it.address);
    let mut places = section_start(elf, ".go.buildinfo").or_else(found).into_iter().chain(starts);
    places.find_map(|at| elf.bytes_at(at).filter(|bytes| bytes.starts_with(BUILD_INFO)))
}

fn section_start(elf: &Elf, name: &str) -> Option<ElfAddress> {
    let (_, section) = elf.section_headers().section_by_name(LE, name.as_bytes())?;
    Some(ElfAddress(section.sh_addr(LE)))
}

/// Where `needle` occurs in the loaded bytes. Code, which is the least likely place, comes last.
fn search<'a>(
    elf: &'a Elf,
    needle: &'a [u8],
    only_writable: bool,
) -> impl Iterator<Item = ElfAddress> {
    let mut segments: Vec<_> =
        elf.segments().iter().filter(|it| it.writable || !only_writable).collect();
    segments.sort_by_key(|segment| segment.executable);
    segments.into_iter().take(MAX_CANDIDATES).flat_map(move |segment| {
        let bytes = elf.bytes_at(segment.address).unwrap_or_default();
        memmem::find_iter(bytes, needle).map(|offset| segment.address.plus(offset as u64))
    })
}

/// In a position-independent file, lld leaves a pointer zero and gives it in a relocation.
fn pointer_at(elf: &Elf, address: ElfAddress) -> Option<ElfAddress> {
    match u64_at(elf.bytes_at(address)?, 0)? {
        0 => relative_relocations(elf).find(|(at, _)| *at == address).map(|(_, value)| value),
        value => Some(ElfAddress(value)),
    }
}

fn relative_relocations(elf: &Elf) -> impl Iterator<Item = (ElfAddress, ElfAddress)> {
    let all: &[Rela64<LE>] = elf.dynamic_array(elf::DT_RELA, elf::DT_RELASZ).unwrap_or_default();
    let kinds = [elf::R_X86_64_RELATIVE, elf::R_AARCH64_RELATIVE];
    let relative = all.iter().filter(move |it| kinds.contains(&it.r_type(LE, false)));
    relative.map(|it| (ElfAddress(it.r_offset.get(LE)), ElfAddress(it.r_addend.get(LE) as u64)))
}
