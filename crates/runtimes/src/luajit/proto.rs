//! A function's prototype: its file, its lines, and the names of what it calls.

use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, Reader};
use rustc_hash::FxHashMap;
use unspool_unwind::mix;

use super::bytecode::{self, Instruction, Local, Name};
use super::shared::{Heap, field};
use crate::types::luajit::{LUA_TYPE_PROTO, LUA_TYPE_STRING};

/// Far above what the limits on jumps and constants let a real function reach.
const MAX_BYTES: u64 = 16 << 20;

/// How many constants a stamp covers, and how many bytes of lines and variables' names.
const STAMPED_CONSTANTS: u32 = 128;
const STAMPED_NAMES: u64 = 256;

/// The locals that the parser makes up. A byte from one up stands for each.
const HIDDEN_LOCALS: [&str; 6] =
    ["(for index)", "(for limit)", "(for step)", "(for generator)", "(for state)", "(for control)"];

/// All that a frame can need of a prototype, which may be freed long before it is next asked for.
pub struct Proto {
    /// The address of its first instruction.
    pub code_start: u64,
    pub code: Vec<Instruction>,
    pub file: Arc<str>,
    /// What it is called where its caller gives it no name.
    pub description: Arc<str>,
    /// The line that defines it. A main chunk has none, nor has stripped bytecode.
    pub first_line: Option<u32>,
    /// For each instruction. Empty if the bytecode was stripped.
    lines: Vec<u32>,
    callees: Vec<Option<Arc<str>>>,
}

impl Proto {
    pub fn read(heap: Heap<'_>, address: u64) -> Option<Self> {
        let (fields, width) = (&heap.layout.proto, heap.layout.reference_size as usize);
        heap.type_of(address).filter(|&found| found == LUA_TYPE_PROTO)?;
        let size = heap.word(address, fields.total_size)? & 0xffff_ffff;
        let bytes = heap.bytes(address, (size <= MAX_BYTES).then_some(size as usize)?)?;
        let number = |offset: u32| field(&bytes, offset as usize, 4).map(|value| value as u32);
        // The lines, the upvalues' names and the locals lie at the end of the same allocation.
        let debug_info = |index: usize| {
            let start = field(&bytes, fields.lines as usize + 8 + index * width, width)?;
            bytes.get(start.checked_sub(address)? as usize..)
        };

        let code =
            bytes.get(fields.size as usize..)?.get(..4 * number(fields.code_size)? as usize)?;
        let code: Vec<_> =
            code.as_chunks().0.iter().map(|&word| Instruction(u32::from_le_bytes(word))).collect();
        let (first_line, line_count) = (number(fields.lines)?, number(fields.lines + 4)?);
        let lines = debug_info(0).and_then(|info| lines(info, first_line, line_count, code.len()));
        let locals = debug_info(2).map(locals).unwrap_or_default();

        let constants = heap.reference(address, fields.constants)?;
        let text = |name| -> Option<Arc<str>> {
            Some(match name {
                Name::Local(index) => locals[index].name.as_str().into(),
                Name::Metamethod(name) => name.into(),
                Name::Upvalue(index) => {
                    String::from_utf8_lossy(debug_info(1)?.split(|&byte| byte == 0).nth(index)?)
                        .into()
                }
                Name::Constant(index) => {
                    let below = (i64::from(index) + 1) * width as i64;
                    heap.string(heap.reference(constants, -below)?)?.into()
                }
            })
        };
        let mut texts = FxHashMap::default();
        let callees = (0..code.len()).map(|position| {
            let name = bytecode::callee(&code, &locals, position)?;
            texts.entry(name).or_insert_with(|| text(name).filter(|text| !text.is_empty())).clone()
        });
        let callees = callees.collect();

        let chunk_name = heap.string(heap.reference(address, fields.chunk_name)?);
        let description = match (first_line, &lines) {
            (0, Some(_)) => "<main chunk>".into(),
            (1.., Some(_)) => format!("<function:{first_line}>").into(),
            (_, None) => "<function>".into(),
        };
        Some(Self {
            code_start: address + u64::from(fields.size),
            code,
            file: file_name(chunk_name.as_deref().unwrap_or("=?")).into(),
            description,
            first_line: Some(first_line).filter(|&line| line > 0),
            lines: lines.unwrap_or_default(),
            callees,
        })
    }

    pub fn line(&self, position: usize) -> Option<u32> {
        self.lines.get(position).copied()
    }

    pub fn callee(&self, position: usize) -> Option<&Arc<str>> {
        self.callees.get(position)?.as_ref()
    }

    /// The position of the instruction at `address`, if it is one of this function's.
    pub fn position(&self, address: u64) -> Option<usize> {
        Some((address.checked_sub(self.code_start)? / 4) as usize)
            .filter(|&at| at < self.code.len())
    }
}

/// The same as `lua_start_stamp` and `lua_continue_stamp` in `frames.h`.
pub fn stamp(heap: Heap<'_>, proto: u64) -> Option<u64> {
    let (fields, width) = (&heap.layout.proto, heap.layout.reference_size);
    let size = heap.word(proto, fields.total_size)? as u32;
    let mut stamp = mix(size.into(), heap.word(proto, fields.lines)?);
    stamp = mix(stamp, heap.word(heap.reference(proto, fields.chunk_name)?, width + 4)?);

    let constants = heap.reference(proto, fields.constants)?;
    let count = heap.word(proto, fields.constant_count)? as u32;
    for number in 1..=count.min(STAMPED_CONSTANTS) {
        let word = heap.word(heap.reference(constants, -i64::from(number * width))?, width + 1)?;
        stamp = mix(stamp, if word as u8 == LUA_TYPE_STRING { word } else { word & 0xff });
    }

    let end = proto.wrapping_add(size.into());
    let length = match heap.reference(proto, fields.lines + 8)? {
        0 => return Some(stamp),
        start => end.wrapping_sub(start).min(STAMPED_NAMES),
    };
    let names = heap.bytes(end.wrapping_sub(length), length as usize)?;
    names.rchunks(8).try_fold(stamp, |stamp, word| Some(mix(stamp, field(word, 0, word.len())?)))
}

/// The line of each of `count` instructions. The first, the function's header, has no entry.
fn lines(info: &[u8], first: u32, line_count: u32, count: usize) -> Option<Vec<u32>> {
    let width = match line_count {
        ..0x100 => 1,
        0x100..0x1_0000 => 2,
        _ => 4,
    };
    let rest = (1..count).map(|at| first.checked_add(field(info, (at - 1) * width, width)? as u32));
    std::iter::once(Some(first)).chain(rest).collect()
}

fn locals(info: &[u8]) -> Vec<Local> {
    let (mut info, mut start) = (EndianSlice::new(info, LittleEndian), 0usize);
    let next = || {
        let name = match HIDDEN_LOCALS.get(usize::from(*info.first()?).checked_sub(1)?) {
            Some(&hidden) => info.skip(1).map(|()| hidden.to_owned()).ok()?,
            None => info.read_null_terminated_slice().ok()?.to_string_lossy().into_owned(),
        };
        start = start.checked_add(info.read_uleb128().ok()? as usize)?;
        Some(Local { name, scope: start..start.checked_add(info.read_uleb128().ok()? as usize)? })
    };
    std::iter::from_fn(next).collect()
}

/// A chunk's name as a traceback shows it, but with a long path left whole.
fn file_name(chunk_name: &str) -> String {
    if let Some(name) = chunk_name.strip_prefix(['@', '=']) {
        return name.to_owned();
    }
    let length = chunk_name.bytes().take(48).take_while(|&byte| byte >= b' ').count();
    if length == chunk_name.len() {
        return format!("[string \"{chunk_name}\"]");
    }
    format!("[string \"{}...\"]", &chunk_name[..chunk_name.floor_char_boundary(length.min(45))])
}
