//! The function table that Go's linker writes for the runtime, from Go 1.18 on. It survives
//! stripping, and gives names, lines, inlined calls and the size of the frame at each instruction.
//!
//! The layouts are those of `runtime/symtab.go` and `runtime/runtime2.go` in Go's source.

mod function;
mod locate;
mod pc_values;

use std::ops::Range;

pub use function::{GoFrame, GoFunction};
pub(crate) use locate::Layout;

use crate::{Elf, ElfAddress};

/// A file's table of Go functions.
#[derive(Clone, Copy, Debug)]
pub struct GoTable<'a> {
    elf: &'a Elf,
    layout: Layout,
    /// From the table's header to the end of its segment.
    bytes: &'a [u8],
}

/// The parts of the table, each numbered as the word of the header that holds its offset.
#[derive(Clone, Copy)]
enum Part {
    Names = 4,
    UnitFiles = 5,
    FileNames = 6,
    PcValues = 7,
    Functions = 8,
}

impl Elf {
    /// Its Go functions. Cheap for a file without any, and after the first call.
    pub fn go_table(&self) -> Option<GoTable<'_>> {
        GoTable::new(self, (*self.go_layout.get_or_init(|| Layout::find(self)))?)
    }

    /// The release of Go that built it, such as `go1.22.3`.
    pub fn go_version(&self) -> Option<&str> {
        // From Go 1.18 the version follows a header of 32 bytes, after its length.
        let (&length, rest) = locate::build_info(self)?.get(32..)?.split_first()?;
        str::from_utf8(rest.get(..length.into())?).ok().filter(|version| version.contains("go1"))
    }
}

impl<'a> GoTable<'a> {
    fn new(elf: &'a Elf, layout: Layout) -> Option<Self> {
        let table = Self { elf, layout, bytes: elf.bytes_at(layout.header)? };
        (table.index().len() > 1).then_some(table)
    }

    /// The addresses from its first function to the end of its last.
    pub fn addresses(&self) -> Range<ElfAddress> {
        let start = |entry: Option<&_>| entry.map_or(self.layout.text, |it| self.start_of(it));
        start(self.index().first())..start(self.index().last())
    }

    /// Where the runtime's `firstmoduledata` lies.
    pub fn module_data(&self) -> ElfAddress {
        self.layout.module_data
    }

    /// The function that `address` lies in, or in whose padding.
    pub fn function_at(&self, address: ElfAddress) -> Option<GoFunction<'a>> {
        self.functions_in(address..address.plus(1)).next()
    }

    /// The functions that overlap `range`, in order.
    pub fn functions_in(
        &self,
        range: Range<ElfAddress>,
    ) -> impl Iterator<Item = GoFunction<'a>> + use<'a> {
        let (table, index) = (*self, self.index());
        let first = index.partition_point(|entry| table.start_of(entry) <= range.start);
        let pairs = index[first.saturating_sub(1)..].windows(2);
        pairs.take_while(move |pair| table.start_of(&pair[0]) < range.end).filter_map(move |pair| {
            let addresses = table.start_of(&pair[0])..table.start_of(&pair[1]);
            let record = table.part(Part::Functions).get(u32_at(&pair[0], 4)? as usize..)?;
            let overlaps = !addresses.is_empty() && addresses.end > range.start;
            GoFunction::new(table, addresses, record).filter(|_| overlaps)
        })
    }

    /// Every function, in order. A name can occur twice: once for each calling convention.
    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'a>> + use<'a> {
        self.functions_in(self.addresses())
    }

    /// Each function's start and the offset of its record, and then the last one's end.
    fn index(&self) -> &'a [[u8; 8]] {
        let count = u64_at(self.bytes, 8).unwrap_or(0) as usize;
        self.part(Part::Functions).as_chunks().0.get(..count.saturating_add(1)).unwrap_or_default()
    }

    fn start_of(&self, &[a, b, c, d, ..]: &[u8; 8]) -> ElfAddress {
        self.layout.text.plus(u32::from_le_bytes([a, b, c, d]).into())
    }

    fn part(&self, part: Part) -> &'a [u8] {
        let offset = u64_at(self.bytes, part as usize * 8);
        offset.and_then(|offset| self.bytes.get(offset as usize..)).unwrap_or_default()
    }

    fn string(&self, part: Part, offset: u32) -> Option<&'a str> {
        let bytes = self.part(part).get(offset as usize..)?;
        str::from_utf8(&bytes[..memchr::memchr(0, bytes)?]).ok().filter(|text| !text.is_empty())
    }
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}
