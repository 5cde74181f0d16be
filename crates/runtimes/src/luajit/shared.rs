//! Where LuaJIT keeps things, and reads that depend on that.

use unspool_binary::ProcessAddress;
use unspool_target::Memory;
use zerocopy::FromZeros;

use crate::types::luajit::{LUA_TYPE_STRING, LuaProtoLayout, LuaThreadLayout};
pub use crate::types::luajit::{LuaCframeLayout as CFrame, LuaLayout as Layout};

impl Layout {
    /// The objects of LuaJIT 2.1, which its forks leave as they are.
    pub fn of_objects(is_gc64: bool) -> Self {
        let pick = |wide: u32, narrow: u32| if is_gc64 { wide } else { narrow };
        Self {
            reference_mask: if is_gc64 { u64::MAX } else { u32::MAX.into() },
            reference_size: pick(8, 4),
            header_size: pick(16, 8),
            thread: LuaThreadLayout {
                global: pick(16, 8),
                base: pick(32, 16),
                stack: pick(56, 36),
                limit: pick(48, 32),
                cframe: pick(80, 48),
            },
            proto: LuaProtoLayout {
                size: pick(104, 64),
                code_size: pick(12, 8),
                constants: pick(32, 16),
                constant_count: pick(48, 24),
                total_size: pick(56, 32),
                chunk_name: pick(64, 40),
                lines: pick(72, 44),
            },
            trace_code: pick(88, 64),
            function_pc: pick(32, 16),
            ..Self::new_zeroed()
        }
    }

    pub fn is_gc64(&self) -> bool {
        self.reference_size == 8
    }

    /// This layout, with its code `bias` bytes higher.
    pub fn moved(mut self, bias: u64) -> Self {
        let Self { start, exits, helpers, helpers_end, end, .. } = &mut self;
        for address in [start, exits, helpers, helpers_end, end] {
            *address = address.wrapping_add(bias);
        }
        self
    }

    /// Whether `address` lies in the interpreter, and not in the functions among its code.
    pub fn is_interpreter(&self, ProcessAddress(address): ProcessAddress) -> bool {
        (self.start..self.end).contains(&address)
            && !(self.helpers..self.helpers_end).contains(&address)
    }
}

/// Longer names are cut.
const MAX_NAME: usize = 1024;

/// LuaJIT's objects in one process.
#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn Memory,
}

impl Heap<'_> {
    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory.read(ProcessAddress(address), &mut bytes)?;
        Some(bytes)
    }

    pub fn word(&self, address: u64, offset: impl Into<i64>) -> Option<u64> {
        self.memory.read_u64(ProcessAddress(address.wrapping_add_signed(offset.into())))
    }

    pub fn reference(&self, address: u64, offset: impl Into<i64>) -> Option<u64> {
        Some(self.word(address, offset)? & self.layout.reference_mask)
    }

    pub fn type_of(&self, object: u64) -> Option<u8> {
        Some((self.word(object, self.layout.reference_size)? >> 8) as u8)
    }

    /// The text of a string that has no zero byte in its first part.
    pub fn string(&self, object: u64) -> Option<String> {
        self.type_of(object).filter(|&found| found == LUA_TYPE_STRING)?;
        // Where the length and the text are, before and since strings have IDs.
        let layouts =
            if self.layout.is_gc64() { [(20, 24), (16, 24)] } else { [(16, 20), (12, 16)] };
        layouts.into_iter().find_map(|(length, text)| {
            let length = self.word(object, length)? as u32 as usize;
            let mut bytes = self.bytes(object + text, length.min(MAX_NAME) + 1)?;
            let is_whole = bytes.pop() == Some(0) || length > MAX_NAME;
            (is_whole && !bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
        })
    }
}

/// The little-endian number of `size` bytes at `offset`.
pub fn field(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let bytes = bytes.get(offset..offset.checked_add(size)?)?;
    Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}
