//! Finding `.eh_frame` and `.debug_frame`, and the entries in them that cover an address range.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, UnwindSection, Vendor,
};
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::ProgramHeader;
use unspool_binary::{Arch, Elf, ElfAddress};

use super::compile::Compiler;
use super::{Reader, Shapes};
use crate::table::Filler;

/// The first address of each function, and the offset of its entry. Sorted.
type Index = Vec<(u64, usize)>;

/// A section of call frame information, and its index.
#[allow(missing_docs)]
pub enum FrameSection {
    /// `.eh_frame`, with the linker's own index at `header`.
    Indexed { address: ElfAddress, header: ElfAddress },
    /// `.eh_frame` without one, as in most static executables, or with one of an unusual form.
    Scanned { address: ElfAddress, index: Index },
    /// `.debug_frame`, which is not loaded and may be compressed.
    Debug { data: Vec<u8>, index: Index },
}

impl FrameSection {
    /// The section that is loaded with the program, if there is one.
    pub fn eh_frame(elf: &Elf) -> Option<Self> {
        let header = elf.program_headers().iter().find_map(|header| {
            let is_index = header.p_type(object::LittleEndian) == PT_GNU_EH_FRAME;
            is_index.then(|| ElfAddress(header.p_vaddr(object::LittleEndian)))
        });
        let parsed = header.and_then(|header| parse_header(elf, header));
        let pointer = parsed.as_ref().and_then(|parsed| parsed.eh_frame_ptr().direct().ok());
        let address = (pointer.map(ElfAddress))
            .or_else(|| elf.section(".eh_frame").map(|section| section.address))
            .or_else(|| search_for_eh_frame(elf))?;
        match header {
            Some(header)
                if Listing::new(elf, address, header).is_some_and(|it| !it.pairs.is_empty()) =>
            {
                Some(Self::Indexed { address, header })
            }
            _ => Some(Self::Scanned { address, index: scan(&eh_frame(elf, address)?, address) }),
        }
    }

    pub(crate) fn debug_frame(elf: &Elf) -> Option<Self> {
        let data = elf.section(".debug_frame")?.data.into_owned();
        let index = scan(&debug_frame(elf, &data), ElfAddress(0));
        Some(Self::Debug { data, index })
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let bytes = |index: &Index| index.capacity() * size_of::<(u64, usize)>();
        match self {
            Self::Indexed { .. } => 0,
            Self::Scanned { index, .. } => bytes(index),
            Self::Debug { data, index } => data.capacity() + bytes(index),
        }
    }

    /// The addresses that the `.eh_frame` entry around `at` covers.
    pub fn function_at(&self, elf: &Elf, at: ElfAddress) -> Option<Range<ElfAddress>> {
        let (Self::Indexed { address, .. } | Self::Scanned { address, .. }) = self else {
            return None;
        };
        let (section, cie) = (eh_frame(elf, *address)?, EhFrame::cie_from_offset);
        let bases = BaseAddresses::default().set_eh_frame(address.0);
        let entry = match self {
            Self::Indexed { header, .. } => {
                let (parsed, bases) =
                    (parse_header(elf, *header)?, bases.set_eh_frame_hdr(header.0));
                parsed.table()?.fde_for_address(&section, &bases, at.0, cie).ok()?
            }
            _ => section.fde_for_address(&bases, at.0, cie).ok()?,
        };
        Some(ElfAddress(entry.initial_address())..ElfAddress(entry.end_address()))
    }

    /// The longest run of addresses between two functions in `.eh_frame`.
    pub fn largest_gap(&self, elf: &Elf) -> Option<Range<ElfAddress>> {
        let starts: Vec<u64> = match self {
            Self::Indexed { address, header } => {
                Listing::new(elf, *address, *header)?.iter().map(|(start, _)| start).collect()
            }
            Self::Scanned { index, .. } => index.iter().map(|(start, _)| *start).collect(),
            Self::Debug { .. } => return None,
        };
        let &[before, after] = starts.array_windows().max_by_key(|[a, b]| b.saturating_sub(*a))?;
        let start = self.function_at(elf, ElfAddress(before)).map_or(before, |it| it.end.0);
        (start < after).then_some(ElfAddress(start)..ElfAddress(after))
    }

    /// The addresses of the functions in `.eh_frame` whose size is one of `sizes`.
    pub(crate) fn functions_of_size(
        &self,
        elf: &Elf,
        sizes: &Range<u64>,
    ) -> Option<Vec<Range<ElfAddress>>> {
        let (address, entries) = match self {
            Self::Indexed { address, header } => {
                (address, with_room(Listing::new(elf, *address, *header)?.iter(), sizes.start))
            }
            Self::Scanned { address, index } => {
                (address, with_room(index.iter().copied(), sizes.start))
            }
            Self::Debug { .. } => return None,
        };
        let (section, bases) =
            (eh_frame(elf, *address)?, BaseAddresses::default().set_eh_frame(address.0));
        let functions = entries.into_iter().filter_map(|offset| {
            let entry =
                section.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset).ok()?;
            let range = ElfAddress(entry.initial_address())..ElfAddress(entry.end_address());
            sizes.contains(&entry.len()).then_some(range)
        });
        Some(functions.collect())
    }

    /// Fills a chunk with the rules of every function that overlaps it. A damaged entry gives none.
    /// `shapes` has to be this section's own.
    pub(crate) fn compile(&self, elf: &Elf, shapes: &mut Shapes, out: Filler<'_>) -> Option<()> {
        let range = out.chunk.addresses();
        let in_index = |index: &Index| overlapping(index.len(), |n| index.get(n).copied(), &range);
        match self {
            Self::Indexed { address, header } => {
                let listing = Listing::new(elf, *address, *header)?;
                let entries = overlapping(listing.pairs.len(), |n| listing.get(n), &range);
                Compiler::new(elf, eh_frame(elf, *address)?, *address, shapes, out).run(entries);
            }
            Self::Scanned { address, index } => {
                let entries = in_index(index);
                Compiler::new(elf, eh_frame(elf, *address)?, *address, shapes, out).run(entries);
            }
            Self::Debug { data, index } => {
                let entries = in_index(index);
                Compiler::new(elf, debug_frame(elf, data), ElfAddress(0), shapes, out).run(entries);
            }
        }
        Some(())
    }
}

/// The linker's index, in the one encoding that linkers use. Every mapped file's is read through,
/// which takes gimli ten times as long.
#[derive(Clone, Copy)]
struct Listing<'a> {
    eh_frame: ElfAddress,
    header: ElfAddress,
    pairs: &'a [[[u8; 4]; 2]],
}

impl<'a> Listing<'a> {
    fn new(elf: &'a Elf, eh_frame: ElfAddress, header: ElfAddress) -> Option<Self> {
        // Version 1, a relative pointer, a count, and pairs of offsets from the header: all 32 bits.
        let [[1, 0x1b, 0x03, 0x3b], _, count, words @ ..] = elf.bytes_at(header)?.as_chunks().0
        else {
            return None;
        };
        let pairs = words.as_chunks().0;
        let pairs = pairs.get(..u32::from_le_bytes(*count) as usize).unwrap_or(pairs);
        Some(Self { eh_frame, header, pairs })
    }

    /// The first address of a function, and the offset of its entry.
    fn get(self, n: usize) -> Option<(u64, usize)> {
        let at = |word| self.header.0.wrapping_add_signed(i32::from_le_bytes(word).into());
        let &[function, entry] = self.pairs.get(n)?;
        Some((at(function), at(entry).wrapping_sub(self.eh_frame.0) as usize))
    }

    fn iter(self) -> impl Iterator<Item = (u64, usize)> {
        (0..).map_while(move |n| self.get(n))
    }
}

/// The offsets of the entries whose functions start at least `bytes` before the next. That rules
/// out nearly all, which then stay unread.
fn with_room(index: impl Iterator<Item = (u64, usize)>, bytes: u64) -> Vec<usize> {
    let (mut roomy, mut index) = (Vec::new(), index.peekable());
    while let Some((start, offset)) = index.next() {
        if index.peek().is_none_or(|(end, _)| end.saturating_sub(start) >= bytes) {
            roomy.push(offset);
        }
    }
    roomy
}

/// The offsets of the entries that can overlap `range`, out of `count` sorted ones.
fn overlapping(
    count: usize,
    entry: impl Fn(usize) -> Option<(u64, usize)>,
    range: &Range<ElfAddress>,
) -> Vec<usize> {
    let (mut low, mut high) = (0, count);
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        match entry(middle) {
            Some((function, _)) if function < range.start.0 => low = middle,
            _ => high = middle,
        }
    }
    let entries = (low..count).map_while(entry).take_while(|(function, _)| *function < range.end.0);
    entries.map(|(_, offset)| offset).collect()
}

fn parse_header(elf: &Elf, address: ElfAddress) -> Option<gimli::ParsedEhFrameHdr<Reader<'_>>> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(address.0);
    EhFrameHdr::new(elf.bytes_at(address)?, LittleEndian).parse(&bases, 8).ok()
}

fn vendor(elf: &Elf) -> Vendor {
    if elf.arch() == Arch::Arm64 { Vendor::AArch64 } else { Vendor::Default }
}

fn eh_frame(elf: &Elf, address: ElfAddress) -> Option<EhFrame<Reader<'_>>> {
    let mut section = EhFrame::new(elf.bytes_at(address)?, LittleEndian);
    section.set_address_size(8);
    section.set_vendor(vendor(elf));
    Some(section)
}

fn debug_frame<'a>(elf: &Elf, data: &'a [u8]) -> DebugFrame<Reader<'a>> {
    let mut section = DebugFrame::new(data, LittleEndian);
    section.set_address_size(8);
    section.set_vendor(vendor(elf));
    section
}

fn scan<'a, S: UnwindSection<Reader<'a>>>(section: &S, address: ElfAddress) -> Index {
    let bases = BaseAddresses::default().set_eh_frame(address.0);
    let mut entries = section.entries(&bases);
    let mut index = Index::new();
    while let Ok(Some(entry)) = entries.next() {
        // Functions that the linker discarded keep their entries, at address zero.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(S::cie_from_offset)
            && fde.initial_address() != 0
            && fde.len() != 0
        {
            index.push((fde.initial_address(), fde.offset()));
        }
    }
    index.sort_unstable();
    index
}

/// In a static file without section headers, nothing points to `.eh_frame`. It starts with the
/// common entry that all compilers write: a length, an ID of zero, version 1 and `zR`.
fn search_for_eh_frame(elf: &Elf) -> Option<ElfAddress> {
    if elf.section(".text").is_some() {
        return None;
    }
    elf.segments().iter().find_map(|segment| {
        let starts =
            memchr::memmem::find_iter(elf.bytes_at(segment.address)?, b"\0\0\0\0\0\0\0\x01zR\0");
        let mut candidates =
            starts.filter_map(|at| Some(segment.address.plus(at.checked_sub(1)? as u64)));
        candidates.find(|&address| {
            eh_frame(elf, address).is_some_and(|section| !scan(&section, address).is_empty())
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::{Chunk, Rules};

    fn libc() -> Elf {
        Elf::open(format!("/usr/lib/{}-linux-gnu/libc.so.6", std::env::consts::ARCH)).unwrap()
    }

    /// The C library, with an index whose header says that it has no table.
    fn libc_without_table() -> Elf {
        let libc = libc();
        let header = libc.section(".eh_frame_hdr").unwrap().address.0 as usize;
        let mut bytes = libc.bytes().to_vec();
        bytes[header + 2..][..2].fill(gimli::DW_EH_PE_omit.0);
        Elf::from_bytes(bytes).unwrap()
    }

    #[test]
    fn the_linkers_index_gives_what_a_scan_does_and_takes_no_memory() {
        let look = |elf: Elf| {
            let section = FrameSection::eh_frame(&elf).unwrap();
            let symbol = elf.find_symbol("qsort_r").unwrap();
            let function = symbol.address()..symbol.address().plus(symbol.size());
            assert_eq!(section.function_at(&elf, function.start.plus(4)), Some(function.clone()));
            let alike = section.functions_of_size(&elf, &(symbol.size()..symbol.size() + 64));
            assert!(alike.as_ref().unwrap().contains(&function));
            let all = section.functions_of_size(&elf, &(0..u64::MAX)).unwrap().len();
            (alike, section.heap_bytes() / all)
        };
        let (indexed, scanned) = (look(libc()), look(libc_without_table()));
        assert_eq!((indexed.0, indexed.1), (scanned.0, 0));
        assert!((16..=32).contains(&scanned.1));
        let (data, index) = (vec![0; 100], vec![(0, 0); 2]);
        assert_eq!(FrameSection::Debug { data, index }.heap_bytes(), 132);
    }

    #[test]
    fn compiling_keeps_the_shapes_that_it_meets() {
        let (libc, mut shapes) = (libc(), Shapes::default());
        let section = FrameSection::eh_frame(&libc).unwrap();
        let (chunk, rules) = (&mut Chunk::new(crate::ChunkIndex(4)), &mut Rules::default());
        section.compile(&libc, &mut shapes, Filler { chunk, rules });
        assert!(shapes.heap_bytes() > 1000);
    }

    #[test]
    fn only_the_entries_that_can_overlap_a_chunk_are_read() {
        let entry = |n: usize| Some((n as u64 * 10, n));
        assert_eq!(overlapping(100, entry, &(ElfAddress(505)..ElfAddress(530))), [50, 51, 52]);
    }
}
