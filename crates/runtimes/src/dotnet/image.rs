//! An assembly's PE file, as a process has it in memory.

use unspool_target::Memory;

use super::bytes::Reads;

const MAX_SECTIONS: u16 = 16;
const MAX_DEBUG_ENTRIES: u64 = 16;
const MAX_PATH_BYTES: usize = 4096;
const DEBUG_DIRECTORY: u64 = 6;
const CLI_DIRECTORY: u64 = 14;
const CLI_HEADER_BYTES: u32 = 72;

pub struct Image {
    base: u64,
    directories: u64,
    /// Each section's offset in memory, its size, and its offset in the file. It is empty if the
    /// runtime has laid the sections out, and has not just mapped the file.
    sections: Vec<[u64; 3]>,
}

/// What an assembly says of its portable PDB.
pub struct PdbLink {
    /// The PDB has the same.
    pub id: [u8; 20],
    /// Where the compiler wrote it.
    pub path: String,
    /// The address and the size of a compressed copy in the assembly.
    pub embedded: Option<(u64, u64)>,
}

impl Image {
    pub fn open(memory: &dyn Memory, base: u64) -> Option<Self> {
        const PE32: u16 = 0x10b;
        let header = base + memory.offset_at(base + 0x3c)?;
        memory.array_at(header).filter(|magic| magic == b"PE\0\0")?;
        let optional = header + 24;
        let table = optional + u64::from(memory.u16_at(header + 20)?);
        let section = |index| {
            let at = table + 40 * u64::from(index);
            Some([
                memory.offset_at(at + 12)?,
                memory.offset_at(at + 8)?,
                memory.offset_at(at + 20)?,
            ])
        };
        let count = memory.u16_at(header + 6)?.min(MAX_SECTIONS);
        let sections = (0..count).map(section).collect::<Option<_>>()?;
        let directories = optional + if memory.u16_at(optional)? == PE32 { 96 } else { 112 };
        let layouts = [sections, Vec::new()].map(|sections| Self { base, directories, sections });
        layouts.into_iter().find(|image| image.metadata(memory).is_some())
    }

    /// The address of its metadata.
    pub fn metadata(&self, memory: &dyn Memory) -> Option<u64> {
        let (header, _) = self.directory(memory, CLI_DIRECTORY)?;
        memory.u32_at(header).filter(|&size| size == CLI_HEADER_BYTES)?;
        let address = self.address(memory.offset_at(header + 8)?)?;
        (&memory.array_at(address)? == b"BSJB").then_some(address)
    }

    pub fn pdb(&self, memory: &dyn Memory) -> Option<PdbLink> {
        const CODE_VIEW: u32 = 2;
        const EMBEDDED_PDB: u32 = 17;
        const PORTABLE: u16 = 0x504d;
        let (table, bytes) = self.directory(memory, DEBUG_DIRECTORY)?;
        let entries = || (0..(bytes / 28).min(MAX_DEBUG_ENTRIES)).map(|index| table + 28 * index);
        let of_type = |wanted| entries().filter(move |at| memory.u32_at(at + 12) == Some(wanted));
        let contents =
            |at| Some((self.address(memory.offset_at(at + 20)?)?, memory.offset_at(at + 16)?));

        let entry = of_type(CODE_VIEW).find(|at| memory.u16_at(at + 10) == Some(PORTABLE))?;
        let (link, _) = contents(entry)?;
        let (guid, time) = (memory.array_at::<16>(link + 4)?, memory.array_at::<4>(entry + 4)?);
        Some(PdbLink {
            id: [&guid[..], &time].concat().try_into().ok()?,
            path: memory.text_at(link + 24, MAX_PATH_BYTES)?,
            embedded: of_type(EMBEDDED_PDB).find_map(contents),
        })
    }

    /// Its address and its size.
    fn directory(&self, memory: &dyn Memory, index: u64) -> Option<(u64, u64)> {
        let entry = self.directories + 8 * index;
        Some((self.address(memory.offset_at(entry)?)?, memory.offset_at(entry + 4)?))
    }

    fn address(&self, offset: u64) -> Option<u64> {
        if self.sections.is_empty() {
            return Some(self.base + offset);
        }
        let holds = |[start, size, _]: &&[u64; 3]| offset.wrapping_sub(*start) < *size;
        let [start, _, in_file] = self.sections.iter().find(holds)?;
        Some(self.base + in_file + (offset - start))
    }
}
