//! A cubin's `.debug_line`. With `-lineinfo` there is no `.debug_info`, and inlined calls are in
//! the line table itself, through two opcodes of NVIDIA's that elfutils' `dwarf.h` names.

use std::sync::Arc;

use gimli::{
    AttributeValue, DebugLine, DebugLineOffset, DebugStr, DebugStrOffset, EndianSlice,
    IncompleteLineProgram, LineInstruction, LineRow, LittleEndian, Reader,
};
use object::{Object, ObjectSection, RelocationTarget};
use rustc_hash::FxHashMap;
use unspool_binary::Parsed;
use unspool_profile::Kind;
use unspool_symbols::SourceFrame;

/// The number of the caller's row in its sequence, from 1, and then a name as for the next.
const INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);
/// Where the inlined function's name is in `.debug_str`.
const SET_FUNCTION_NAME: gimli::DwLne = gimli::DwLne(0x91);
const MAX_ROWS: usize = 1 << 24;
const MAX_TEXT_BYTES: usize = 256 << 20;
const MAX_DEPTH: usize = 256;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

struct Row {
    address: u64,
    file: Option<Arc<str>>,
    line: Option<u32>,
    /// In an inlined call: its function, and the index of the caller's row.
    inlined: Option<(Option<Arc<str>>, usize)>,
    ends_sequence: bool,
}

#[derive(Default)]
pub struct Lines {
    rows: Vec<Row>,
    /// Indices into `rows`.
    by_address: Vec<usize>,
    text_bytes: usize,
}

impl Lines {
    pub fn parse(file: &Parsed<'_>) -> Self {
        let (mut lines, table) = (Self::default(), relocated_table(file).unwrap_or_default());
        let strings = file.section_by_name(".debug_str").and_then(|section| section.data().ok());
        let strings = DebugStr::new(strings.unwrap_or_default(), LittleEndian);
        let mut offset = 0;
        while let Ok(program) =
            DebugLine::new(&table, LittleEndian).program(DebugLineOffset(offset), 8, None, None)
        {
            let header = program.header();
            offset += usize::from(header.format().initial_length_size()) + header.unit_length();
            // The header ends with where this program's names start.
            let code = offset - header.raw_program_buf().len();
            let base = table[..code].last_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes));
            let first = lines.rows.len();
            if lines.run(program, strings, base.into()).is_none() {
                lines.rows.truncate(first);
            }
        }
        let Self { rows, by_address, .. } = &mut lines;
        by_address.extend(0..rows.len());
        by_address.sort_by_key(|&index| (rows[index].address, !rows[index].ends_sequence));
        lines
    }

    fn run(
        &mut self,
        mut program: IncompleteLineProgram<Bytes<'_>>,
        strings: DebugStr<Bytes<'_>>,
        base: u64,
    ) -> Option<()> {
        let (mut files, mut names) = (FxHashMap::default(), FxHashMap::default());
        let mut instructions = program.header().instructions();
        let (mut state, mut sequence) = (LineRow::new(program.header()), self.rows.len());
        let (mut caller, mut name) = (0, 0);
        while let Some(instruction) = instructions.next_instruction(program.header()).ok()? {
            match instruction {
                LineInstruction::UnknownExtended(INLINED_CALL, mut operands) => {
                    (caller, name) = (operands.read_uleb128().ok()?, operands.read_uleb128().ok()?);
                }
                LineInstruction::UnknownExtended(SET_FUNCTION_NAME, mut operands) => {
                    name = operands.read_uleb128().ok()?;
                }
                _ => {}
            }
            if !state.execute(instruction, &mut program).ok()? {
                continue;
            }
            let file = files.entry(state.file_index());
            let file = file.or_insert_with(|| self.keep(&path(&program, &state)?)).clone();
            let inlined = match usize::try_from(caller).ok()?.checked_sub(1) {
                Some(index) if index < self.rows.len() - sequence => {
                    let offset = DebugStrOffset(base.saturating_add(name) as usize);
                    let read = || self.keep(&strings.get_str(offset).ok()?.to_string_lossy());
                    Some((names.entry(name).or_insert_with(read).clone(), sequence + index))
                }
                Some(_) => return None,
                None => None,
            };
            let line = state.line().and_then(|line| line.get().try_into().ok());
            let (address, ends_sequence) = (state.address(), state.end_sequence());
            self.rows.push(Row { address, file, line, inlined, ends_sequence });
            if ends_sequence {
                (sequence, caller, name) = (self.rows.len(), 0, 0);
            }
            if self.rows.len() > MAX_ROWS || self.text_bytes > MAX_TEXT_BYTES {
                return None;
            }
            state.reset(program.header());
        }
        Some(())
    }

    fn keep(&mut self, text: &str) -> Option<Arc<str>> {
        self.text_bytes += text.len();
        Some(text.into())
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The frames at `address`, outermost first, in the function that begins at `start`. The
    /// compiler's own functions have no rows, and must not get those of the one before.
    pub fn frames(&self, start: u64, address: u64) -> Vec<SourceFrame> {
        let after = self.by_address.partition_point(|&index| self.rows[index].address <= address);
        let leaf = self.by_address[..after].last().map(|&index| &self.rows[index]);
        let leaf = leaf.filter(|row| !row.ends_sequence && row.address >= start);
        let rows = std::iter::successors(leaf, |row| Some(&self.rows[row.inlined.as_ref()?.1]));
        let frame = |row: &Row| SourceFrame {
            function: row.inlined.as_ref().and_then(|inlined| inlined.0.clone()),
            file: row.file.clone(),
            line: row.line,
            inlined: row.inlined.is_some(),
            kind: Kind::Gpu,
            ..SourceFrame::default()
        };
        let mut frames: Vec<_> = rows.take(MAX_DEPTH + 1).map(frame).collect();
        frames.reverse();
        if frames.len() > MAX_DEPTH { Vec::new() } else { frames }
    }
}

/// The table with each sequence's address filled in, which is all that its relocations do.
fn relocated_table(file: &Parsed<'_>) -> Option<Vec<u8>> {
    let section = file.section_by_name(".debug_line")?;
    let mut table = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let symbol = file.symbol_by_index(index).ok()?;
        let Some(address) = super::address(&symbol) else { continue };
        let slot = table.get_mut(usize::try_from(offset).ok()?..)?.first_chunk_mut()?;
        let addend = match relocation.has_implicit_addend() {
            true => u64::from_le_bytes(*slot),
            false => relocation.addend().cast_unsigned(),
        };
        *slot = address.wrapping_add(addend).to_le_bytes();
    }
    Some(table)
}

fn path(program: &IncompleteLineProgram<Bytes<'_>>, state: &LineRow) -> Option<String> {
    let text = |value| match value {
        AttributeValue::<Bytes<'_>>::String(text) => Some(text.to_string_lossy().into_owned()),
        _ => None,
    };
    let file = state.file(program.header())?;
    let name = text(file.path_name())?;
    match file.directory(program.header()).and_then(text) {
        Some(folder) if !name.starts_with('/') => Some(format!("{folder}/{name}")),
        _ => Some(name),
    }
}
