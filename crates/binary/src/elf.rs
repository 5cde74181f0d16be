//! An ELF file's identity, segments and sections.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{CompressedData, CompressionFormat, LittleEndian as LE, Object, ObjectSection};

use crate::{Arch, ElfAddress, Error, FileOffset, MappedFile, Root};

/// The `object` crate's view of a file, for its symbols and sections.
pub type Parsed<'a> = ElfFile64<'a, LE>;

/// The GNU build ID, which tells one build of a file from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BuildId(pub Box<[u8]>);

impl BuildId {
    /// The reverse of its `Display`.
    pub fn from_hex(hex: &str) -> Option<Self> {
        let byte = |at: usize| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
        (0..hex.len()).step_by(2).map(byte).collect::<Option<_>>().map(Self)
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// A `PT_LOAD` segment. Each has its own distance between file offsets and addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Where it starts in memory.
    pub address: ElfAddress,
    /// Where it starts in the file.
    pub offset: FileOffset,
    /// How many of its bytes the file holds.
    pub file_size: u64,
    /// Its size in memory.
    pub memory_size: u64,
    /// Whether it holds code.
    pub executable: bool,
    /// Whether the program can write to it.
    pub writable: bool,
}

impl Segment {
    /// The addresses whose bytes the file holds.
    pub fn addresses(&self) -> Range<ElfAddress> {
        self.address..ElfAddress(self.address.0.saturating_add(self.file_size))
    }
}

/// A section's contents, decompressed.
#[derive(Clone, Debug)]
pub struct Section<'a> {
    /// Where it is loaded, or zero if it is not.
    pub address: ElfAddress,
    /// Its bytes.
    pub data: Cow<'a, [u8]>,
}

enum Bytes {
    Mapped(MappedFile),
    Owned(Vec<u8>),
}

/// An executable, a shared library or a debug file. Only its program headers have to be sound.
pub struct Elf {
    bytes: Bytes,
    arch: Arch,
    entry: ElfAddress,
    headers: Vec<ProgramHeader64<LE>>,
    segments: Vec<Segment>,
    build_id: Option<BuildId>,
    pub(crate) go_layout: OnceLock<Option<crate::go::Layout>>,
}

impl Elf {
    /// Reads the file at `path` in unspool's own view. Use a [`Root`] for another process's.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_file(Root::open_own(path)?)
    }

    /// Reads an open file, on demand.
    pub fn from_file(file: File) -> Result<Self, Error> {
        Self::new(Bytes::Mapped(MappedFile::new(file)?))
    }

    /// Reads an image that is already in memory, such as the vDSO.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        Self::new(Bytes::Owned(bytes))
    }

    fn new(bytes: Bytes) -> Result<Self, Error> {
        let data = bytes.as_slice();
        match data {
            [0x7f, b'E', b'L', b'F', 2, 1, ..] => {}
            [0x7f, b'E', b'L', b'F', ..] => return Err(Error::UnsupportedArch),
            _ => return Err(Error::NotElf),
        }
        let header = FileHeader64::<LE>::parse(data)?;
        let arch = match header.e_machine(LE) {
            elf::EM_X86_64 => Arch::X86_64,
            elf::EM_AARCH64 => Arch::Arm64,
            _ => return Err(Error::UnsupportedArch),
        };
        let headers = header.program_headers(LE, data)?.to_vec();
        let loads = headers.iter().filter(|header| header.p_type(LE) == elf::PT_LOAD);
        let segments = loads.map(segment).collect();
        let build_id = headers.iter().find_map(|header| build_id(header, data));
        let entry = ElfAddress(header.e_entry(LE));
        let mut elf =
            Self { bytes, arch, entry, headers, segments, build_id, go_layout: OnceLock::new() };
        if elf.build_id.is_none() {
            // A debug file can keep its notes' sections and lose their segments.
            let id = elf.parse().ok().and_then(|parsed| parsed.build_id().ok().flatten());
            elf.build_id = id.filter(|id| !id.is_empty()).map(|id| BuildId(id.into()));
        }
        Ok(elf)
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_slice()
    }

    /// The processor that it is for.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Where execution starts. Zero for most libraries.
    pub fn entry(&self) -> ElfAddress {
        self.entry
    }

    /// Whether it has a fixed address or names a loader, as programs do and libraries do not.
    pub fn is_program(&self) -> bool {
        let is_fixed = self.segments.first().is_some_and(|first| first.address.0 != 0);
        is_fixed || self.headers.iter().any(|header| header.p_type(LE) == elf::PT_INTERP)
    }

    /// Its GNU build ID.
    pub fn build_id(&self) -> Option<&BuildId> {
        self.build_id.as_ref()
    }

    /// Its loadable segments.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The address of its first segment. That is zero unless it is linked at a fixed address.
    pub fn base(&self) -> ElfAddress {
        self.segments.first().map_or(ElfAddress(0), |segment| segment.address)
    }

    /// All its program headers.
    pub fn program_headers(&self) -> &[ProgramHeader64<LE>] {
        &self.headers
    }

    /// Whether the file was rewritten or truncated since it was opened. If so, whatever was
    /// read from it is suspect. Costs a system call.
    pub fn has_changed(&self) -> bool {
        matches!(&self.bytes, Bytes::Mapped(file) if file.has_changed())
    }

    /// For long runs: stops holding in memory what has been read of the file.
    pub fn release_pages(&self) {
        if let Bytes::Mapped(file) = &self.bytes {
            file.release_pages();
        }
    }

    /// The address of the byte at `offset`, if a segment loads it.
    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        self.segments.iter().find_map(|segment| {
            let inside = offset.offset_from(segment.offset).filter(|&n| n < segment.file_size)?;
            Some(segment.address.plus(inside))
        })
    }

    /// Where in the file the byte at `address` is.
    pub fn offset_of(&self, address: ElfAddress) -> Option<FileOffset> {
        let segment = self.segments().iter().find(|it| it.addresses().contains(&address))?;
        Some(FileOffset(segment.offset.0.checked_add(address.0 - segment.address.0)?))
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: ElfAddress) -> Option<&[u8]> {
        let segment =
            self.segments.iter().find(|segment| segment.addresses().contains(&address))?;
        let loaded = self.bytes().get(segment.offset.0 as usize..)?;
        let loaded = loaded.get(..segment.file_size as usize).unwrap_or(loaded);
        loaded.get(address.offset_from(segment.address)? as usize..)
    }

    /// Parses the section headers and symbol tables. Cheap, and fails if they are damaged.
    pub fn parse(&self) -> Result<Parsed<'_>, Error> {
        Ok(Parsed::parse(self.bytes())?)
    }

    /// How large the section called `name` is when decompressed, if the file holds its contents.
    pub fn section_size(&self, name: &str) -> Option<u64> {
        let stored = self.parse().ok()?.section_by_name(name)?.compressed_data().ok()?;
        Some(stored.uncompressed_size).filter(|&size| size > 0)
    }

    /// The section called `name`, if the file holds its contents and they can be decompressed.
    pub fn section(&self, name: &str) -> Option<Section<'_>> {
        let parsed = self.parse().ok()?;
        let section = parsed.section_by_name(name)?;
        let data = stored(&section)?.decompress().ok().filter(|data| !data.is_empty())?;
        Some(Section { address: ElfAddress(section.address()), data })
    }

    /// Decompresses the section called `name` as it is read, if it is a compressed one. A damaged
    /// one can go on past its [size](Self::section_size).
    pub fn unpack_section(&self, name: &str) -> Option<Box<dyn Read + '_>> {
        let CompressedData { format, data, .. } =
            stored(&self.parse().ok()?.section_by_name(name)?)?;
        Some(match format {
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(data)),
            CompressionFormat::Zstandard => {
                Box::new(ruzstd::decoding::StreamingDecoder::new(data).ok()?)
            }
            _ => return None,
        })
    }
}

/// A section as it lies in the file, unless its size is not credible.
fn stored<'a>(section: &impl ObjectSection<'a>) -> Option<CompressedData<'a>> {
    let stored = section.compressed_data().ok()?;
    let limit = (stored.data.len() as u64).saturating_mul(MAX_EXPANSION);
    (stored.uncompressed_size <= limit).then_some(stored)
}

/// zlib's own limit. It keeps a damaged header from choosing the size of an allocation.
const MAX_EXPANSION: u64 = 1032;

impl fmt::Debug for Elf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Elf").field("build_id", &self.build_id).finish_non_exhaustive()
    }
}

impl Bytes {
    fn as_slice(&self) -> &[u8] {
        match self {
            Self::Mapped(file) => file.bytes(),
            Self::Owned(bytes) => bytes,
        }
    }
}

fn segment(header: &ProgramHeader64<LE>) -> Segment {
    Segment {
        address: ElfAddress(header.p_vaddr(LE)),
        offset: FileOffset(header.p_offset(LE)),
        file_size: header.p_filesz(LE),
        memory_size: header.p_memsz(LE),
        executable: header.p_flags(LE).contains(elf::PF_X),
        writable: header.p_flags(LE).contains(elf::PF_W),
    }
}

fn build_id(header: &ProgramHeader64<LE>, data: &[u8]) -> Option<BuildId> {
    let mut notes = header.notes(LE, data).ok()??;
    while let Ok(Some(note)) = notes.next() {
        let is_id = note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID;
        if is_id && !note.desc().is_empty() {
            return Some(BuildId(note.desc().into()));
        }
    }
    None
}
