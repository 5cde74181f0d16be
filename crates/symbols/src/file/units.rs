//! Parsing only the units of DWARF that are asked about. `addr2line` starts by reading the head of
//! every unit, and the C library alone has thousands.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::ops::Range;

use addr2line::Context;
use gimli::{
    DebugInfo, DebugInfoOffset, Dwarf, DwarfSections, EndianSlice, LittleEndian, Reader as _,
    Section,
};

use super::info::Info;

pub(super) type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// About how much memory parsing takes, for each byte of `.debug_info`.
const MEMORY_PER_BYTE: usize = 3;

/// Where a unit is, and its context if it can be read alone.
type Unit<'a> = (DebugInfoOffset, OnceCell<Option<Context<Reader<'a>>>>);

pub(super) struct Units<'a> {
    info: Info<'a>,
    /// The other sections.
    sections: DwarfSections<Reader<'a>>,
    supplement: Option<DwarfSections<Reader<'a>>>,
    /// From `.debug_aranges`, in order: some addresses, and an index into `units`.
    ranges: Vec<(Range<u64>, usize)>,
    units: Vec<Unit<'a>>,
    whole: OnceCell<gimli::Result<Context<Reader<'a>>>>,
    parsed_bytes: Cell<usize>,
}

impl<'a> Units<'a> {
    pub fn new(
        info: Info<'a>,
        sections: DwarfSections<Reader<'a>>,
        supplement: Option<DwarfSections<Reader<'a>>>,
    ) -> Self {
        let (mut ranges, mut units) = (Vec::new(), Vec::new());
        let mut headers = sections.debug_aranges.headers();
        // Each context would parse all of the supplement.
        while let (None, Ok(Some(header))) = (&supplement, headers.next()) {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                // What the linker has discarded lies at zero.
                if entry.address() != 0 && entry.length() != 0 {
                    ranges.push((entry.range().begin..entry.range().end, units.len()));
                }
            }
            units.push((header.debug_info_offset(), OnceCell::new()));
        }
        ranges.sort_unstable_by_key(|(range, _)| range.start);
        let (whole, parsed_bytes) = Default::default();
        Self { info, sections, supplement, ranges, units, whole, parsed_bytes }
    }

    /// Parses the units that claim `addresses`, if that saves decompressing all the others.
    pub fn read_ahead(&self, addresses: impl Iterator<Item = u64>) {
        let units = addresses.filter_map(|address| self.claimant(address));
        let unread = units.filter(|(_, context)| context.get().is_none());
        let wanted: BTreeMap<_, _> = unread.map(|(offset, context)| (*offset, context)).collect();
        let units = (!wanted.is_empty()).then(|| self.info.units(wanted.keys().copied())).flatten();
        for (context, unit) in wanted.into_values().zip(units.unwrap_or_default()) {
            context.get_or_init(|| self.parse_alone(unit));
        }
    }

    /// The context of the one unit that claims `address`, if that can be read alone.
    pub fn one_at(&self, address: u64) -> Option<&Context<Reader<'a>>> {
        let (offset, context) = self.claimant(address)?;
        context.get_or_init(|| self.parse_alone(self.info.whole().get(offset.0..)?)).as_ref()
    }

    /// The context of all the units.
    pub fn whole(&self) -> &gimli::Result<Context<Reader<'a>>> {
        self.whole.get_or_init(|| self.parse(self.dwarf()))
    }

    /// All the sections, with nothing parsed.
    pub fn dwarf(&self) -> Dwarf<Reader<'a>> {
        let mut dwarf = self.sections.borrow(|&bytes| bytes);
        dwarf.debug_info = DebugInfo::new(self.info.whole(), LittleEndian);
        self.supplement.iter().for_each(|it| dwarf.set_sup(it.borrow(|&bytes| bytes)));
        dwarf
    }

    /// An estimate of the memory that has gone into contexts.
    pub fn heap_bytes(&self) -> usize {
        self.parsed_bytes.get() * MEMORY_PER_BYTE
    }

    fn claimant(&self, address: u64) -> Option<&Unit<'a>> {
        let before = self.ranges.partition_point(|(range, _)| range.start <= address);
        let (_, unit) = self.ranges[..before].last().filter(|(range, _)| address < range.end)?;
        Some(&self.units[*unit])
    }

    /// Parses the unit that `bytes` start with.
    fn parse_alone(&self, bytes: &'a [u8]) -> Option<Context<Reader<'a>>> {
        let mut dwarf = self.sections.borrow(|&bytes| bytes);
        let header = DebugInfo::new(bytes, LittleEndian).units().next().ok()??;
        let mut abbreviations = *dwarf.debug_abbrev.reader();
        abbreviations.skip(header.debug_abbrev_offset().0).ok()?;
        if refers_to_others(abbreviations).unwrap_or(true) {
            return None;
        }
        let unit = DebugInfo::new(bytes.get(..header.length_including_self())?, LittleEndian);
        (dwarf.debug_info, dwarf.debug_aranges) = (unit, Default::default());
        self.parse(dwarf).ok()
    }

    fn parse(&self, dwarf: Dwarf<Reader<'a>>) -> gimli::Result<Context<Reader<'a>>> {
        self.parsed_bytes.update(|bytes| bytes + dwarf.debug_info.reader().len());
        Context::from_dwarf(dwarf)
    }
}

/// Whether a unit with these abbreviations can hold offsets into the whole of `.debug_info`, as
/// after link-time optimization or `dwz`. gimli has no way to list a unit's abbreviations.
fn refers_to_others(mut table: Reader<'_>) -> gimli::Result<bool> {
    while table.read_uleb128()? != 0 {
        let (_tag, _has_children) = (table.read_uleb128()?, table.read_u8()?);
        loop {
            match (table.read_uleb128()?, gimli::DwForm(table.read_uleb128_u16()?)) {
                (0, _) => break,
                (_, gimli::DW_FORM_ref_addr | gimli::DW_FORM_indirect) => return Ok(true),
                (_, gimli::DW_FORM_implicit_const) => drop(table.read_sleb128()?),
                _ => {}
            }
        }
    }
    Ok(false)
}
