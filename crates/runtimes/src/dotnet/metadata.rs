//! The tables and heaps of ECMA-335, II.24, which assemblies and portable PDBs both have.

use std::ops::Range;

use unspool_target::Memory;

use super::bytes::{Compressed, Reads};
use super::schema::{self, Column};

const MAX_STREAMS: u16 = 16;
/// The most rows of a table that is read whole. The C# compiler has 50,000 methods.
const MAX_ROWS: u32 = 1 << 21;
const MAX_NAME_BYTES: u64 = 1024;

/// Where the parts lie. Rows are numbered from one.
pub struct Metadata {
    strings: Range<u64>,
    blobs: Range<u64>,
    /// The first word of the ID that the compiler gave the module, or zero.
    pub module_id: u64,
    /// The address of a PDB's own stream.
    pub pdb: Option<u64>,
    /// A bit each for strings, GUIDs and blobs, if their indices take four bytes.
    wide_heaps: u8,
    rows: [u32; 64],
    /// Zero for a table that was not found.
    tables: [u64; 64],
}

impl Metadata {
    pub fn open(memory: &dyn Memory, root: u64) -> Option<Self> {
        memory.array_at(root).filter(|magic| magic == b"BSJB")?;
        let mut at = root + 20 + memory.offset_at(root + 12)?;
        let mut streams = Vec::new();
        for _ in 0..memory.u16_at(at - 2)?.min(MAX_STREAMS) {
            let (start, name) = (root + memory.offset_at(at)?, memory.text_at(at + 8, 32)?);
            let range = start..start + memory.offset_at(at + 4)?;
            at += 8 + (name.len() as u64 + 1).next_multiple_of(4);
            streams.push((name, range));
        }
        let stream = |wanted| Some(streams.iter().find(|(name, _)| name == wanted)?.1.clone());
        let Range { start, end } = stream("#~").or_else(|| stream("#-"))?;
        let mut metadata = Self {
            strings: stream("#Strings").unwrap_or_default(),
            blobs: stream("#Blob").unwrap_or_default(),
            module_id: stream("#GUID").map_or(Some(0), |guids| memory.u64_at(guids.start))?,
            pdb: stream("#Pdb").map(|range| range.start),
            wide_heaps: memory.u8_at(start + 6)?,
            rows: [0; 64],
            tables: [0; 64],
        };
        let (present, mut at) = (memory.u64_at(start + 8)?, start + 24);
        let present = || (0..64).filter(move |table| present >> table & 1 == 1);
        for table in present() {
            metadata.rows[table] = memory.u32_at(at)?;
            at += 4;
        }
        const HAS_EXTRA_WORD: u8 = 0x40;
        at += if metadata.wide_heaps & HAS_EXTRA_WORD != 0 { 4 } else { 0 };
        for table in present() {
            let Some(columns) = schema::columns(table) else { break };
            metadata.tables[table] = at;
            at += metadata.width(columns) * u64::from(metadata.rows[table]);
        }
        (at <= end).then_some(metadata)
    }

    pub fn cell(&self, memory: &dyn Memory, table: usize, row: u32, column: usize) -> Option<u32> {
        let (row_bytes, cell) = self.place(table, column)?;
        let index = row.checked_sub(1).filter(|&index| index < self.rows[table])?;
        let at = self.tables[table] + row_bytes as u64 * u64::from(index) + cell.start as u64;
        if cell.len() == 2 { memory.u16_at(at).map(u32::from) } else { memory.u32_at(at) }
    }

    /// The cell of each row.
    pub fn column(&self, memory: &dyn Memory, table: usize, column: usize) -> Option<Vec<u32>> {
        let rows = Some(self.rows[table]).filter(|&rows| rows <= MAX_ROWS)?;
        if rows == 0 {
            return Some(Vec::new());
        }
        let (row_bytes, cell) = self.place(table, column)?;
        let bytes = memory.bytes_at(self.tables[table], row_bytes as u64 * u64::from(rows))?;
        let value =
            |row: &[u8]| row[cell.clone()].iter().rfold(0, |all, &it| all << 8 | u32::from(it));
        Some(bytes.chunks_exact(row_bytes).map(value).collect())
    }

    /// The string that a cell refers to.
    pub fn text(
        &self,
        memory: &dyn Memory,
        table: usize,
        row: u32,
        column: usize,
    ) -> Option<String> {
        let at = self.strings.start + u64::from(self.cell(memory, table, row, column)?);
        memory.text_at(at, self.strings.end.checked_sub(at)?.min(MAX_NAME_BYTES) as usize)
    }

    /// The blob with this index, if the metadata is that of `file`.
    pub fn blob<'a>(&self, file: &'a [u8], index: u32) -> Option<&'a [u8]> {
        let heap = file.get(self.blobs.start as usize..self.blobs.end as usize)?;
        let mut rest = Compressed(heap.get(index as usize..)?);
        let length = rest.unsigned()?;
        rest.0.get(..length as usize)
    }

    /// The size of a row, and where the cell lies in it.
    fn place(&self, table: usize, column: usize) -> Option<(usize, Range<usize>)> {
        let columns = schema::columns(table).filter(|_| self.tables[table] != 0)?;
        let width = |columns| self.width(columns) as usize;
        Some((width(columns), width(&columns[..column])..width(&columns[..=column])))
    }

    fn width(&self, columns: &[Column]) -> u64 {
        let index = |is_wide| if is_wide { 4 } else { 2 };
        let width = |column: &Column| match *column {
            Column::Bytes(bytes) => bytes,
            Column::Text => index(self.wide_heaps & 1 != 0),
            Column::Guid => index(self.wide_heaps & 2 != 0),
            Column::Blob => index(self.wide_heaps & 4 != 0),
            Column::Row(table) => index(self.rows[table] >> 16 != 0),
            Column::Tagged(bits, of) => {
                index(of.iter().any(|&it| self.rows[it] >> (16 - bits) != 0))
            }
        };
        columns.iter().map(width).sum()
    }
}
