//! The entries of `.eh_frame`. They survive stripping, and say where each function starts and ends.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::ProgramHeader;
use unspool_binary::{Elf, ElfAddress};

use super::units::Reader;

pub(super) struct UnwindEntries<'a> {
    section: EhFrame<Reader<'a>>,
    bases: BaseAddresses,
    header: Option<gimli::ParsedEhFrameHdr<Reader<'a>>>,
    /// Made only for a file that lacks the linker's own index.
    sorted: OnceCell<Vec<Range<ElfAddress>>>,
}

impl<'a> UnwindEntries<'a> {
    pub fn new(elf: &'a Elf) -> Option<Self> {
        let mut headers = elf.program_headers().iter();
        let header = headers.find(|it| it.p_type(object::LittleEndian) == PT_GNU_EH_FRAME);
        let header = header.map(|it| it.p_vaddr(object::LittleEndian));
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.unwrap_or(0));
        let header = header.and_then(|address| {
            EhFrameHdr::new(elf.bytes_at(ElfAddress(address))?, LittleEndian).parse(&bases, 8).ok()
        });
        let (address, size) = match elf.section(".eh_frame") {
            Some(section) => (section.address, section.data.len()),
            None => (ElfAddress(header.as_ref()?.eh_frame_ptr().direct().ok()?), usize::MAX),
        };
        let bytes = elf.bytes_at(address)?;
        let section = EhFrame::new(bytes.get(..size).unwrap_or(bytes), LittleEndian);
        let bases = bases.set_eh_frame(address.0);
        Some(Self { section, bases, header, sorted: OnceCell::new() })
    }

    pub fn heap_bytes(&self) -> usize {
        self.sorted.get().map_or(0, |sorted| size_of_val(&sorted[..]))
    }

    /// The code that each entry covers, in order of address.
    pub fn all(&self) -> Vec<Range<ElfAddress>> {
        let (mut entries, mut ranges) = (self.section.entries(&self.bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            // Functions that the linker discarded keep their entries, at address zero.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                && entry.initial_address() != 0
            {
                ranges.push(ElfAddress(entry.initial_address())..ElfAddress(entry.end_address()));
            }
        }
        ranges.sort_unstable_by_key(|range| (range.start, range.end));
        ranges
    }

    /// The first address of the entry that covers `address`.
    pub fn start_of(&self, address: ElfAddress) -> Option<ElfAddress> {
        let Some(index) = self.header.as_ref().and_then(|header| header.table()) else {
            let sorted = self.sorted.get_or_init(|| self.all());
            let before = &sorted[..sorted.partition_point(|range| range.start <= address)];
            return before.last().filter(|range| address < range.end).map(|range| range.start);
        };
        let cie = EhFrame::cie_from_offset;
        let entry = index.fde_for_address(&self.section, &self.bases, address.0, cie).ok()?;
        Some(ElfAddress(entry.initial_address())).filter(|start| start.0 != 0)
    }
}
